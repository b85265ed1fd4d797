//! What is counted rather than timed.

mod calls;
mod footprint;

use anyhow::Result;
use ze_safe::DriverChoice;

use crate::Figure;

type Count = fn(DriverChoice) -> Result<Vec<Figure>>;

/// Each count, with a name to choose it by. Heap allocations need
/// [`CountingAllocator`](ze_workspace::CountingAllocator).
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
