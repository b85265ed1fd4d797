//! Unified shared memory.

#[allow(unsafe_code)]
mod allocation;
mod budget;
pub(crate) mod dma_buf;
mod pitched;
#[allow(unsafe_code)]
mod reservation;
#[allow(unsafe_code)]
mod span;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use allocation::{Allocation, Request, Sharing};
pub(crate) use budget::bytes_in_use;
pub(crate) use pitched::PitchedLayout;
pub(crate) use reservation::page_size_for;
pub(crate) use span::Span;

use crate::engine::MemoryMap;
use crate::lifetime::Lifetime;

/// The memory of one context. Its methods are in `table` and `reservation`.
#[derive(Debug)]
pub(crate) struct ContextMemory {
    pub context: Arc<Lifetime>,
    /// The allocations that the context's kernels can reach.
    pub map: Arc<MemoryMap>,
    /// The addresses of its live allocations.
    pub addresses: Mutex<BTreeSet<usize>>,
    pub virtual_memory: Mutex<reservation::VirtualMemory>,
}
