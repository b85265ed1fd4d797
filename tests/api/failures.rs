//! How the failure of submitted work is reported. The tests cause failures with `Stream::run_raw`,
//! which they also test.

#![allow(unsafe_code, reason = "`run_raw` is unsafe")]

use std::ptr;
use std::time::Duration;

use ze_safe::raw::RawCall;
use ze_safe::{AnyBuffer, Error, Result, Stream};
use ze_workspace::{Gpu, alone, assert_error, eventually, in_both_modes, skip, test_driver};

use crate::KERNELS;

/// Submits work that should write `buffer`, and fails. A worker reports that only at the next wait.
pub fn fail(stream: &Stream, buffer: &dyn AnyBuffer) {
    // SAFETY: the function touches nothing.
    let submitted = unsafe { stream.run_raw(|_| Err("no luck".into()), &[buffer], &[]) };
    assert!(
        submitted
            .err()
            .is_none_or(|error| error.to_string().contains("no luck"))
    );
}

/// Runs a test in its own process, after submitting work that makes the driver fail its next
/// `call`.
fn with_one_driver_error(gpu: &Gpu, call: &str, test: impl FnOnce() -> Result<()>) {
    fn set_faults(call: &RawCall<'_>) -> Result<(), String> {
        ze_cpu::set_faults(str::from_utf8(call.data).unwrap().parse().unwrap());
        Ok(())
    }
    if test_driver() != "cpu" {
        return skip("only the CPU device injects faults");
    }
    alone(&[], || {
        let rule = format!("{call}#1=unknown");
        // SAFETY: the function uses none of the driver's handles.
        unsafe { gpu.stream.run_raw(set_faults, &[], rule.as_bytes()) }.unwrap();
        test().unwrap();
    });
}

/// Waits with a zero time-out, repeatedly, until the result is not a time-out.
fn poll(stream: &Stream) -> Result<()> {
    let mut outcome = Ok(());
    assert!(eventually(|| {
        outcome = stream.synchronize_timeout(Duration::ZERO);
        !matches!(outcome, Err(Error::Timeout { .. }))
    }));
    outcome
}

pub unsafe fn fill_with_first_byte(call: &RawCall<'_>) -> Result<(), String> {
    let (to, pattern, none) = (call.buffers[0], call.data.as_ptr().cast(), ptr::null_mut());
    // SAFETY: the list is live, the caller's buffer has 8 bytes, and `data` has one.
    let code = unsafe {
        call.api.zeCommandListAppendMemoryFill(
            call.list,
            to,
            pattern,
            1,
            8,
            none,
            0,
            ptr::null_mut(),
        )
    };
    if code == ze_sys::ZE_RESULT_SUCCESS {
        Ok(())
    } else {
        Err(format!("{code:?}"))
    }
}

in_both_modes!(
    fn raw_function_runs_in_stream_order(gpu: &Gpu) {
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[9u32; 4])?);
        // SAFETY: the function fills the 8 bytes of this slice, on the list that it is given.
        unsafe {
            gpu.stream
                .run_raw(fill_with_first_byte, &[&data.slice(1..3)?], &[1])
        }?;
        gpu.context.stream()?.launch(&add, 4, (&data, 1u32))?;
        gpu.assert_values(
            &gpu.stream.download(&data)?,
            &[10, 0x0101_0102, 0x0101_0102, 10],
        );
    }

    fn failure_stays_on_its_stream_and_events_until_cleared(gpu: &Gpu) {
        let (data, before) = (gpu.context.device_buffer::<u32>(4)?, gpu.stream.record()?);
        let (after, host_event) = (gpu.context.event(), gpu.context.event());
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        fail(&gpu.stream, &data);
        let _ = gpu.stream.signal(&after);
        promise.signal();
        for _ in 0..2 {
            assert_error!(gpu.stream.synchronize(), _, "no luck");
        }
        before.wait()?;
        gpu.stream.clear_error()?;
        gpu.stream.synchronize()?;
        assert_error!(after.wait(), _, "no luck");
        assert_error!(after.is_done(), _, "no luck");
        let other = gpu.context.stream()?;
        assert_error!(
            other.wait(&after).and_then(|()| other.synchronize()),
            _,
            "no luck"
        );
    }

    fn output_of_failed_work_is_poisoned_until_overwritten(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(8)?;
        let (tail, copy) = (host.slice(4..)?, gpu.stream.upload(&[1u32; 4])?);
        fail(&gpu.context.stream()?, &tail);
        assert_error!(gpu.stream.download(&host), _, "no luck");
        assert_error!(tail.read(), _, "no luck");
        gpu.assert_values(&host.slice(..4)?.read()?, &[0; 4]);

        let _ = gpu.context.stream()?.copy(&tail, &copy);
        assert_error!(gpu.stream.download(&copy), _, "no luck");

        gpu.stream.fill(&tail.slice(..3)?, 5)?;
        assert_error!(tail.read(), _, "no luck");
        gpu.stream.write(&tail.slice(3..)?, &[6])?;
        gpu.assert_values(&tail.read()?, &[5, 5, 5, 6]);
    }

    fn work_after_a_failure_is_never_reported_as_done(gpu: &Gpu) {
        let (first, second) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.stream.upload(&[1u32; 4])?,
        );
        fail(&gpu.stream, &first);
        let _ = gpu.stream.fill(&second, 2);
        assert_error!(gpu.context.stream()?.download(&second), _, "no luck");
    }

    fn next_owner_of_the_memory_inherits_no_failure(gpu: &Gpu) {
        fail(
            &gpu.context.stream()?,
            &gpu.context.device_buffer::<u32>(4)?,
        );
        gpu.assert_values(
            &gpu.stream.download(&gpu.context.device_buffer::<u32>(4)?)?,
            &[0; 4],
        );
        fail(
            &gpu.context.stream()?,
            &gpu.context.device_buffer::<u32>(4)?,
        );
        assert_eq!(
            gpu.stream
                .download(&gpu.context.unzeroed_device_buffer::<u32>(4)?)?
                .len(),
            4
        );
    }

    fn function_that_fails_halfway_leaves_no_partial_data_to_read(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<u8>(1 << 20)?;
        let fill = |first: usize, _: &mut [u8]| {
            if first == 0 {
                Ok(())
            } else {
                Err(std::io::Error::other("disk on fire"))
            }
        };
        assert_error!(
            gpu.stream.write_with(&data, fill),
            Error::ContentsLost { .. },
            "disk on fire"
        );
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "has not been finished"
        );
    }

    fn refused_poll_is_the_error_of_one_wait(gpu: &Gpu) {
        with_one_driver_error(gpu, "zeCommandListHostSynchronize", || {
            assert_error!(
                gpu.stream.synchronize(),
                Error::Driver { .. },
                "zeCommandListHostSynchronize"
            );
            gpu.stream.synchronize()
        });
    }

    fn refused_poll_outlasts_the_time_out_of_its_wait(gpu: &Gpu) {
        with_one_driver_error(gpu, "zeCommandListHostSynchronize", || {
            assert_error!(
                poll(&gpu.stream),
                Error::Driver { .. },
                "zeCommandListHostSynchronize"
            );
            poll(&gpu.stream)
        });
    }

    fn refused_poll_of_the_last_replay_does_not_fail_the_next(gpu: &Gpu) {
        with_one_driver_error(gpu, "zeFenceHostSynchronize", || {
            let (list, queue) = (gpu.context.recorder().finish()?, gpu.context.queue()?);
            let fence = queue.submit(&list)?;
            queue.submit(&list)?.wait()?;
            fence.wait()
        });
    }

    fn refused_poll_of_a_replay_on_another_queue_is_the_error_of_one_submission(gpu: &Gpu) {
        with_one_driver_error(gpu, "zeFenceHostSynchronize", || {
            let (list, first, second) = (
                gpu.context.recorder().finish()?,
                gpu.context.queue()?,
                gpu.context.queue()?,
            );
            first.submit(&list)?;
            assert_error!(
                second.submit(&list),
                Error::Driver { .. },
                "zeFenceHostSynchronize"
            );
            second.submit(&list)?.wait()
        });
    }

    fn replay_inherits_no_failure_from_the_last(gpu: &Gpu) {
        let (list, queue, failed) = (
            gpu.context.recorder().finish()?,
            gpu.context.queue()?,
            gpu.context.event(),
        );
        let (host_event, data) = (gpu.context.event(), gpu.context.device_buffer::<u32>(1)?);
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        fail(&gpu.stream, &data);
        let _ = gpu.stream.signal(&failed);
        promise.signal();
        let _ = queue.wait(&failed);
        assert_error!(queue.submit(&list).and_then(|it| it.wait()), _, "no luck");
        queue.clear_error()?;
        queue.submit(&list)?.wait()?;
    }
);
