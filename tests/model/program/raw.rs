//! The step that runs raw code on a stream.

#![allow(unsafe_code, reason = "`call_raw` is unsafe")]

use std::ptr::null_mut;

use ze_safe::Result;
use ze_safe::raw::RawCall;

use super::Program;
use crate::memory::{Use, View};
use crate::work::{Effect, check_and_apply};

impl Program {
    /// Fills a view with the driver's own call.
    pub(super) fn call_raw(&mut self, view: &View) -> Result<()> {
        let (stream, byte, place) = (self.stream().1, self.rng.u8(..), view.place.clone());
        let data = [&[byte][..], &view.len().to_ne_bytes()].concat();
        // SAFETY: the data has the buffer's length.
        let result = unsafe { stream.call_raw(fill_and_echo, &[view.handle.any()], &data) };
        let fill = move || place.set(&vec![byte; place.len()]);
        let output = check_and_apply(result, &[Effect::new(&[(&view.place, Use::Write)], fill)])?;
        assert!(output.is_none_or(|it| it == data));
        Ok(())
    }
}

/// # Safety
/// The data is a byte, followed by the length of the first buffer.
unsafe fn fill_and_echo(call: &RawCall<'_>) -> Result<Vec<u8>, String> {
    let (api, to, pattern) = (call.api, call.buffers[0], call.data.as_ptr().cast());
    let code = match bytemuck::pod_read_unaligned(&call.data[1..]) {
        0 => ze_sys::ZE_RESULT_SUCCESS,
        // SAFETY: the list is live, and the buffer has that length.
        len => unsafe {
            api.zeCommandListAppendMemoryFill(
                call.list,
                to,
                pattern,
                1,
                len,
                null_mut(),
                0,
                null_mut(),
            )
        },
    };
    match code {
        ze_sys::ZE_RESULT_SUCCESS => Ok(call.data.into()),
        code => Err(format!("{code:?}")),
    }
}
