//! A backlog is never reported as hung while each of its kernels finishes within the wait time-out.

use std::thread;
use std::time::Duration;

use ze_safe::{Buffer, Error, Result};

use crate::support::*;

const LIMIT: Duration = Duration::from_millis(600);

/// A worker with these faults. Its device reports that it is a GPU, so that it gets as few markers.
fn faulty_gpu(faults: &str) -> ze_isolate::Builder {
    faulty(faults).env("ZE_CPU_DEVICE_TYPE", "gpu")
}

/// A fixture in which every launch takes a tenth of the time-out.
fn slow_kernels(quirks: &str) -> Fixture {
    let builder = faulty_gpu("kernel:saxpy=delay:60").env("ZE_CPU_QUIRKS", quirks);
    Fixture::new(builder.wait_timeout(LIMIT))
}

/// Submits launches that each add one to the returned buffer.
fn submit(fixture: &Fixture, launches: u32) -> Result<Buffer<f32>> {
    let stream = &fixture.stream;
    let (x, y) = (stream.upload(&[1f32])?, stream.upload(&[0f32])?);
    for _ in 0..launches {
        stream.launch(&fixture.saxpy, 1, (1f32, &x, &y, 1u32))?;
    }
    Ok(y)
}

#[test]
fn backlog_that_outlasts_the_time_out_is_not_a_hang() -> Result<()> {
    let fixture = slow_kernels("");
    let sum = submit(&fixture, 31)?;
    assert_eq!(fixture.stream.download(&sum)?, [31.0]);
    Ok(())
}

#[test]
fn recorded_list_that_outlasts_the_time_out_is_not_a_hang() -> Result<()> {
    let fixture = slow_kernels("");
    let (x, sum) = (fixture.stream.upload(&[1f32])?, submit(&fixture, 0)?);
    let mut recorder = fixture.context.recorder();
    for _ in 0..20 {
        recorder.launch(&fixture.saxpy, 1, (1f32, &x, &sum, 1u32))?;
    }
    fixture.context.queue()?.submit(&recorder.finish()?)?;
    assert_eq!(fixture.stream.download(&sum)?, [20.0]);
    Ok(())
}

#[test]
fn wait_behind_the_backlog_of_another_context_is_not_a_hang() -> Result<()> {
    let fixture = slow_kernels("shared_queue");
    let other = fixture.runtime.default_device()?.context()?.stream()?;
    let kept = other.upload(&[7u8])?;
    let sum = submit(&fixture, 20)?;
    assert_eq!(other.download(&kept)?, [7]);
    assert_eq!(fixture.stream.download(&sum)?, [20.0]);
    Ok(())
}

#[test]
fn shutdown_waits_for_a_backlog_that_outlasts_the_time_out() -> Result<()> {
    let fixture = slow_kernels("");
    submit(&fixture, 20)?;
    let runtime = fixture.runtime.clone();
    drop(fixture);
    runtime.shutdown()
}

#[test]
fn hang_in_a_long_backlog_is_reported_within_sixteen_time_outs() -> Result<()> {
    // Allowing this much for each of the launches would take over a minute.
    let limit = Duration::from_millis(200);
    let fixture = Fixture::new(faulty_gpu("kernel:saxpy#1=hang").wait_timeout(limit));
    submit(&fixture, 1000)?;
    hung(fixture.stream.synchronize_timeout(limit * 150));
    Ok(())
}

#[test]
fn hang_in_a_long_recorded_list_is_reported_within_sixty_four_time_outs() -> Result<()> {
    let limit = Duration::from_millis(150);
    let fixture = Fixture::new(faulty("kernel:saxpy#1=hang").wait_timeout(limit));
    let (data, mut recorder) = (submit(&fixture, 0)?, fixture.context.recorder());
    for _ in 0..2000 {
        recorder.launch(&fixture.saxpy, 1, (1f32, &data, &data, 1u32))?;
    }
    fixture.context.queue()?.submit(&recorder.finish()?)?;
    hung(fixture.stream.download_timeout(&data, limit * 400));
    Ok(())
}

#[test]
fn recording_that_outlasts_the_time_out_is_not_a_hang() -> Result<()> {
    let faults = "zeCommandListAppendLaunchKernel=delay:50";
    let fixture = Fixture::new(faulty(faults).wait_timeout(LIMIT));
    let (data, mut recorder) = (submit(&fixture, 0)?, fixture.context.recorder());
    for _ in 0..LIMIT.as_millis() / 25 {
        recorder.launch(&fixture.saxpy, 1, (1f32, &data, &data, 1u32))?;
    }
    let list = recorder.finish()?;
    fixture.context.queue()?.submit(&list)?.wait()
}

#[test]
fn busy_stream_does_not_hide_the_hang_of_another() -> Result<()> {
    let fixture = Fixture::new(faulty("kernel:saxpy=hang").wait_timeout(LIMIT));
    let busy = fixture.context.stream()?;
    let buffer = busy.upload(&[0u8; 4])?;
    fixture.stream.set_label("stuck");
    submit(&fixture, 1)?;
    thread::scope(|scope| {
        let wait = scope.spawn(|| fixture.stream.synchronize());
        eventually(|| matches!(busy.download(&buffer), Err(Error::Hung(_))));
        let at_fault = hung(wait.join().unwrap()).at_fault.unwrap();
        assert_eq!(at_fault.label.as_deref(), Some("stuck"));
    });
    Ok(())
}

#[test]
fn stream_that_waits_for_a_kernel_which_has_become_slow_is_not_hung() -> Result<()> {
    let slow = (201..=220).map(|n| format!("kernel:saxpy#{n}=delay:60"));
    let fixture = Fixture::new(faulty_gpu(&Vec::from_iter(slow).join(",")).wait_timeout(LIMIT));
    let sum = submit(&fixture, 220)?;
    assert_eq!(fixture.context.stream()?.download(&sum)?, [220.0]);
    Ok(())
}
