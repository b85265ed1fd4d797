//! A process can end while the driver is in use.

use std::thread;
use std::time::Duration;

use ze_safe::{Engine, Error, Result};
use ze_workspace::{Gpu, Mode, assert_error};

use crate::{KERNELS, on_card};

/// Runs `before_exit` just before the end of a process, which has to exit with success. A crash at
/// exit depends on timing, so this is repeated in several processes.
fn exits_cleanly(variables: &[(&str, &str)], before_exit: impl Fn(Gpu) -> Result<()>) {
    for _ in 0..8 {
        if on_card(variables, || before_exit(Gpu::new(Mode::InProcess)?)).is_none() {
            return;
        }
    }
}

#[test]
fn exit_with_work_in_flight_is_clean() {
    exits_cleanly(&[("ZE_CARD_SLOW", "add=1")], |gpu| {
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32; 64])?);
        gpu.stream.synchronize()?;
        (0..20).try_for_each(|_| gpu.stream.launch(&add, 64, (&buffer, 1u32)))
    });
}

#[test]
fn exit_while_another_thread_submits_is_clean() {
    exits_cleanly(&[], |gpu| {
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32; 64])?);
        let step = move || {
            gpu.stream.launch(&add, 64, (&buffer, 1u32))?;
            gpu.stream.download(&buffer)
        };
        step()?;
        thread::spawn(move || while step().is_ok() {});
        Ok(())
    });
}

#[test]
fn exit_while_another_thread_takes_guards_of_shared_memory_is_clean() {
    exits_cleanly(&[], |gpu| {
        let shared = gpu.context.shared_buffer::<u32>(9)?;
        let step = move || {
            gpu.stream.fill(&shared, 2)?;
            shared.read().map(drop)
        };
        step()?;
        thread::spawn(move || while step().is_ok() {});
        Ok(())
    });
}

#[test]
fn exit_ends_after_a_reset_that_no_wait_has_seen() {
    on_card(&[("ZE_CARD_HANG", "add")], || {
        let gpu = Gpu::new(Mode::InProcess)?;
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let copier = gpu.context.stream_on(Engine::Copy)?;
        let target = gpu.context.device_buffer::<u32>(1)?;
        gpu.stream.launch(&add, 1, (&buffer, 1u32))?;
        // Whether this sees the reset depends on timing.
        let _ = copier.copy(&buffer, &target);
        Ok(())
    });
}

#[test]
#[allow(unsafe_code, reason = "registers an exit handler")]
fn slow_exit_handler_of_the_application_finishes_after_a_reset() {
    extern "C" fn slow() {
        thread::sleep(Duration::from_secs(3));
        eprintln!("the handler finished");
    }
    let printed = on_card(&[("ZE_CARD_HANG", "add")], || {
        // SAFETY: `slow` takes no arguments, and doesn't unwind.
        unsafe { libc::atexit(slow) };
        let gpu = Gpu::new(Mode::InProcess)?;
        let (add, buffer) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        gpu.stream.launch(&add, 1, (&buffer, 1u32))?;
        assert_error!(gpu.stream.synchronize(), Error::DeviceLost(_));
        Ok(())
    });
    assert!(printed.is_none_or(|it| it.contains("the handler finished")));
}
