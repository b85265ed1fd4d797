//! Counts the CPU device's objects, in whichever process it runs.

#![allow(
    unsafe_code,
    reason = "only `run_raw` can run code in the driver's process"
)]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use ze_safe::raw::RawCall;
use ze_safe::{Result, Runtime};

use crate::eventually;

/// Describes the driver's live objects. They include the context and the stream that this function
/// creates.
pub fn live_objects(runtime: &Runtime) -> Result<String> {
    fn write_to_file(call: &RawCall<'_>) -> Result<(), String> {
        let objects = ze_cpu::live_objects().to_string();
        fs::write(OsStr::from_bytes(call.data), objects).map_err(|error| error.to_string())
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let stream = runtime.default_device()?.context()?.stream()?;
    // SAFETY: the function uses none of the driver's handles.
    unsafe { stream.run_raw(write_to_file, &[], file.path().as_os_str().as_bytes()) }?;
    stream.synchronize()?;
    Ok(fs::read_to_string(file.path()).unwrap())
}

/// Asserts that `count` comes back to `baseline`, once deferred destruction has caught up.
#[track_caller]
pub fn assert_live_objects(baseline: &str, mut count: impl FnMut() -> String) {
    let returned = eventually(|| count() == baseline);
    assert!(returned, "alive: {}; expected: {baseline}", count());
}
