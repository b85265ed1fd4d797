//! Counts heap allocations. Those of Intel's driver don't pass through Rust, and aren't counted.

#![allow(unsafe_code, reason = "an allocator is unsafe to implement")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ze_safe::raw::RawCall;
use ze_safe::{Error, Result, Stream};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// The `#[global_allocator]` that `heap_allocations` needs. A worker has it too, being the same
/// executable.
#[derive(Debug)]
pub struct CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller makes the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as in `alloc`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The allocations for `work` on `stream`: those of this thread, and those of the thread that calls
/// the driver, which in this process is the same.
pub fn heap_allocations(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
    // SAFETY: the function touches nothing of the driver's.
    unsafe { stream.run_raw(restart_count, &[], &[])? };
    let before = ALLOCATIONS.get();
    work()?;
    let here = ALLOCATIONS.get() - before;
    // SAFETY: as above.
    let reported = unsafe { stream.run_raw(report_count, &[], &[]) };
    let there = match reported.and_then(|()| stream.synchronize()) {
        Err(Error::Driver { detail, .. }) => {
            detail.split_whitespace().find_map(|it| it.parse().ok())
        }
        other => return other.map(|()| unreachable!("`report_count` fails its stream")),
    };
    stream.clear_error()?;
    Ok([here, there.expect("the error holds the count")])
}

fn restart_count(_: &RawCall<'_>) -> Result<(), String> {
    ALLOCATIONS.set(0);
    Ok(())
}

/// An error is the one way back from a driver that copies nothing.
fn report_count(_: &RawCall<'_>) -> Result<(), String> {
    Err(format!("{} allocations", ALLOCATIONS.get()))
}
