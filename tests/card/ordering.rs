//! Work runs in order, and nothing waits that shouldn't.

use std::time::Duration;

use ze_safe::{Engine, Error};
use ze_workspace::{Gpu, Mode, assert_error, skip};

use crate::{KERNELS, card, in_both_modes, on_card};

/// Makes `add` take two seconds, so that a test can tell whether a call has waited for it.
const SLOW_ADD: (&str, &str) = ("ZE_CARD_SLOW", "add=2000");

#[test]
fn download_does_not_overtake_a_replay() {
    in_both_modes(&[("ZE_CARD_SLOW", "add=20")], |gpu| {
        let (copies, queue) = (gpu.context.stream_on(Engine::Copy)?, gpu.context.queue()?);
        let (add, buffer) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.stream.upload(&[0u32; 4096])?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 4096, (&buffer, 1u32))?;
        let list = recorder.finish()?;
        for value in 0..10 {
            // The streams' events are recycled here, just before the queue needs one.
            gpu.stream.fill(&buffer, value)?;
            copies.download(&buffer)?;
            queue.submit(&list)?;
            gpu.assert_values(&copies.download(&buffer)?, &[value + 1; 4096]);
            queue.synchronize()?;
        }
        Ok(())
    });
}

#[test]
fn small_transfer_of_a_new_stream_does_not_block_after_events_were_recycled() {
    // A B580 compresses device memory unless told not to, and the CPU never copies such memory.
    let variables = [
        SLOW_ADD,
        ("NEOReadDebugKeys", "1"),
        ("RenderCompressedBuffersEnabled", "0"),
    ];
    in_both_modes(&variables, |gpu| {
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[1u32])?);
        for value in 0..4 {
            gpu.stream.fill(&buffer, value)?;
            gpu.stream.record()?.wait()?;
        }
        let fresh = gpu.context.stream()?;
        // The driver skips a barrier only if it doesn't follow a launch, so a transfer comes first.
        let buffer = fresh.upload(&[3u32])?;
        fresh.launch(&add, 1, (&buffer, 1u32))?;
        let early = fresh.download_timeout(&buffer, Duration::from_millis(20));
        assert_error!(early, Error::Timeout { .. });
        assert!(!fresh.record()?.is_done()?);
        gpu.assert_values(&fresh.download(&buffer)?, &[4]);
        Ok(())
    });
}

#[test]
fn dropping_a_stream_does_not_wait_for_another() {
    in_both_modes(&[SLOW_ADD], |gpu| {
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[1u32])?);
        let idle = gpu.context.stream()?;
        idle.download(&buffer)?;
        gpu.stream.launch(&add, 1, (&buffer, 1u32))?;
        let launched = gpu.stream.record()?;
        drop(idle);
        assert!(!launched.is_done()?);
        launched.wait()
    });
}

#[test]
fn too_many_unfinished_indirect_launches_are_refused() {
    // `sum` doesn't finish during the test, so nothing after it does.
    on_card(&[("ZE_CARD_SLOW", "sum=600000")], || {
        if card().as_deref() != Some("b580") {
            skip("under i915, pacing limits the unfinished launches");
            return Ok(());
        }
        let gpu = Gpu::new(Mode::InProcess)?;
        let (sum, add) = (gpu.kernel(KERNELS, "sum")?, gpu.kernel(KERNELS, "add")?);
        let (counts, total) = (gpu.stream.upload(&[1u32; 3])?, gpu.stream.upload(&[0u32])?);
        gpu.stream.launch(&sum, 1, (&counts, &counts, &total))?;
        let launch = || gpu.stream.launch_indirect(&add, &counts, 1, (&total, 1u32));
        (0..8192).try_for_each(|_| launch())?;
        let error = launch().unwrap_err();
        assert!(error.to_string().contains("8192 unfinished"), "{error}");
        gpu.runtime.health()
    });
}
