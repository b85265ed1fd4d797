//! The user's own driver calls, in stream order.

#![allow(unsafe_code, reason = "`run_raw` is an `unsafe fn`")]

use super::Stream;
use crate::api::AnyBuffer;
use crate::protocol::{Access, Argument, ArgumentWriter, Mode, Op, RawFunction};
use crate::types::Result;
use crate::types::raw::RawFn;

impl Stream {
    /// Calls `function` in the driver's process, in stream order, with the raw handles of this
    /// stream, the addresses of `buffers` and a copy of `data`. Use this to call oneDNN, oneMKL or
    /// any other part of the C API.
    ///
    /// The work that `function` appends to the command list runs after the stream's earlier work
    /// and before its later work, and is treated as writing every buffer. `function` itself may run
    /// before the earlier work has finished, and after this call has returned. A worker has its
    /// own, freshly initialised copies of all statics, and can only call a function that is part of
    /// the executable.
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
        // SAFETY: `RawFunction::new` requires what the caller of `run_raw` guarantees.
        let function = unsafe { RawFunction::new(function) };
        self.timeline.submit(Op::Raw {
            function,
            buffers: writer.finish(),
            data,
        })
    }
}
