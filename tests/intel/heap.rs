//! Counts our allocations on Intel's driver with nothing executing. The CPU device's own allocations
//! would hide ours, and on a virtual card no wait is sure to be short.

use std::time::Duration;

use ze_workspace::{
    CountingAllocator, Gpu, Mode, eventually, executes, heap_allocations, in_both_modes, skip,
    stall_worker, test_driver,
};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// If this is false, the test is reported as skipped.
fn executes_nothing() -> bool {
    if executes() {
        skip("it needs `cargo xtask with-driver old|a770|b580`");
    }
    !executes()
}

in_both_modes!(
    fn a_launch_allocates_nothing(gpu: &Gpu) {
        if !executes_nothing() {
            return Ok(());
        }
        let saxpy = gpu.kernel("saxpy", "saxpy")?;
        let buffers = [
            gpu.stream.upload(&[0.0f32; 64])?,
            gpu.stream.upload(&[0.0f32; 64])?,
        ];
        let launch = |turn: usize| {
            let (x, y) = (&buffers[turn % 2], &buffers[1 - turn % 2]);
            gpu.stream
                .launch(&saxpy, 64, (turn as f32, x, y, turn as u32 % 64))
        };
        // Enough to pass several of the markers that a stream places by itself.
        let burst = || (0..1_000).try_for_each(launch);
        // A backlog makes a worker create the list for its batches.
        stall_worker(&gpu.stream, Duration::from_millis(100))?;
        burst()?;
        gpu.stream.synchronize()?;

        // Whether a worker batches the launches depends on timing, and the first use of either path
        // creates events.
        let count = || heap_allocations(&gpu.stream, burst).unwrap();
        assert!((0..5).any(|_| count() == [0, 0]), "{:?}", count());
        let [buffer, _] = heap_allocations(&gpu.stream, || gpu.stream.upload(&[0u8]).map(drop))?;
        assert!(buffer > 0, "the allocator counts nothing");
    }

    fn a_short_wait_allocates_nothing(gpu: &Gpu) {
        if !executes_nothing() {
            return Ok(());
        }
        if test_driver() == "old" && gpu.mode == Mode::Isolated {
            skip("on driver 22.43 a wait needs an event, and rarely ends while the caller spins");
            return Ok(());
        }
        gpu.stream.fill(&gpu.context.device_buffer(1)?, 1u32)?;
        gpu.stream.synchronize()?;
        // A wait is short only if the worker has a core meanwhile.
        let count = || heap_allocations(&gpu.stream, || gpu.stream.synchronize()).unwrap();
        assert!(eventually(|| count() == [0, 0]), "{:?}", count());
    }
);
