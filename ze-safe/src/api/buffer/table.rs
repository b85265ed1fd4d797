//! Tables of pointers to buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AnyBuffer, Buffer, View};
use crate::api::Stream;
use crate::core::block_on;
use crate::protocol::Memory;
use crate::types::{Error, Result, Span};

/// An array of pointers on the device, for a kernel that takes a list of buffers. It comes from
/// [`Stream::pointer_table`], and is passed to a launch as `&table`.
///
/// The table keeps its buffers alive. A launch that uses it is treated as writing all of them, and
/// has the driver's indirect-access flags set. A recovery updates the table with the buffers' new
/// addresses.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/api/launch.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// // kernel void add_through_table(global const ulong* table, uint amount) {
/// //     *(global uint*)table[get_global_id(0)] += amount;
/// // }
/// let add = context.module(&spirv)?.kernel("add_through_table")?;
/// let (a, b) = (stream.upload(&[1u32])?, stream.upload(&[2u32])?);
///
/// let table = stream.pointer_table(&[&a, &b])?;
/// stream.launch(&add, table.len(), (&table, 10u32))?;
/// assert_eq!(stream.download(&a)?, [11]);
/// assert_eq!(stream.download(&b)?, [12]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "zeKernelSetIndirectAccess")]
pub struct PointerTable {
    pub(crate) pointers: Buffer<u64>,
    pub(crate) targets: Arc<[View]>,
    /// One target for each kind of memory, and for each width of addresses. These decide how a
    /// kernel has to be set up for the table.
    pub(crate) one_target_per_kind: Arc<[View]>,
}

impl PointerTable {
    /// A number that no other live table has.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.pointers.view.allocation).addr()
    }

    /// Returns the number of pointers.
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// Returns whether the table has no pointers.
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }
}

impl Stream {
    /// Creates a table with a pointer to the first element of each buffer.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a shared buffer, unless the device has
    /// [concurrent access](crate::info::DeviceProperties::concurrent_shared_access). Once a kernel
    /// accesses a shared buffer through a table, Intel's driver migrates *all* shared buffers at
    /// each launch of that kernel. That can lose what the host is writing to another shared buffer
    /// at the time.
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
            // An empty buffer has no address, so its entry is an empty span of the table itself.
            let address = |buffer: &&dyn AnyBuffer| {
                Ok(buffer
                    .view_for_kernels()
                    .span_in(self.context())?
                    .unwrap_or(Span { len: 0, ..to }))
            };
            let targets = buffers.iter().map(address).collect::<Result<_>>()?;
            block_on(|wait_mode| async move {
                self.timeline
                    .begin_call(wait_mode)?
                    .write_pointers(self.timeline.id, to, targets)
                    .await
            })?;
        }
        let targets: Arc<[View]> = buffers
            .iter()
            .map(|buffer| buffer.view_for_kernels().clone())
            .collect();
        let kind = |view: &View| {
            (
                view.allocation.memory,
                view.allocation.large,
                view.bytes > 0,
            )
        };
        let by_kind: BTreeMap<_, _> = targets.iter().map(|it| (kind(it), it)).collect();
        Ok(PointerTable {
            pointers,
            one_target_per_kind: by_kind.into_values().cloned().collect(),
            targets,
        })
    }
}
