//! Every way to wait or poll notices a GPU reset, and only a worker recovers from one.

use std::time::Duration;

use ze_safe::{Buffer, Engine, Error, Kernel, Result};
use ze_workspace::{Gpu, Mode, assert_error, eventually};

use crate::{BOTH_MODES, KERNELS, on_card};

const HANG: &[(&str, &str)] = &[("ZE_CARD_HANG", "add")];

/// A runtime whose kernel `add` hangs the GPU.
struct HangingGpu {
    gpu: Gpu,
    add: Kernel,
    buffer: Buffer<u32>,
}

impl HangingGpu {
    fn new(mode: Mode) -> Result<Self> {
        let gpu = Gpu::new(mode)?;
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        Ok(Self { gpu, add, buffer })
    }

    fn hang(&self) -> Result<()> {
        self.gpu.stream.launch(&self.add, 1, (&self.buffer, 1u32))
    }

    fn hang_a_queue(&self) -> Result<ze_safe::Fence> {
        let mut recorder = self.gpu.context.recorder();
        recorder.launch(&self.add, 1, (&self.buffer, 1u32))?;
        self.gpu.context.queue()?.submit(&recorder.finish()?)
    }
}

/// Repeats a poll until it reports that the work is done, or returns an error other than a
/// time-out.
fn poll(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut outcome = Ok(false);
    assert!(eventually(|| {
        outcome = is_done();
        !matches!(outcome, Ok(false) | Err(Error::Timeout { .. }))
    }));
    outcome.map(drop)
}

/// Asserts that a way to wait ends in `DeviceLost`, in both modes.
fn notices_a_reset(wait: impl Fn(&HangingGpu) -> Result<()>) {
    on_card(HANG, || {
        for mode in BOTH_MODES {
            assert_error!(wait(&HangingGpu::new(mode)?), Error::DeviceLost(_));
        }
        Ok(())
    });
}

#[test]
fn blocking_wait_notices_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        it.gpu.stream.synchronize()
    });
}

#[test]
fn future_notices_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        pollster::block_on(it.gpu.stream.synchronize_async())
    });
}

#[test]
fn short_waits_notice_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        poll(|| {
            it.gpu
                .stream
                .synchronize_timeout(Duration::ZERO)
                .map(|()| true)
        })
    });
}

#[test]
fn polling_an_event_notices_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        let event = it.gpu.stream.record()?;
        poll(|| event.is_done())
    });
}

#[test]
fn polling_a_fence_notices_a_reset() {
    notices_a_reset(|it| {
        let fence = it.hang_a_queue()?;
        poll(|| fence.is_done())
    });
}

#[test]
fn waiting_for_a_fence_notices_a_reset() {
    notices_a_reset(|it| it.hang_a_queue()?.wait());
}

#[test]
fn download_on_the_copy_engine_notices_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        it.gpu
            .context
            .stream_on(Engine::Copy)?
            .download(&it.buffer)
            .map(drop)
    });
}

#[test]
fn guard_notices_a_reset() {
    notices_a_reset(|it| {
        let host = it.gpu.context.host_buffer::<u32>(1)?;
        it.gpu.stream.launch(&it.add, 1, (&host, 1u32))?;
        host.read().map(drop)
    });
}

#[test]
fn wait_behind_a_promise_notices_a_reset() {
    notices_a_reset(|it| {
        it.hang()?;
        let event = it.gpu.context.event();
        let _promise = event.promise()?;
        it.gpu.stream.wait(&event)?;
        it.gpu.stream.synchronize()
    });
}

/// Under i915 the driver reports a submission after a reset as a lack of memory. Under xe it may accept
/// the submission, and the wait then finds the reset.
#[test]
fn work_that_is_submitted_after_a_reset_ends_in_a_lost_device() {
    notices_a_reset(|it| {
        it.hang()?;
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(20));
            it.gpu.stream.fill(&it.buffer, 1)?;
        }
        it.gpu.stream.synchronize()
    });
}

#[test]
fn only_a_worker_recovers_from_a_reset() {
    on_card(HANG, || {
        for mode in BOTH_MODES {
            let doomed = HangingGpu::new(mode)?;
            let Gpu {
                runtime, stream, ..
            } = &doomed.gpu;
            doomed.hang()?;
            assert_error!(stream.synchronize(), Error::DeviceLost(_));
            if mode == Mode::InProcess {
                assert_error!(
                    runtime.recover(),
                    Error::Unsupported { .. },
                    "ze_isolate::spawn"
                );
                assert_error!(runtime.health(), Error::DeviceLost(_));
            } else {
                runtime.recover()?;
                stream.fill(&doomed.buffer, 5)?;
                assert_eq!(stream.download(&doomed.buffer)?, [5]);
            }
        }
        Ok(())
    });
}
