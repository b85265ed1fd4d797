//! A backlog that a worker submits in batches fails, crashes and hangs as it would without them.

use std::time::Duration;

use ze_safe::{Buffer, Error, Result};
use ze_workspace::{as_backlog, assert_error};

use crate::support::*;

const SUBMIT: &str = "zeCommandListImmediateAppendCommandListsExp";

/// The CPU device gets batches if it calls itself a GPU.
fn gpu(faults: &str) -> ze_isolate::Builder {
    let builder = faulty(faults).env("ZE_CPU_DEVICE_TYPE", "gpu");
    builder.env("ZE_CPU_STRICT", "1")
}

/// Submits launches as one backlog. Each adds `x` to the next of `outputs`, in turns.
fn backlog(
    fixture: &Fixture,
    x: &Buffer<f32>,
    outputs: &[Buffer<f32>],
    launches: usize,
) -> Result<()> {
    let launch = |y| fixture.stream.launch(&fixture.saxpy, 1, (1f32, x, y, 1u32));
    as_backlog(&fixture.stream, || {
        outputs.iter().cycle().take(launches).try_for_each(launch)
    })
}

fn buffers(fixture: &Fixture, count: usize) -> Result<Vec<Buffer<f32>>> {
    (0..count).map(|_| fixture.stream.upload(&[1f32])).collect()
}

#[test]
fn lone_launch_is_not_batched() -> Result<()> {
    let fixture = Fixture::new(gpu(&format!("{SUBMIT}=segv")));
    (0..20).try_for_each(|_| fixture.work())
}

#[test]
fn refused_launch_keeps_the_launches_before_it_and_skips_those_after() -> Result<()> {
    let fixture = Fixture::new(gpu(&format!("{LAUNCH}#11=invalid_argument")));
    let all = buffers(&fixture, 21)?;
    backlog(&fixture, &all[20], &all[..20], 20)?;
    assert_error!(
        fixture.stream.synchronize(),
        Error::Driver { .. },
        LAUNCH,
        "launch of `saxpy`"
    );
    fixture.stream.clear_error()?;
    for output in &all[..10] {
        assert_eq!(fixture.stream.download(output)?, [2.0]);
    }
    for output in &all[10..20] {
        assert_error!(
            fixture.stream.download(output),
            Error::Driver { .. },
            LAUNCH
        );
    }
    Ok(())
}

#[test]
fn refused_batch_names_its_launches_and_poisons_only_their_outputs() -> Result<()> {
    for call in [SUBMIT, "zeCommandListClose"] {
        let fixture = Fixture::new(gpu(&format!("{call}#2=out_of_device_memory")));
        let (all, stream) = (buffers(&fixture, 5)?, &fixture.stream);
        backlog(&fixture, &all[4], &all[..2], 20)?;
        let between = stream.record()?;
        backlog(&fixture, &all[4], &all[2..4], 12)?;
        assert_error!(
            stream.synchronize(),
            Error::OutOfMemory { .. },
            call,
            "12 × launch of `saxpy`"
        );
        between.wait()?;
        stream.clear_error()?;
        for (index, value) in [(0, 11.0), (1, 11.0), (4, 1.0)] {
            assert_eq!(stream.download(&all[index])?, [value]);
        }
        for output in &all[2..4] {
            assert_error!(stream.download(output), Error::OutOfMemory { .. }, call);
            stream.fill(output, 0.0)?;
        }
        backlog(&fixture, &all[4], &all[2..4], 12)?;
        assert_eq!(stream.download(&all[2])?, [6.0]);
    }
    Ok(())
}

#[test]
fn launches_run_singly_if_no_list_can_be_created() -> Result<()> {
    let fixture = Fixture::new(gpu("zeCommandListCreate=out_of_host_memory"));
    let all = buffers(&fixture, 2)?;
    backlog(&fixture, &all[1], &all[..1], 20)?;
    assert_eq!(fixture.stream.download(&all[0])?, [21.0]);
    Ok(())
}

#[test]
fn crash_names_the_call_the_kernel_and_the_stream() -> Result<()> {
    for (call, nth, during) in [(LAUNCH, 9, "launch"), (SUBMIT, 1, "batched launch")] {
        let fixture = Fixture::new(gpu(&format!("{call}#{nth}=segv")));
        fixture.stream.set_label("main");
        let all = buffers(&fixture, 2)?;
        backlog(&fixture, &all[1], &all[..1], 20)?;
        let report = crashed(fixture.stream.synchronize());
        assert_eq!(report.call.as_deref(), Some(call));
        assert_eq!(
            report.during,
            Some(format!("{during} of `saxpy` on \"main\""))
        );
        assert_eq!(report.in_flight[0].kernels, ["saxpy"]);
    }
    Ok(())
}

#[test]
fn batch_that_outlasts_sixteen_time_outs_is_not_a_hang() -> Result<()> {
    let builder = gpu("kernel:saxpy=delay:20").wait_timeout(Duration::from_millis(200));
    let fixture = Fixture::new(builder);
    let all = buffers(&fixture, 2)?;
    backlog(&fixture, &all[1], &all[..1], 200)?;
    assert_eq!(fixture.stream.download(&all[0])?, [201.0]);
    Ok(())
}

#[test]
fn hang_in_a_batch_is_reported_within_sixteen_time_outs() -> Result<()> {
    let limit = Duration::from_millis(200);
    let fixture = Fixture::new(gpu("kernel:saxpy#20=hang").wait_timeout(limit));
    let all = buffers(&fixture, 2)?;
    backlog(&fixture, &all[1], &all[..1], 250)?;
    let report = hung(fixture.stream.synchronize_timeout(limit * 150));
    assert_eq!(report.at_fault.unwrap().kernels, ["saxpy"]);
    Ok(())
}

#[test]
fn list_is_submitted_again_while_it_runs_up_to_a_limit() -> Result<()> {
    let fixture = Fixture::new(gpu("kernel:saxpy#1=delay:1500"));
    let (all, mut recorder) = (buffers(&fixture, 2)?, fixture.context.recorder());
    recorder.launch(&fixture.saxpy, 1, (1f32, &all[1], &all[0], 1u32))?;
    let (list, queue) = (recorder.finish()?, fixture.context.queue()?);
    for _ in 0..32 {
        queue.submit_timeout(&list, Duration::ZERO)?;
    }
    assert_error!(
        queue.submit_timeout(&list, Duration::ZERO),
        Error::Timeout { .. }
    );
    (0..68).try_for_each(|_| queue.submit(&list).map(drop))?;
    assert_eq!(fixture.stream.download(&all[0])?, [101.0]);
    Ok(())
}
