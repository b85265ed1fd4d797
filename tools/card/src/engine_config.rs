//! How the card configures the [`engine`](crate::engine).

/// The largest alignment that the interpreter requires of an access. The hardware requires no more,
/// and the driver relies on that: its fill kernel stores 16 bytes at any multiple of 4.
pub const MAX_CHECKED_ALIGNMENT: u64 = 4;

/// The driver places one buffer object right after another.
pub const ALLOCATIONS_TOUCH: bool = true;

/// A launch may use one thread for each core.
pub fn threads() -> Option<usize> {
    None
}
