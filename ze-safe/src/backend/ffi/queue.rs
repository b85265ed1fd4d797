//! Command queues and their fences.

use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::time::Duration;

use ze_sys::*;

use super::{CommandList, Context, Device, Driver, EngineGroup, Handle};
use crate::types::{Engine, Result};

/// A command queue.
pub(crate) struct Queue {
    context: Arc<Context>,
    handle: Handle<_ze_command_queue_handle_t>,
}

impl Queue {
    /// The driver's handle, as a number.
    pub(crate) fn address(&self) -> usize {
        self.handle.0.addr()
    }

    pub(crate) fn new(
        context: &Arc<Context>,
        device: &Device,
        engine: Engine,
    ) -> Result<Arc<Self>> {
        let desc = describe(device.group(engine)?, 0);
        let device = context.device_handle(device)?;
        // SAFETY: the queue group in `desc` is one of this device's.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandQueueCreate(context.handle.0, device, &desc, out)
            )
        })?;
        let context = Arc::clone(context);
        Ok(Arc::new(Self { context, handle }))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: each fence holds an `Arc` of its queue, and is kept until its submission has
        // finished, so the queue is idle.
        unsafe {
            release!(self.context.driver, zeCommandQueueDestroy(self.handle.0), on_failure_leak_parent: self.context)
        };
    }
}

/// Returns the descriptor of an asynchronous queue or immediate list.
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

/// A fence, which is signalled when one submission to its queue has finished.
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

    /// Submits a list to the fence's queue.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running. The fence is new or has
    /// been reset, and is kept until the submission has finished. No other thread is submitting to
    /// the queue.
    #[inline]
    pub(crate) unsafe fn submit(&self, list: &CommandList) -> Result<()> {
        let (queue, mut list) = (self.queue.handle.0, list.handle.0);
        // SAFETY: the array holds one list, the fence belongs to the queue, and the caller
        // guarantees the rest.
        unsafe {
            call!(
                self.driver(),
                zeCommandQueueExecuteCommandLists(queue, 1, &mut list, self.handle.0)
            )
        }
        .check()
    }

    /// Whether the submission finishes within `timeout`.
    #[inline]
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        let nanos = timeout.as_nanos() as u64;
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.driver(), zeFenceHostSynchronize(self.handle.0, nanos)) }.ready()
    }

    /// Resets the fence if this is the only reference to it, and returns whether it did.
    ///
    /// # Safety
    /// The fence's submission has finished, and there is no `Weak` reference to the fence.
    #[inline]
    pub(crate) unsafe fn reset_if_unshared(self: &mut Arc<Self>) -> Result<bool> {
        // This is `Arc::get_mut` without the atomic operation that guards against weak references.
        if Arc::strong_count(self) > 1 {
            return Ok(false);
        }
        atomic::fence(Ordering::Acquire);
        // SAFETY: this is the only reference, so no thread is waiting for the fence, and the caller
        // guarantees that its submission has finished.
        unsafe { call!(self.driver(), zeFenceReset(self.handle.0)) }.check()?;
        Ok(true)
    }

    fn driver(&self) -> &Driver {
        &self.queue.context.driver
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: the caller of `submit` keeps the fence until its submission has finished.
        unsafe {
            release!(self.driver(), zeFenceDestroy(self.handle.0), on_failure_leak_parent: self.queue)
        };
    }
}
