//! Makes a worker submit batches, and counts what reaches the virtual card.

#![allow(
    unsafe_code,
    reason = "only `run_raw` can run code in the driver's process"
)]

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fs, mem, thread};

use bytemuck::{Pod, Zeroable};
use ze_safe::raw::RawCall;
use ze_safe::{Result, Stream};

/// Keeps a worker from reading its ring for a while, so that the next commands form a backlog.
pub fn stall_worker(stream: &Stream, time: Duration) -> Result<()> {
    fn sleep(call: &RawCall<'_>) -> Result<(), String> {
        thread::sleep(Duration::from_micros(bytemuck::pod_read_unaligned(
            call.data,
        )));
        Ok(())
    }
    let micros = time.as_micros() as u64;
    // SAFETY: the function uses none of the driver's handles.
    unsafe { stream.run_raw(sleep, &[], bytemuck::bytes_of(&micros)) }
}

/// Keeps a worker from reading its ring until `submit` has returned, so that all its commands form
/// one backlog. `submit` must not wait for the worker.
pub fn as_backlog(stream: &Stream, submit: impl FnOnce() -> Result<()>) -> Result<()> {
    fn wait_for_removal(call: &RawCall<'_>) -> Result<(), String> {
        while fs::exists(OsStr::from_bytes(call.data)).map_err(|it| it.to_string())? {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    // SAFETY: the function uses none of the driver's handles.
    unsafe { stream.run_raw(wait_for_removal, &[], file.path().as_os_str().as_bytes()) }?;
    submit()
}

/// What the virtual card of one process has counted. See `docs/virtual-card.md`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "the card's documentation covers the fields")]
pub struct CardCounts {
    pub ioctls: u64,
    pub submissions: u64,
    pub cache_flushes: u64,
    pub long_submissions: u64,
}

impl CardCounts {
    /// The counts of this process, which has to be on the virtual card.
    pub fn here() -> Self {
        let mut counts = Self::default();
        // SAFETY: the name is a C string, and the card's function of that name has this signature.
        unsafe {
            let address = libc::dlsym(libc::RTLD_DEFAULT, c"ze_card_counts".as_ptr());
            let read = mem::transmute::<*mut c_void, Option<extern "C" fn(&mut Self)>>(address);
            read.expect("the virtual card is loaded")(&mut counts);
        }
        counts
    }

    /// The counts of the process that runs a stream's driver, once the stream has finished.
    pub fn of(stream: &Stream) -> Result<Self> {
        fn write_to_file(call: &RawCall<'_>) -> Result<(), String> {
            let (path, counts) = (OsStr::from_bytes(call.data), CardCounts::here());
            fs::write(path, bytemuck::bytes_of(&counts)).map_err(|error| error.to_string())
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        stream.synchronize()?;
        // SAFETY: the function uses none of the driver's handles.
        unsafe { stream.run_raw(write_to_file, &[], file.path().as_os_str().as_bytes()) }?;
        stream.synchronize()?;
        Ok(bytemuck::pod_read_unaligned(
            &fs::read(file.path()).unwrap(),
        ))
    }

    /// The increase since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        let [now, then]: [[u64; 4]; 2] = bytemuck::cast([self, earlier]);
        bytemuck::cast([0, 1, 2, 3].map(|index| now[index] - then[index]))
    }
}
