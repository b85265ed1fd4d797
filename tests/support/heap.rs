//! Counts heap allocations. Those of Intel's driver don't pass through Rust, and aren't counted.

#![allow(unsafe_code, reason = "an allocator is unsafe to implement")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ze_safe::raw::RawCall;
use ze_safe::{Error, Result, Stream};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// The `#[global_allocator]` that `heap_allocations` needs. A worker uses it too, because it runs
/// the same executable.
#[derive(Debug)]
pub struct CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller meets the requirements of `GlobalAlloc`, which are the same for `System`.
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

/// Counts the heap allocations during `work` on `stream`. Returns the count for this thread, and
/// the count for the thread that calls the driver. They are the same thread if the driver runs in
/// this process.
pub fn heap_allocations(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
    // SAFETY: the function uses none of the driver's handles.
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

/// Returns the count in an error message. A buffer wouldn't do, because the driver may not execute
/// copies.
fn report_count(_: &RawCall<'_>) -> Result<(), String> {
    Err(format!("{} allocations", ALLOCATIONS.get()))
}
