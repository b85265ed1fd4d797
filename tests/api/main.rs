//! The safe API, in both modes, on the driver that `ZE_TEST_DRIVER` names.

mod buffers;
mod copies;
mod crash;
mod devices;
mod dma_buf;
mod enqueue;
mod events;
mod examples;
mod expansion;
mod failures;
mod futures;
mod grids;
mod growable;
mod guards;
mod host_memory;
mod launches;
mod lists;
mod manual;
mod modules;
mod pool;
mod profiles;
mod promises;
mod raw_output;
mod recovery;
mod retry;
mod saved;
mod traits;
mod typed;
mod updates;

/// The module with a kernel for each kind of argument.
const KERNELS: &str = "api/launch";

fn count_up(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}
