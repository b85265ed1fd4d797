//! The user's own driver calls, in stream order.

#![allow(unsafe_code, reason = "running raw code is `unsafe`")]

use std::sync::Arc;
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::Stream;
use crate::api::AnyBuffer;
use crate::core::{LastWait, SubmitKind, block_on, block_on_timeout};
use crate::protocol::{Access, Argument, ArgumentWriter, Mode, Op, RawFunction, WaitMode, request};
use crate::types::Result;
use crate::types::raw::{RawFn, RawOutputFn};

impl Stream {
    /// Calls `function` in the driver's process, in stream order, with the raw handles of this
    /// stream, the addresses of `buffers` and a copy of `data`. Use this to call oneDNN, oneMKL or
    /// any other part of the C API. To get a result back, use [`call_raw`](Self::call_raw).
    ///
    /// The work that `function` appends to the command list runs after the stream's earlier work
    /// and before its later work, and is treated as writing every buffer. `function` itself may run
    /// before the earlier work has finished, and after this call has returned. A worker has its
    /// own, freshly initialised copies of all statics, and can only call a function that is part of
    /// the executable. If it isn't, this returns [`Error::Unsupported`](crate::Error::Unsupported).
    /// In process, other submissions to this context wait until `function` has returned.
    ///
    /// # Safety
    /// - `function` must be safe to call with such a [`RawCall`](crate::raw::RawCall).
    /// - It must use the driver as the specification requires, and must not destroy, reset or keep
    ///   any of the objects that it is given.
    /// - It must access the buffers only within their bounds, and only through work on that list.
    /// - It must not call into this runtime.
    pub unsafe fn run_raw(
        &self,
        function: RawFn,
        buffers: &[&dyn AnyBuffer],
        data: &[u8],
    ) -> Result<()> {
        // SAFETY: `RawFunction::new` requires what the caller of `run_raw` guarantees.
        let function = unsafe { RawFunction::new(function) };
        self.context().session().prepare_raw_function(function)?;
        self.timeline.submit(Op::Raw {
            function,
            output: None,
            buffers: self.raw_buffers(buffers)?.finish(),
            data,
        })
    }

    /// Like [`run_raw`](Self::run_raw), but waits, and returns the bytes that `function` returns.
    ///
    /// It first waits for the stream's earlier work, so `function` can pick up what an earlier
    /// `run_raw` has left in a library's own memory. It then calls `function`, and waits for the
    /// work that `function` has appended. The `c_library` example sorts a buffer with it.
    ///
    /// # Errors
    /// The failure of earlier work, in which case `function` isn't called. If `function` returns an
    /// error or more than 32 MiB, this returns [`Error::Driver`](crate::Error::Driver), and the
    /// stream stays failed until [`clear_error`](Self::clear_error). A panic does the same in this
    /// process, but in a worker it is a crash. After a crash, the function may or may not have run,
    /// and a recovery doesn't run it again.
    ///
    /// # Safety
    /// As for `run_raw`, except that `function` may also access a [host buffer](crate::HostBuffer)
    /// directly, once it has itself waited for all the work on the list.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let stream = runtime.default_device()?.context()?.stream()?;
    /// use ze_safe::raw::RawCall;
    ///
    /// fn max_hardware_contexts(call: &RawCall<'_>) -> Result<Vec<u8>, String> {
    ///     let mut properties = Default::default();
    ///     // SAFETY: the device is live, and the call writes only `properties`.
    ///     match unsafe { call.api.zeDeviceGetProperties(call.device, &mut properties) } {
    ///         ze_sys::ZE_RESULT_SUCCESS => Ok(properties.maxHardwareContexts.to_ne_bytes().into()),
    ///         code => Err(format!("zeDeviceGetProperties gave {code:?}")),
    ///     }
    /// }
    ///
    /// // SAFETY: the function only makes a query.
    /// let bytes = unsafe { stream.call_raw(max_hardware_contexts, &[], &[]) }?;
    /// assert!(bytemuck::pod_read_unaligned::<u32>(&bytes) > 0);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    pub unsafe fn call_raw(
        &self,
        function: RawOutputFn,
        buffers: &[&dyn AnyBuffer],
        data: &[u8],
    ) -> Result<Vec<u8>> {
        // SAFETY: this function has the same requirements.
        block_on(|wait_mode| unsafe { self.call_raw_impl(function, buffers, data, wait_mode) })
    }

    /// [`call_raw`](Self::call_raw) with a time-out, after which `function` may still be called. It
    /// can't interrupt a function that runs in this process.
    ///
    /// # Safety
    /// As for `call_raw`.
    pub unsafe fn call_raw_timeout(
        &self,
        function: RawOutputFn,
        buffers: &[&dyn AnyBuffer],
        data: &[u8],
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        // SAFETY: this function has the same requirements.
        block_on_timeout(timeout, |wait_mode| unsafe {
            self.call_raw_impl(function, buffers, data, wait_mode)
        })
    }

    /// [`call_raw`](Self::call_raw) as a future. If it is dropped, `function` may still be called. If
    /// the driver is in this process, `function` usually runs while the future is polled.
    ///
    /// # Safety
    /// As for `call_raw`.
    pub unsafe fn call_raw_async<'a>(
        &'a self,
        function: RawOutputFn,
        buffers: &[&'a dyn AnyBuffer],
        data: &'a [u8],
    ) -> impl Future<Output = Result<Vec<u8>>> + Send + use<'a> {
        // SAFETY: this function has the same requirements.
        unsafe { self.call_raw_impl(function, buffers, data, WaitMode::Async) }
    }

    /// # Safety
    /// As for [`call_raw`](Self::call_raw).
    unsafe fn call_raw_impl<'a>(
        &'a self,
        function: RawOutputFn,
        buffers: &[&'a dyn AnyBuffer],
        data: &'a [u8],
        wait_mode: WaitMode,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send + use<'a> {
        // SAFETY: `RawFunction::with_output` requires what the caller guarantees.
        let function = unsafe { RawFunction::with_output(function) };
        // The future borrows the buffers for `'a`, which keeps these spans alive.
        let (timeline, buffers) = (&self.timeline, self.raw_buffers(buffers));
        async move {
            let buffers = buffers?;
            self.context().session().prepare_raw_function(function)?;
            timeline.synchronize(wait_mode).await?;
            let call = timeline.begin_call(wait_mode)?;
            let mut guard = call.reserve_id();
            // If the work fails, the backend never creates the output, and ignores its destruction.
            guard.mark_created();
            let (output, guard) = (guard.id(), Arc::new(guard));
            let op = Op::Raw {
                function,
                output: Some(output),
                buffers: buffers.finish(),
                data,
            };
            let point = call.submit(timeline.id, SubmitKind::Plain, op).await?;
            // If this future is dropped while the work is held, the id must not be reused yet.
            let held_guard = Arc::clone(&guard);
            call.session.after_release([point], || drop(held_guard));
            timeline.wait(&call, point, &LastWait::default()).await?;
            let bytes = call
                .session
                .request(request::TakeRawOutput { output }, wait_mode);
            call.mark_reported_if_fatal(bytes.await.map(ByteBuf::into_vec))
        }
    }

    /// Describes the buffers of a raw call, each of which counts as written.
    fn raw_buffers(&self, buffers: &[&dyn AnyBuffer]) -> Result<ArgumentWriter> {
        let mut writer = ArgumentWriter::default();
        for buffer in buffers {
            let span = buffer.view().span_in(self.context())?;
            writer.push(span.map_or(Argument::Null, |span| {
                Argument::Buffer(Access {
                    span,
                    mode: Mode::Update,
                })
            }));
        }
        Ok(writer)
    }
}
