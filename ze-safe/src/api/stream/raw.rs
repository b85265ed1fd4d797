//! The user's own driver calls, in stream order.

#![allow(unsafe_code, reason = "the way out is an `unsafe fn`")]

use super::Stream;
use crate::api::AnyBuffer;
use crate::protocol::{Access, Argument, ArgumentWriter, Mode, Op, RawFunction};
use crate::types::Result;
use crate::types::raw::RawFn;

impl Stream {
    /// Calls `function` in the driver's process, in stream order, with the raw handles of this
    /// stream, the addresses of `buffers` and a copy of `data`. This is the way to oneDNN, oneMKL
    /// and the rest of the C API.
    ///
    /// The work that `function` appends to the list runs after the stream's earlier work and before
    /// its later work, and counts as writing every buffer. `function` itself may run before the
    /// earlier work has finished, and after this call has returned. In a worker it sees fresh
    /// statics, and must be part of the executable.
    ///
    /// # Safety
    /// `function` is safe to call with such a [`RawCall`](crate::raw::RawCall). It uses the driver
    /// as the specification demands, and destroys, resets or keeps none of what it is given. It
    /// reaches the buffers only within their bounds, and only through work on that list. It doesn't
    /// call into this runtime.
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
        // SAFETY: the caller has made this same promise.
        let function = unsafe { RawFunction::new(function) };
        self.timeline.submit(Op::Raw {
            function,
            buffers: writer.finish(),
            data,
        })
    }
}
