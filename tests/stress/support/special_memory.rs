//! The part of the workload that uses growable buffers and dma-bufs.

#![allow(unsafe_code, reason = "sharing a dma-buf is unsafe")]

use ze_safe::{Buffer, Context, Error, GrowableBuffer, Result, Stream};
use ze_workspace::test_driver;

use super::Retry;

/// The words in the first piece of memory that a growable buffer maps.
const PIECE: usize = 512 << 10;

/// One buffer of each kind, all of which have to survive every recovery.
pub struct SpecialMemory {
    /// This is `None` on Intel's driver 22.43, which has no virtual memory.
    growable: Option<GrowableBuffer<u32>>,
    exportable: Buffer<u32>,
    imported: Buffer<u32>,
}

/// Returns a copy of a buffer that has been exported, dropped and imported again.
fn copy_through_dma_buf(stream: &Stream, from: &Buffer<u32>) -> Result<Buffer<u32>> {
    let (context, len) = (stream.context(), from.len());
    let exportable = context.exportable_buffer(len)?;
    stream.copy(from, &exportable)?;
    // SAFETY: only one buffer has the memory at a time.
    unsafe {
        let dma_buf = exportable.export_dma_buf()?;
        drop(exportable);
        context.import_dma_buf(dma_buf, len)
    }
}

impl SpecialMemory {
    pub fn new(retry: Retry<'_>, context: &Context, len: usize) -> Self {
        let growable = retry.until_ok(|| match context.growable_buffer(PIECE + len) {
            Err(Error::Unsupported { .. }) if test_driver() == "old" => Ok(None),
            result => result.map(Some),
        });
        Self {
            growable,
            exportable: retry.until_ok(|| context.exportable_buffer(len)),
            imported: retry.until_ok(|| {
                copy_through_dma_buf(&context.stream()?, &context.device_buffer(len)?)
            }),
        }
    }

    /// Passes values through each buffer, and returns what comes out.
    pub fn relay(&mut self, stream: &Stream, values: &[u32]) -> Result<Vec<u32>> {
        stream.write(&self.exportable, values)?;
        stream.copy(&self.exportable, &self.imported)?;
        let mut last = copy_through_dma_buf(stream, &self.imported)?;
        if let Some(growable) = &mut self.growable {
            growable.resize(1)?;
            growable.resize(growable.capacity())?;
            let tail = growable.slice(PIECE..)?;
            let is_zeroed = stream.download(&tail)?.iter().all(|&it| it == 0);
            assert!(is_zeroed, "new elements are not zeroed");
            stream.copy(&last, &tail)?;
            last = tail;
        }
        stream.download(&last)
    }
}
