//! Executes a launch.
//!
//! Threads take work-groups from a shared counter. A work-group runs on one thread, split into
//! batches of [`LANES`] work items. Each work item of a batch occupies one SIMD lane. The batches
//! take turns, and each runs until the next barrier.

mod access;
mod batch;
mod checked;
mod collective;
mod execute;
mod format;
mod group;
mod lanes;
mod plan;
mod pool;
mod printf;
mod view;

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::checked::LaunchHistory;
use self::group::Worker;
use self::plan::Plan;
use super::{Fault, Kernel, Launch};

pub use pool::thread_count;

/// The number of work items in a batch. It is a multiple of every sub-group size, and equals the
/// number of bits in a mask.
const LANES: usize = 64;
/// A launch with fewer instructions than this, summed over its work items, runs on one thread. It
/// would finish before another thread could wake.
const MIN_PARALLEL_COST: u64 = 100_000;
/// The most bytes that a launch uses for registers and private memory. It runs on fewer threads if
/// it would need more.
const SCRATCH_BUDGET: usize = 2 << 30;
/// About how many times each thread goes back for more groups.
const CHUNKS_PER_THREAD: u64 = 64;

impl Kernel {
    /// Runs the kernel until it finishes or faults. The calling thread does the work, and the pool's
    /// threads join in if the launch is large enough.
    pub fn run(&self, launch: &Launch<'_>) -> Result<(), Fault> {
        dispatch(self, launch).map_err(|fault| fault.in_kernel(&self.name))
    }
}

fn dispatch(kernel: &Kernel, launch: &Launch<'_>) -> Result<(), Fault> {
    let plan = Plan::new(kernel, launch)?;
    let items = plan.groups.saturating_mul(plan.items.max(LANES) as u64);
    let cost = kernel.code.cost.map(|each| each.saturating_mul(items));
    let shared = plan.groups > 1 && cost.is_none_or(|cost| cost >= MIN_PARALLEL_COST);
    let affordable = (SCRATCH_BUDGET / Worker::footprint(&plan).max(1)).max(1);
    let threads = if shared {
        thread_count().min(affordable) as u64
    } else {
        1
    };
    let chunk = (plan.groups / (threads * CHUNKS_PER_THREAD)).max(1);

    let history = (kernel.code.checks.races).then(|| LaunchHistory::new(&plan));
    let next = AtomicU64::new(0);
    let first_fault = Mutex::new(None);
    let work = || {
        let mut worker = None;
        loop {
            let start = next.fetch_add(chunk, Ordering::Relaxed);
            if start >= plan.groups {
                return;
            }
            let worker = worker.get_or_insert_with(|| Worker::new(&plan, history.as_ref()));
            let mut turns = start..(start + chunk).min(plan.groups);
            if let Err(fault) = turns.try_for_each(|turn| worker.run(turn)) {
                // The fault is recorded before the other threads are stopped, because they then
                // fail with `Cancelled`, which must not be the error that is reported.
                first_fault.lock().get_or_insert(fault);
                return plan.stop();
            }
        }
    };
    pool::run_in_parallel(&work, threads.min(plan.groups).saturating_sub(1) as usize);
    first_fault.into_inner().map_or(Ok(()), Err)
}
