//! Counts our allocations on Intel's driver with nothing executing. The CPU device's own allocations
//! would hide ours, and on a virtual card no wait is sure to be short.

use std::thread;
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
        let burst = |launches| (0..launches).try_for_each(launch);
        // A backlog makes a worker create the list for its batches. Launches that come slowly make it
        // create the events for the markers that a stream places by itself.
        stall_worker(&gpu.stream, Duration::from_millis(100))?;
        burst(1_000)?;
        for turn in 0..200 {
            launch(turn)?;
            thread::sleep(Duration::from_millis(1));
        }
        gpu.stream.synchronize()?;

        // On a busy machine a worker may still need one more event. Each attempt is longer than all
        // the launches before it, so that a growing vector can't escape.
        let count = |launches| heap_allocations(&gpu.stream, || burst(launches)).unwrap();
        assert!(
            [2_000, 4_000, 8_000]
                .into_iter()
                .any(|it| count(it) == [0, 0]),
            "{:?}",
            count(2_000)
        );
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
