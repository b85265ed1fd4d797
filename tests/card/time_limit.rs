//! i915 cancels work that is unfinished some time after its submission, and doesn't notify the
//! program.

use std::thread;
use std::time::Duration;

use ze_safe::{Error, Result};
use ze_workspace::{Gpu, Mode, assert_error, skip};

use crate::{KERNELS, card, in_both_modes, on_card};

/// Runs a test in which i915's limit is two seconds, and `add` takes this many milliseconds.
fn with_limit(add: u32, test: impl Fn(&Gpu) -> Result<()>) {
    if card().is_some_and(|it| it == "b580") {
        return skip("xe has no time limit");
    }
    let slow = format!("add={add}");
    in_both_modes(
        &[
            ("ZE_CARD_REQUEST_TIMEOUT_MS", "2000"),
            ("ZE_CARD_SLOW", &slow),
        ],
        test,
    );
}

#[test]
fn backlog_on_several_streams_may_be_longer_than_the_limit() {
    with_limit(60, |gpu| {
        let (add, other) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device().context()?.stream()?,
        );
        let other_add = other.context().module(&gpu.spirv(KERNELS))?.kernel("add")?;
        let (first, second) = (gpu.stream.upload(&[0u32])?, other.upload(&[0u32])?);
        for _ in 0..22 {
            gpu.stream.launch(&add, 1, (&first, 1u32))?;
            other.launch(&other_add, 1, (&second, 1u32))?;
        }
        assert_eq!(
            [gpu.stream.download(&first)?, other.download(&second)?],
            [[22], [22]]
        );
        Ok(())
    });
}

#[test]
fn first_launches_of_a_kernel_may_each_take_over_half_the_limit() {
    with_limit(1100, |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let sum = gpu.kernel(KERNELS, "sum")?;
        // This ends the batch that the upload is in, so that the engine is idle.
        gpu.stream.launch(&sum, 1, (&counter, &counter, &counter))?;
        gpu.stream.synchronize()?;
        thread::sleep(Duration::from_millis(100));
        (0..2).try_for_each(|_| gpu.stream.launch(&add, 1, (&counter, 1u32)))?;
        assert_eq!(gpu.stream.download(&counter)?, [2]);
        Ok(())
    });
}

#[test]
fn kernel_that_suddenly_gets_slower_in_a_long_burst_is_not_cancelled() {
    if card().is_some_and(|it| it == "b580") {
        return skip("xe has no time limit");
    }
    // The slow launches take twice the limit in all, and 64 of them take a third of it.
    let variables = [
        ("ZE_CARD_REQUEST_TIMEOUT_MS", "2000"),
        ("ZE_CARD_SLOW", "add#300=10"),
    ];
    on_card(&variables, || {
        let gpu = Gpu::new(Mode::Isolated)?;
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        for launches in [299, 400] {
            (0..launches).try_for_each(|_| gpu.stream.launch(&add, 1, (&counter, 1u32)))?;
            gpu.stream.synchronize()?;
        }
        assert_eq!(gpu.stream.download(&counter)?, [699]);
        Ok(())
    });
}

#[test]
fn list_that_an_update_makes_slow_is_not_cancelled() {
    with_limit(1100, |gpu| {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let (slow, quick) = (module.kernel("add")?, module.kernel("poke")?);
        let (counter, queue) = (gpu.stream.upload(&[0u32])?, gpu.context.queue()?);
        let mut list = gpu.context.recorder().finish()?;
        for value in 0..40u8 {
            list.update(.., |new| new.launch(&quick, 1, (&counter, 0u64, value)))?;
            queue.submit(&list)?.wait()?;
        }
        // If these were submitted together, the second would exceed the limit.
        for amount in [100u32, 200] {
            list.update(.., |new| new.launch(&slow, 1, (&counter, amount)))?;
            queue.submit(&list)?;
        }
        assert_eq!(gpu.stream.download(&counter)?, [339]);
        Ok(())
    });
}

#[test]
fn work_behind_a_promise_leaves_room_for_other_streams() {
    with_limit(150, |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let (waiting, event) = (gpu.context.stream()?, gpu.context.event());
        std::mem::forget(event.promise()?);
        waiting.wait(&event)?;
        (0..17_000).try_for_each(|_| waiting.barrier())?;
        (0..10).try_for_each(|_| gpu.stream.launch(&add, 1, (&counter, 1u32)))?;
        let ready = std::pin::pin!(gpu.stream.ready());
        let task = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(ready.poll(task).is_ready());
        assert_eq!(gpu.stream.download(&counter)?, [10]);
        Ok(())
    });
}

#[test]
fn promise_may_outlast_the_limit_and_then_let_a_long_backlog_go() {
    with_limit(60, |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let event = gpu.context.event();
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        (0..40).try_for_each(|_| gpu.stream.launch(&add, 1, (&counter, 1u32)))?;
        thread::sleep(Duration::from_millis(2200));
        promise.signal();
        assert_eq!(gpu.stream.download(&counter)?, [40]);
        Ok(())
    });
}

#[test]
fn finished_work_may_be_waited_for_long_after_the_limit() {
    with_limit(10, |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        (0..5).try_for_each(|_| gpu.stream.launch(&add, 1, (&counter, 1u32)))?;
        thread::sleep(Duration::from_millis(2500));
        assert_eq!(gpu.stream.download(&counter)?, [5]);
        Ok(())
    });
}

#[test]
fn cancelled_kernel_is_never_reported_as_done() {
    with_limit(10_000, |gpu| {
        let (add, counter) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        gpu.stream.launch(&add, 1, (&counter, 1u32))?;
        // Work that is submitted later outlives the cancellation, and signals its event.
        thread::sleep(Duration::from_millis(1000));
        let downloaded = gpu.stream.download(&counter);
        assert_error!(
            downloaded,
            Error::DeviceLost(_),
            "i915 cancelled",
            "request_timeout_ms"
        );
        // i915 doesn't ban the queue after a cancellation, so recovery also works with the driver
        // in this process.
        gpu.runtime.recover()?;
        gpu.stream.fill(&counter, 5)?;
        assert_eq!(gpu.stream.download(&counter)?, [5]);
        Ok(())
    });
}
