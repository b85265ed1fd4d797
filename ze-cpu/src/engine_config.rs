//! How the CPU device configures the [`engine`](crate::engine).

use crate::settings;

/// SPIR-V can't state a larger alignment than this, so every access is checked in full.
pub(crate) const MAX_CHECKED_ALIGNMENT: u64 = 1 << 31;

/// There is a gap after each allocation.
pub(crate) const ALLOCATIONS_TOUCH: bool = false;

/// The number of threads that a launch may use, or `None` for one per core.
pub(crate) fn threads() -> Option<usize> {
    settings::settings().threads
}
