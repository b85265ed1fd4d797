//! How the CPU device configures the [`engine`](crate::engine).

use crate::engine::Printer;
use crate::{os, settings};

/// SPIR-V can't state a larger alignment than this, so every access is checked in full.
pub(crate) const MAX_CHECKED_ALIGNMENT: u64 = 1 << 31;

/// There is a gap after each allocation.
pub(crate) const ALLOCATIONS_TOUCH: bool = false;

/// How many threads a launch may use, if not one for each core.
pub(crate) fn threads() -> Option<usize> {
    settings::settings().threads
}

/// Sends a kernel's text straight to the process's standard output.
#[derive(Debug)]
pub(crate) struct StandardOutput;

impl Printer for StandardOutput {
    fn print(&self, text: &[u8]) -> bool {
        os::write_stdout(text).is_ok()
    }
}
