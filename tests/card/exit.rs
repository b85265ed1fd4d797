//! A process can end while the driver is in use.

use std::thread;

use ze_safe::Result;
use ze_workspace::{Gpu, Mode};

use crate::{KERNELS, on_card};

/// Runs `last_words` just before the end of a process, which has to exit with success. A crash at
/// exit depends on timing, so several processes try.
fn exits_cleanly(variables: &[(&str, &str)], last_words: impl Fn(Gpu) -> Result<()>) {
    for _ in 0..8 {
        if on_card(variables, || last_words(Gpu::new(Mode::InProcess)?)).is_none() {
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
