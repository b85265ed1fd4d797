//! Executes a launch.
//!
//! Threads take work-groups from a shared counter. A group runs on one thread, as batches of
//! [`LANES`] work items that take turns from one barrier to the next.

mod access;
mod batch;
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

use self::group::Worker;
use self::plan::Plan;
use super::{Fault, Kernel, Launch};

pub use pool::thread_count;

/// Work items in a batch: a multiple of every sub-group size, and the bits in a mask.
const LANES: usize = 64;
/// A launch of fewer instructions, over all its work items, ends before another thread could wake.
const WORTH_SHARING: u64 = 100_000;
/// A launch uses fewer threads rather than more bytes than this for registers and private memory.
const SCRATCH_BUDGET: usize = 2 << 30;
/// About how many times each thread goes back for more groups.
const CLAIMS_PER_THREAD: u64 = 64;

pub(super) fn dispatch(kernel: &Kernel, launch: &Launch<'_>) -> Result<(), Fault> {
    let plan = Plan::new(kernel, launch)?;
    let items = plan.groups.saturating_mul(plan.items.max(LANES) as u64);
    let cost = kernel.code.cost.map(|each| each.saturating_mul(items));
    let shared = plan.groups > 1 && cost.is_none_or(|cost| cost >= WORTH_SHARING);
    let affordable = (SCRATCH_BUDGET / Worker::footprint(&plan).max(1)).max(1);
    let threads = if shared {
        thread_count().min(affordable) as u64
    } else {
        1
    };
    let claim = (plan.groups / (threads * CLAIMS_PER_THREAD)).max(1);

    let next = AtomicU64::new(0);
    let first_fault = Mutex::new(None);
    let work = || {
        let mut worker = None;
        loop {
            let start = next.fetch_add(claim, Ordering::Relaxed);
            if start >= plan.groups {
                return;
            }
            let worker = worker.get_or_insert_with(|| Worker::new(&plan));
            let mut turns = start..(start + claim).min(plan.groups);
            if let Err(fault) = turns.try_for_each(|turn| worker.run(plan.group(turn))) {
                // The fault is recorded first, since the others then stop as if cancelled.
                first_fault.lock().get_or_insert(fault);
                return plan.abandon();
            }
        }
    };
    pool::share(&work, threads.min(plan.groups).saturating_sub(1) as usize);
    first_fault.into_inner().map_or(Ok(()), Err)
}
