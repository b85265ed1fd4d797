//! The figures that are counted rather than timed: allocations, system calls, wake-ups and memory.

mod calls;
mod footprint;
// This is a symbolic link to the tests' file, because a package can't depend on one that is never
// published.
mod heap;
mod syscalls;

use anyhow::Result;
pub use heap::CountingAllocator;
use ze_safe::DriverChoice;

use crate::Figure;

type Count = fn(DriverChoice) -> Result<Vec<Figure>>;

/// Each count, with a name to choose it by. Heap allocations need
/// [`CountingAllocator`].
pub const COUNTS: &[(&str, Count)] = &[
    ("heap allocations", calls::allocations),
    ("system calls", calls::system_calls),
    ("wake-ups", footprint::wake_ups),
    ("worker's memory", footprint::worker_memory),
    ("staging", footprint::staging),
];

fn at_most(target: f64, figure: Figure) -> Figure {
    Figure {
        target: Some(target),
        ..figure
    }
}
