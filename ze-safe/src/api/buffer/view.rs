//! Buffers with their element type and kind of memory erased.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::api::Context;
use crate::core::{DroppedResource, WriteWithFunctions};
use crate::protocol::{Memory, WaitMode};
use crate::types::{BufferLabel, Error, Id, Result, Span};

/// A [`Buffer`](crate::Buffer) of any element type and kind of memory, for lists of them.
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait AnyBuffer: AsView + Send + Sync {}

/// Gives access to a buffer's [`View`]. It is private, which seals [`AnyBuffer`].
pub(crate) trait AsView {
    fn view(&self) -> &View;

    /// The view that a kernel gets. For a growable buffer, it covers the whole buffer, however long
    /// that is when the launch is submitted.
    fn view_for_kernels(&self) -> &View {
        self.view()
    }
}

/// Owns a block (one allocation of the driver) on behalf of a buffer and all its clones, slices and
/// casts. The block is from the context's pool, unless the buffer is growable, exportable or
/// imported.
pub(crate) struct BufferAllocation {
    pub(crate) context: Context,
    /// An empty buffer has no block.
    pub(crate) block: Option<Id>,
    pub(crate) memory: Memory,
    /// Whether the allocation is so large that kernels need 64-bit offsets for it.
    pub(crate) large: bool,
    pub(crate) is_growable: bool,
    /// The functions that were given to `write_with`.
    pub(crate) write_with_functions: WriteWithFunctions,
    pub(crate) label: Mutex<BufferLabel>,
    /// Whether the user has called `lend_pages`.
    pub(crate) lends_pages: AtomicBool,
}

impl BufferAllocation {
    /// Takes ownership of a block that has at most `capacity` bytes.
    pub(crate) fn new(context: &Context, block: Option<Id>, memory: Memory, capacity: u64) -> Self {
        Self {
            context: context.clone(),
            block,
            memory,
            large: context.device.properties().is_large(capacity),
            is_growable: false,
            write_with_functions: Default::default(),
            label: Default::default(),
            lends_pages: Default::default(),
        }
    }

    /// Returns the first view of the allocation, which covers its first `bytes`.
    pub(crate) fn into_view(self, bytes: u64) -> View {
        View {
            allocation: Arc::new(self),
            offset: 0,
            bytes,
        }
    }
}

impl Drop for BufferAllocation {
    fn drop(&mut self) {
        if let Some(block) = self.block {
            self.context.shared.discard(DroppedResource::Block(block));
        }
    }
}

/// A range of bytes in an allocation: a buffer without its type parameters.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) allocation: Arc<BufferAllocation>,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

impl View {
    /// The words that an error message uses for the buffer.
    #[cold]
    pub(crate) fn label(&self) -> BufferLabel {
        self.allocation.label.lock().clone()
    }

    /// Returns the view's span, or `None` if it is empty, so that the driver never gets an empty
    /// span.
    #[inline]
    pub(crate) fn span(&self) -> Option<Span> {
        let memory = self.allocation.block.filter(|_| self.bytes > 0)?;
        Some(Span {
            allocation: memory,
            offset: self.offset,
            len: self.bytes,
        })
    }

    /// Whether the view was allocated in `context` and on its device. If so,
    /// [`span_in`](Self::span_in) can't fail.
    #[inline]
    pub(crate) fn has_same_context_and_device(&self, context: &Context) -> bool {
        self.allocation.context.is_same(context)
    }

    /// Like [`span`](Self::span), but first checks that work in `context`, on that context's
    /// device, can access the memory.
    #[inline]
    pub(crate) fn span_in(&self, context: &Context) -> Result<Option<Span>> {
        let owner = &self.allocation.context;
        if !Arc::ptr_eq(&context.shared, &owner.shared) {
            let label = self.label().0.map(|label| format!(" {label:?}"));
            context.check_owns(owner, &format!("buffer{}", label.unwrap_or_default()))?;
        }
        // A growable buffer is a range of reserved addresses into which several pieces of physical
        // memory are mapped. Intel's driver lets another device access only one of those pieces,
        // and at a different address.
        if owner.device.id != context.device.id && self.allocation.is_growable {
            return Err(Error::unsupported(
                format!("using a growable buffer from {}", context.device.name()),
                "a stream of the buffer's own device, which can copy it to an ordinary buffer",
            ));
        }
        if owner.device.id != context.device.id
            && self.allocation.memory != Memory::Host
            && !context.device.can_access(&owner.device)
        {
            return Err(Error::unsupported(
                format!(
                    "using memory of {} from {}",
                    owner.device.name(),
                    context.device.name()
                ),
                "peer access between them; without that, copy through a host buffer",
            ));
        }
        Ok(self.span())
    }

    pub(crate) fn mark_as_scratch(&self) -> Result<()> {
        let call = self.allocation.context.shared.begin_call(WaitMode::Async);
        match self.span() {
            Some(span) => call.lock()?.mark_as_scratch(span),
            None => call.check()?,
        }
        Ok(())
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {}", self.bytes, self.offset)
    }
}
