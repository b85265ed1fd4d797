//! The CPU device's own allocations would hide ours, so these are counted on Intel's driver.

use ze_workspace::{CountingAllocator, Gpu, eventually, heap_allocations, in_both_modes};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

in_both_modes!(
    fn a_launch_allocates_nothing(gpu: &Gpu) {
        if !crate::on(&["old", "a770", "b580"]) {
            return Ok(());
        }
        // Under i915's time limit, the launches that exceed the backlog are copied to the heap.
        let limit = std::env::var("ZE_CARD_REQUEST_TIMEOUT_MS");
        if ze_workspace::test_driver() != "b580" && limit.as_deref() != Ok("0") {
            ze_workspace::skip("under i915 it needs ZE_CARD_REQUEST_TIMEOUT_MS=0");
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
        burst()?;
        gpu.stream.synchronize()?;

        assert_eq!(heap_allocations(&gpu.stream, burst)?, [0, 0]);
        let [buffer, _] = heap_allocations(&gpu.stream, || gpu.stream.upload(&[0u8]).map(drop))?;
        assert!(buffer > 0, "the allocator counts nothing");
    }

    fn a_short_wait_allocates_nothing(gpu: &Gpu) {
        if !crate::on(&["old", "a770", "b580", "gpu"]) {
            return Ok(());
        }
        gpu.stream.fill(&gpu.context.device_buffer(1)?, 1u32)?;
        gpu.stream.synchronize()?;
        // A wait is short only if the worker has a core meanwhile.
        let count = || heap_allocations(&gpu.stream, || gpu.stream.synchronize()).unwrap();
        assert!(eventually(|| count() == [0, 0]), "{:?}", count());
    }
);
