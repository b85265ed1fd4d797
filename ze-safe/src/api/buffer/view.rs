//! Buffers with their element type and kind of memory erased.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::Context;
use crate::core::{DroppedResource, FillFn};
use crate::protocol::Memory;
use crate::types::{Error, Id, Result, Span};

/// A [`Buffer`](crate::Buffer) of any element type and kind of memory, for lists of them.
#[expect(private_bounds, reason = "seals the trait, and hides its methods")]
pub trait AnyBuffer: Viewed + Send + Sync {}

pub(crate) trait Viewed {
    fn view(&self) -> &View;
}

/// The owner of a block from the pool.
pub(crate) struct Allocation {
    pub(crate) context: Context,
    /// An empty buffer has no block.
    pub(crate) block: Option<Id>,
    pub(crate) memory: Memory,
    /// Whether kernels need 64-bit addressing for it.
    pub(crate) large: bool,
    /// The functions given to `write_with`, of which the tracker has weak references.
    pub(crate) fills: Mutex<Vec<Arc<FillFn>>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(block) = self.block {
            self.context.shared.discard(DroppedResource::Block(block));
        }
    }
}

/// Bytes of an allocation.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

impl View {
    /// Its span, unless it is empty. The driver never sees an empty one.
    #[inline]
    pub(crate) fn span(&self) -> Option<Span> {
        let memory = self.allocation.block.filter(|_| self.bytes > 0)?;
        Some(Span {
            memory,
            offset: self.offset,
            len: self.bytes,
        })
    }

    /// Whether it belongs to `context` and its device, so that [`span_in`](Self::span_in) succeeds.
    #[inline]
    pub(crate) fn is_at_home_in(&self, context: &Context) -> bool {
        self.allocation.context.is(context)
    }

    /// Its span, checked for work in `context` on that context's device.
    #[inline]
    pub(crate) fn span_in(&self, context: &Context) -> Result<Option<Span>> {
        let Allocation {
            context: home,
            memory,
            ..
        } = &*self.allocation;
        context.check_owns(home, "buffer")?;
        if home.device.id != context.device.id
            && *memory != Memory::Host
            && !context.device.can_access(&home.device)
        {
            return Err(Error::unsupported(
                format!(
                    "using memory of {} from {}",
                    home.device.name(),
                    context.device.name()
                ),
                "peer access between them; without that, copy through a host buffer",
            ));
        }
        Ok(self.span())
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {}", self.bytes, self.offset)
    }
}
