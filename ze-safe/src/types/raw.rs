//! The types with which your own code can call oneDNN, oneMKL and the rest of the C API. See
//! [`Stream::run_raw`](crate::Stream::run_raw) and [`Stream::call_raw`](crate::Stream::call_raw).

#![allow(unsafe_code, reason = "a raw function is unsafe to call")]

use std::ffi::c_void;

use ze_sys::{
    Api, ze_command_list_handle_t, ze_context_handle_t, ze_device_handle_t, ze_driver_handle_t,
};

/// A function to run in the driver's process, in stream order. If it returns an error, the stream
/// fails with that message, of which the first 64 KiB are kept.
pub type RawFn = unsafe fn(&RawCall<'_>) -> Result<(), String>;

/// Like a [`RawFn`], but its bytes are returned by [`Stream::call_raw`](crate::Stream::call_raw).
pub type RawOutputFn = unsafe fn(&RawCall<'_>) -> Result<Vec<u8>, String>;

/// The driver's own objects behind a stream. The handles are valid until the function returns. The
/// buffers are valid until the work that the function appended has run.
#[derive(Debug)]
#[non_exhaustive]
pub struct RawCall<'a> {
    /// The driver's functions.
    pub api: &'a Api,
    /// The driver.
    pub driver: ze_driver_handle_t,
    /// The stream's device.
    pub device: ze_device_handle_t,
    /// The stream's context.
    pub context: ze_context_handle_t,
    /// The stream's immediate command list.
    pub list: ze_command_list_handle_t,
    /// The address of each buffer that was passed with the function, or null for an empty buffer.
    pub buffers: &'a [*mut c_void],
    /// A copy of the `data` that was passed with it.
    pub data: &'a [u8],
}
