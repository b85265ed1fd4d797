//! The driver puts a SIGSEGV handler of its own in front of the worker's.

#![allow(unsafe_code, reason = "a raw function")]

use ze_safe::{Cause, DriverChoice, Result};

use crate::on;

#[test]
fn stack_overflow_passes_through_the_drivers_handler() -> Result<()> {
    if !on(&["old", "a770", "b580"]) {
        return Ok(());
    }
    let builder = ze_isolate::Builder::new().driver(DriverChoice::System);
    let stream = builder.spawn()?.default_device()?.context()?.stream()?;
    let overflow = |_: &ze_safe::raw::RawCall<'_>| {
        ze_workspace::overflow_stack();
        Ok(())
    };
    // SAFETY: the function uses nothing that it is given.
    unsafe { stream.run_raw(overflow, &[], &[]) }?;
    let error = stream.synchronize().unwrap_err();
    let report = error.report().unwrap();
    assert_eq!(report.cause, Cause::StackOverflow, "{error}");
    assert!(!report.backtrace.is_empty());
    Ok(())
}
