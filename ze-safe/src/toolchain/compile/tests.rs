use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::*;
use crate::types::info::DeviceProperties;

/// Returns `None` if no compiler is installed, which skips the test, except in CI.
fn if_installed(result: Result<Spirv>) -> Option<Result<Spirv>> {
    if matches!(result, Err(Error::Unsupported { .. })) && std::env::var_os("CI").is_none() {
        eprintln!("skipped: no OpenCL C compiler is installed");
        return None;
    }
    Some(result)
}

#[test]
fn a_compilers_crash_and_hang_are_typed() {
    let Some(crashed) = if_installed(Spirv::compile("#pragma clang __debug crash\n", "")) else {
        return;
    };
    let error = crashed.unwrap_err();
    assert!(matches!(error, Error::Crashed(_)), "{error}");
    assert!(error.to_string().contains("` crashed with SIG"), "{error}");

    let limit = Duration::ZERO;
    // A compiler that has finished before the first check of the time-out counts as in time.
    let compile = |_| Spirv::compile("", CompileOptions::default().timeout(limit)).err();
    let error = (0..5).find_map(compile).unwrap();
    assert!(
        matches!(&error, Error::Hung(it) if it.cause == Cause::Hang { limit }),
        "{error}"
    );
}

#[test]
fn double_in_a_source_for_a_device_without_it_is_diagnosed() {
    let a770 = DeviceProperties {
        device_id: 0x56a0,
        ..Default::default()
    };
    let options = CompileOptions::default().target(&a770);
    let source = "kernel void k(global double *x) { *x = 1; }";
    if let Some(result) = if_installed(Spirv::compile(source, options)) {
        let error = result.unwrap_err().to_string();
        assert!(
            error.contains("cause:  this device has no `double`"),
            "{error}"
        );
    }
}

#[test]
fn the_async_forms_give_what_the_blocking_ones_do() {
    let missing = finish(Spirv::compile_file_async("/nowhere.cl", ""));
    assert!(matches!(missing, Err(Error::File { .. })));
    let compiled = finish(Spirv::compile_async("kernel void k() {}", "-Dk=named"));
    if let Some(spirv) = if_installed(compiled) {
        assert!(spirv.unwrap().kernel_names().eq(["named"]));
    }
}

/// Polls a future that any executor could take, until it is ready.
fn finish<T>(future: impl Future<Output = T> + Send) -> T {
    let mut future = pin!(future);
    loop {
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}
