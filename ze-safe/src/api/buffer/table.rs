//! Tables of pointers to buffers.

use std::sync::Arc;

use super::{AnyBuffer, Buffer, View};
use crate::api::Stream;
use crate::core::{RestoreSource, block_on};
use crate::protocol::Memory;
use crate::types::{Error, Result, Span};

/// An array of pointers on the device, for a kernel that takes a list of buffers. Pass `&table` as
/// an argument.
///
/// The table keeps its buffers alive. A launch with it counts as writing them all, and gets the
/// driver's indirect-access flags. A recovery gives it the new addresses.
#[derive(Clone, Debug)]
#[doc(alias = "zeKernelSetIndirectAccess")]
pub struct PointerTable {
    pub(crate) pointers: Buffer<u64>,
    pub(crate) targets: Arc<[View]>,
}

impl PointerTable {
    /// The number of pointers.
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }
}

impl Stream {
    /// Makes a table of pointers to the first element of each buffer.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a shared buffer, unless the device has
    /// [concurrent access](crate::info::DeviceProperties::concurrent_shared_access). Once a kernel
    /// reaches one through a table, Intel's driver migrates *all* shared buffers at each of its
    /// launches, and can lose what a guard writes to another meanwhile.
    pub fn pointer_table(&self, buffers: &[&dyn AnyBuffer]) -> Result<PointerTable> {
        let is_shared = |buffer: &&dyn AnyBuffer| buffer.view().allocation.memory == Memory::Shared;
        if buffers.iter().any(is_shared)
            && !self.context().device.properties().concurrent_shared_access
        {
            let needs =
                "a device with concurrent shared access: use device or host buffers instead";
            return Err(Error::unsupported(
                "a pointer table with a shared buffer",
                needs,
            ));
        }
        let pointers = self.context().device_buffer::<u64>(buffers.len())?;
        if let Some(to) = pointers.view.span() {
            // An empty buffer has no address, so it gets one that leads to nothing of its own.
            let address = |buffer: &&dyn AnyBuffer| {
                Ok(buffer
                    .view()
                    .span_in(self.context())?
                    .unwrap_or(Span { len: 0, ..to }))
            };
            let saved =
                RestoreSource::Pointers(buffers.iter().map(address).collect::<Result<_>>()?);
            block_on(|wait_mode| async move {
                self.timeline
                    .call(wait_mode)?
                    .upload_from_source(self.timeline.id, to, saved)
                    .await
            })?;
        }
        Ok(PointerTable {
            pointers,
            targets: buffers.iter().map(|buffer| buffer.view().clone()).collect(),
        })
    }
}
