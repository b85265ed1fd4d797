//! `Stream::call_raw`, which returns a raw function's bytes.

#![allow(unsafe_code, reason = "`call_raw` is unsafe")]

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ze_safe::raw::{RawCall, RawOutputFn};
use ze_safe::{Error, Result, Stream};
use ze_workspace::{Gpu, Mode, assert_error, in_both_modes};

use crate::KERNELS;
use crate::failures::fill_with_first_byte;

/// Calls a function that uses none of the driver's handles.
fn call(stream: &Stream, function: RawOutputFn, data: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the tests pass only such functions.
    unsafe { stream.call_raw(function, &[], data) }
}

/// Returns as many bytes as `data` says.
fn bytes(call: &RawCall<'_>) -> Result<Vec<u8>, String> {
    Ok(vec![7; bytemuck::pod_read_unaligned(call.data)])
}

unsafe fn fill_and_echo(call: &RawCall<'_>) -> Result<Vec<u8>, String> {
    // SAFETY: the caller meets the requirements of both functions.
    unsafe { fill_with_first_byte(call) }.map(|()| call.data.into())
}

in_both_modes!(
    fn call_returns_its_bytes_after_the_earlier_work_and_its_own(gpu: &Gpu) {
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[9u32; 4])?);
        let (stream, part, long) = (&gpu.stream, data.slice(1..3)?, Duration::from_secs(60));
        for form in 1..=3u8 {
            stream.launch(&add, 4, (&data, 1u32))?;
            let (earlier, input) = (stream.record()?, [form, 5]);
            // SAFETY: the function fills the 8 bytes of this slice, on the list that it is given.
            let output = unsafe {
                match form {
                    1 => stream.call_raw(fill_and_echo, &[&part], &input),
                    2 => stream.call_raw_timeout(fill_and_echo, &[&part], &input, long),
                    _ => pollster::block_on(stream.call_raw_async(fill_and_echo, &[&part], &input)),
                }
            };
            assert_eq!((output?, earlier.is_done()?), (input.into(), true));
            let (added, filled) = (9 + u32::from(form), u32::from_ne_bytes([form; 4]));
            gpu.assert_values(&stream.download(&data)?, &[added, filled, filled, added]);
        }
    }

    fn output_may_be_empty_or_up_to_32_mib(gpu: &Gpu) {
        for len in [0usize, 32 << 20] {
            assert!(call(&gpu.stream, bytes, &len.to_ne_bytes())? == vec![7; len]);
        }
        let too_long = call(&gpu.stream, bytes, &((32usize << 20) + 1).to_ne_bytes());
        assert_error!(too_long, Error::Driver { .. }, "33554433 bytes", "32 MiB");
    }

    fn failed_call_fails_its_stream_until_cleared(gpu: &Gpu) {
        let (stream, one) = (&gpu.stream, 1usize.to_ne_bytes());
        let failed = call(stream, |_| Err("no luck".into()), &[]);
        assert_error!(failed, Error::Driver { .. }, "no luck");
        assert_error!(call(stream, bytes, &one), Error::Driver { .. }, "no luck");
        stream.clear_error()?;
        assert_eq!(call(stream, bytes, &one)?, [7]);
    }

    fn error_message_is_cut_to_64_kib(gpu: &Gpu) {
        let failed = call(&gpu.stream, |_| Err("€".repeat(24 << 20)), &[]);
        assert_eq!(
            failed.unwrap_err().to_string().matches('€').count(),
            (64 << 10) / 3
        );
        gpu.stream.clear_error()?;
    }

    fn panic_fails_the_stream_in_this_process_and_is_a_crash_in_a_worker(gpu: &Gpu) {
        let failed = call(&gpu.stream, |call| panic!("bad {:?}", call.data), &[3]);
        match gpu.mode {
            Mode::InProcess => assert_error!(failed, Error::Driver { .. }, "it panicked: bad [3]"),
            Mode::Isolated => assert_error!(failed, Error::Crashed(_), "bad [3]"),
        }
        gpu.runtime
            .recover()
            .and_then(|()| gpu.stream.clear_error())?;
        assert_eq!(call(&gpu.stream, bytes, &1usize.to_ne_bytes())?, [7]);
    }

    fn call_that_is_given_up_while_held_leaves_no_output_for_the_next(gpu: &Gpu) {
        let (other, buffer) = (gpu.context.stream()?, gpu.context.device_buffer::<u8>(8)?);
        let event = gpu.context.event();
        let promise = event.promise()?;
        other.wait(&event).and_then(|()| other.fill(&buffer, 1))?;
        {
            // SAFETY: the function fills the 8 bytes of this buffer, on the list that it is given.
            let call = unsafe { gpu.stream.call_raw_async(fill_and_echo, &[&buffer], &[2]) };
            assert!(
                pin!(call)
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
            );
        }
        let third = gpu.context.stream()?;
        assert_eq!(call(&third, bytes, &2usize.to_ne_bytes())?, [7, 7]);
        promise.signal();
        assert_eq!(call(&gpu.stream, bytes, &1usize.to_ne_bytes())?, [7]);
        gpu.assert_values(&third.download(&buffer)?, &[2; 8]);
    }
);

#[test]
fn crash_in_a_call_is_an_error_and_a_recovery_does_not_repeat_it() -> Result<()> {
    let gpu = Gpu::new(Mode::Isolated)?;
    let crashed = call(&gpu.stream, |_| std::process::abort(), &[]);
    assert_error!(crashed, Error::Crashed(_), "SIGABRT", "raw call");
    gpu.runtime.recover()?;
    assert_eq!(call(&gpu.stream, bytes, &1usize.to_ne_bytes())?, [7]);
    Ok(())
}
