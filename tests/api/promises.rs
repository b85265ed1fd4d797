//! Work that waits for a promise is held on the host, and blocks no other work.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ze_safe::{Arg, Engine, Error, Promise, Result, Stream};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::KERNELS;

/// A time-out that is far longer than these waits need, but shorter than the 30 s after which a
/// wait for a promise gives up.
const TIMEOUT: Duration = Duration::from_secs(25);

/// Makes a stream's later work wait until the returned promise is signalled.
fn hold(stream: &Stream) -> Result<Promise> {
    let event = stream.context().event();
    let promise = event.promise()?;
    stream.wait(&event).map(|()| promise)
}

in_both_modes!(
    fn promise_holds_up_no_other_stream_of_its_engine(gpu: &Gpu) {
        for engine in [Engine::Compute, Engine::Copy] {
            let (waiting, other) = (
                gpu.context.stream_on(engine)?,
                gpu.context.stream_on(engine)?,
            );
            let buffer = other.upload(&[1u32; 100_000])?;
            let _promise = hold(&waiting)?;
            other.fill(&buffer, 2)?;
            gpu.assert_values(&other.download_timeout(&buffer, TIMEOUT)?, &[2; 100_000]);
        }
    }

    fn reader_behind_a_promise_holds_up_no_other_reader(gpu: &Gpu) {
        let (other, target) = (gpu.context.stream()?, gpu.stream.upload(&[9u32])?);
        let fresh = gpu.context.device_buffer::<u32>(1)?;
        let host = gpu.context.host_buffer::<u32>(1)?;
        host.write()?[0] = 5;
        let promise = hold(&gpu.stream)?;
        gpu.stream.copy(&fresh, &target)?;
        gpu.stream.copy(&host, &target)?;
        gpu.assert_values(&other.download_timeout(&fresh, TIMEOUT)?, &[0]);
        gpu.assert_values(&other.download_timeout(&host, TIMEOUT)?, &[5]);
        assert_eq!(host.read_timeout(TIMEOUT)?[0], 5);
        promise.signal();
        gpu.assert_values(&other.download(&target)?, &[5]);
    }

    fn replay_behind_a_promise_holds_up_no_other_queue(gpu: &Gpu) {
        let (waiting, other) = (gpu.context.queue()?, gpu.context.queue()?);
        let (add, host) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.host_buffer::<u32>(2)?,
        );
        let add_one = |arguments: Vec<Arg<'_>>| {
            let mut recorder = gpu.context.recorder();
            recorder.launch(&add, 1, arguments)?;
            recorder.finish()
        };
        host.write()?.fill(7);
        let promise = hold(&gpu.stream)?;
        gpu.stream.fill(&host.slice(1..)?, 9)?;
        // With a worker, this first uploads what the host wrote, which has to wait for the fill.
        waiting.submit(&add_one(vec![(&host).into(), 1u32.into()])?)?;
        // This first zeroes the new buffer.
        let new = gpu.context.host_buffer::<u32>(1)?;
        let fence = other.submit(&add_one(vec![(&new).into(), 1u32.into()])?)?;
        fence.wait_timeout(TIMEOUT)?;
        gpu.assert_values(&new.read()?, &[1]);
        promise.signal();
        gpu.assert_values(&host.read()?, &[8, 9]);
    }

    fn guard_does_not_wait_for_later_work_behind_a_promise(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(2)?;
        let (front, back) = (host.slice(..1)?, host.slice(1..)?);
        drop(host.read()?);
        let earlier = hold(&gpu.stream)?;
        gpu.stream.fill(&front, 1)?;
        let mut guard = pin!(front.read_async());
        let polled = guard.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending());
        let _later = hold(&gpu.stream)?;
        gpu.stream.fill(&back, 2)?;
        earlier.signal();
        gpu.assert_values(&pollster::block_on(guard)?, &[1]);
    }

    fn memory_is_freed_while_a_promise_is_unsignalled(gpu: &Gpu) {
        let (_promise, busy) = (hold(&gpu.stream)?, gpu.context.stream()?);
        let used = || Some(gpu.context.device().telemetry().ok()?.memory.first()?.used);
        gpu.context.set_memory_limit(Some(8 << 20))?;
        for round in 0..20 {
            let buffer = gpu
                .context
                .device_buffer::<u8>([5 << 20, 7 << 20][round % 2])?;
            busy.fill(&buffer.slice(..8)?, 1)?;
            busy.synchronize_timeout(TIMEOUT)?;
        }
        // Other tests share this process's device memory, so only a worker's usage can be checked.
        if gpu.runtime.worker_id().is_some() && ze_workspace::test_driver() == "cpu" {
            assert!(used().unwrap() < 16 << 20);
        }
        gpu.context.trim_timeout(TIMEOUT)?;
        assert_eq!(gpu.context.memory_usage()?.reserved, 0);
    }

    fn launches_copies_and_fills_behind_a_promise_never_block(gpu: &Gpu) {
        let add = gpu.kernel(KERNELS, "add")?;
        let (counter, copy) = (gpu.stream.upload(&[0u32])?, gpu.stream.upload(&[0u32])?);
        // With a worker, what the host has written goes to the driver with the first launch.
        let large = gpu.context.host_buffer::<u32>(5 << 20)?;
        large.write()?[0] = 40;
        let promise = hold(&gpu.stream)?;
        gpu.stream.launch(&add, 1, (&large, 2u32))?;
        for _ in 0..6000 {
            gpu.stream.fill(&copy, 0)?;
            gpu.stream.launch(&add, 1, (&counter, 1u32))?;
            gpu.stream.copy(&counter, &copy)?;
        }
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&copy)?, &[6000]);
        gpu.assert_values(&large.slice(..1)?.read()?, &[42]);
    }

    fn objects_used_by_held_work_outlive_their_handles(gpu: &Gpu) {
        let (out, promise) = (gpu.stream.upload(&[0u32])?, hold(&gpu.stream)?);
        {
            let (other, queue) = (gpu.context.stream()?, gpu.context.queue()?);
            let (add, sum) = (gpu.kernel(KERNELS, "add")?, gpu.kernel(KERNELS, "sum")?);
            let (one, unused) = (other.upload(&[1u32])?, other.upload(&[0u32])?);
            gpu.stream.pointer_table(&[&unused])?;
            gpu.stream.launch_timed(&add, 1, (&out, 40u32))?;
            let mut recorder = gpu.context.recorder();
            recorder.launch(&sum, 1, (&out, &one, &out))?;
            queue.submit(&recorder.finish()?)?;
            gpu.stream.launch(&sum, 1, (&out, &one, &out))?;
            other.synchronize()?;
        }
        gpu.context.trim_timeout(TIMEOUT)?;
        // These new objects would reuse any ids that had been freed too early.
        let _others: Vec<_> = (0..12).map(|_| gpu.context.stream()).collect();
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&out)?, &[42]);
    }

    fn promises_can_be_signalled_in_any_order(gpu: &Gpu) {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let mut steps = Vec::new();
        for _ in 0..3 {
            let promise = hold(&gpu.stream)?;
            gpu.stream.launch(&add, 1, (&counter, 1u32))?;
            steps.push((Some(promise), gpu.stream.record()?));
        }
        steps[2].0.take();
        steps[0].0.take();
        steps[0].1.wait_timeout(TIMEOUT)?;
        assert!(!steps[1].1.is_done()?);
        assert_error!(
            steps[2].1.wait_timeout(Duration::ZERO),
            Error::Timeout { .. }
        );
        steps[1].0.take();
        gpu.assert_values(&gpu.stream.download(&counter)?, &[3]);
    }

    fn runtime_shuts_down_just_after_a_promise_releases_held_work(gpu: &Gpu) {
        let own = Gpu::new(gpu.mode)?;
        let (buffer, promise) = (own.stream.upload(&[0u8; 4])?, hold(&own.stream)?);
        (0..200).try_for_each(|value| own.stream.fill(&buffer, value))?;
        let runtime = own.runtime.clone();
        drop((own, buffer, promise));
        runtime.shutdown()?;
    }
);
