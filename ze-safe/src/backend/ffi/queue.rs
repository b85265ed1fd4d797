//! Command queues and their fences.

use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

use ze_sys::*;

use super::{CommandList, Context, Device, Driver, EngineGroup, Handle};
use crate::types::Result;

/// A command queue.
pub(crate) struct Queue {
    context: Arc<Context>,
    handle: Handle<_ze_command_queue_handle_t>,
}

impl Queue {
    pub(crate) fn new(
        context: &Arc<Context>,
        device: &Device,
        group: EngineGroup,
    ) -> Result<Arc<Self>> {
        let desc = describe(group, 0);
        // SAFETY: the device has that group.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandQueueCreate(context.handle.0, device.handle.0, &desc, out)
            )
        })?;
        let context = Arc::clone(context);
        Ok(Arc::new(Self { context, handle }))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: each fence holds its queue, and each submission has a fence.
        unsafe {
            release!(self.context.driver, zeCommandQueueDestroy(self.handle.0), in self.context)
        };
    }
}

/// Describes an asynchronous queue, or an immediate list.
pub(super) fn describe(
    group: EngineGroup,
    flags: ze_command_queue_flags_t,
) -> ze_command_queue_desc_t {
    ze_command_queue_desc_t {
        ordinal: group.ordinal,
        flags,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        ..Default::default()
    }
}

/// Tells when one submission to a queue has finished.
pub(crate) struct Fence {
    queue: Arc<Queue>,
    handle: Handle<_ze_fence_handle_t>,
}

impl Fence {
    pub(crate) fn new(queue: &Arc<Queue>) -> Result<Self> {
        let desc = ze_fence_desc_t::default();
        // SAFETY: the call reads `desc` and writes a handle.
        let handle = Handle::create(|out| unsafe {
            call!(
                queue.context.driver,
                zeFenceCreate(queue.handle.0, &desc, out)
            )
        })?;
        let queue = Arc::clone(queue);
        Ok(Self { queue, handle })
    }

    /// Runs a list on the fence's queue.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running.
    #[inline]
    pub(crate) unsafe fn submit(&self, list: &CommandList) -> Result<()> {
        let (queue, mut list) = (self.queue.handle.0, list.handle.0);
        // SAFETY: the array holds one list, which the caller vouches for, and the fence is the queue's own.
        unsafe {
            call!(
                self.driver(),
                zeCommandQueueExecuteCommandLists(queue, 1, &mut list, self.handle.0)
            )
        }
        .ok()
    }

    /// Whether the submission finishes within `timeout`.
    #[inline]
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        let nanos = timeout.as_nanos() as u64;
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.driver(), zeFenceHostSynchronize(self.handle.0, nanos)) }.ready()
    }

    /// Resets the fence unless somebody else has it, and tells whether it did.
    #[inline]
    pub(crate) fn reset_if_unshared(self: &mut Arc<Self>) -> Result<bool> {
        // As `Arc::get_mut`, less the atomic operation that guards against weak references.
        if Arc::strong_count(self) > 1 {
            return Ok(false);
        }
        atomic::fence(Ordering::Acquire);
        // SAFETY: the count is 1 and a fence has no weak references, so no waiter has this one, nor
        // the marker that an unfinished submission would have.
        unsafe { call!(self.driver(), zeFenceReset(self.handle.0)) }.ok()?;
        Ok(true)
    }

    fn driver(&self) -> &Driver {
        &self.queue.context.driver
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: a timeline holds each fence until its submission has finished.
        unsafe { release!(self.driver(), zeFenceDestroy(self.handle.0), in self.queue) };
    }
}
