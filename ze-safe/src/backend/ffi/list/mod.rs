//! Command lists, immediate and recorded, whose commands run in order on every driver.

mod append;
mod destroy;

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

pub(super) use destroy::{ListOwner, SlowDestroys};
use ze_sys::*;

use super::{Context, Device, EngineGroup, Event, Handle, queue};
use crate::types::Result;

const NO_EVENT: ze_event_handle_t = ptr::null_mut();
const NO_EVENTS: *mut ze_event_handle_t = ptr::null_mut();

/// A command list. Where the driver has no in-order lists, a barrier goes between any two commands.
pub(crate) struct CommandList {
    context: Arc<Context>,
    device: Arc<Device>,
    pub(super) handle: Handle<_ze_command_list_handle_t>,
    group: EngineGroup,
    in_order: bool,
    can_wait: bool,
    /// Whether the next command could overtake the last. The barrier goes in before that command,
    /// not after this one, so that a refused barrier leaves nothing unordered.
    needs_barrier: bool,
    /// Whether it has had a command since [`wait`](Self::wait) last saw it finish.
    unseen: bool,
    owner: Arc<ListOwner>,
}

impl CommandList {
    /// A list that runs each command as it is appended.
    pub(crate) fn immediate(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
    ) -> Result<Self> {
        let in_order = context.capabilities().in_order_lists;
        let desc = queue::describe(group, u32::from(in_order) * ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
        // SAFETY: the device has that group.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreateImmediate(context.handle.0, device.handle.0, &desc, out)
            )
        })?;
        let is_slow = !context.capabilities().quick_destroy;
        Ok(Self::new(context, device, group, handle, is_slow))
    }

    /// A list for a queue to run.
    pub(crate) fn recorded(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
    ) -> Result<Self> {
        let in_order = context.capabilities().in_order_lists;
        let desc = ze_command_list_desc_t {
            commandQueueGroupOrdinal: group.ordinal,
            flags: u32::from(in_order) * ZE_COMMAND_LIST_FLAG_IN_ORDER,
            ..Default::default()
        };
        // SAFETY: the device has that group.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreate(context.handle.0, device.handle.0, &desc, out)
            )
        })?;
        Ok(Self::new(context, device, group, handle, false))
    }

    fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
        handle: Handle<_ze_command_list_handle_t>,
        is_slow_to_destroy: bool,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            device: Arc::clone(device),
            owner: Arc::new(ListOwner {
                context: Arc::clone(context),
                handle: Handle(handle.0),
                is_slow: is_slow_to_destroy,
            }),
            handle,
            group,
            in_order: context.capabilities().in_order_lists,
            can_wait: context.capabilities().list_wait,
            needs_barrier: false,
            unseen: false,
        }
    }

    /// The longest pattern that [`fill`](Self::fill) takes.
    pub(crate) fn max_fill_pattern(&self) -> u64 {
        self.group.max_fill_pattern
    }

    /// Whether it runs on a copy engine.
    pub(crate) fn copies_only(&self) -> bool {
        self.group.copies_only
    }

    /// Whether the driver has [`wait`](Self::wait).
    #[inline]
    pub(crate) fn can_wait(&self) -> bool {
        self.can_wait
    }

    /// Whether an immediate list finishes all its commands within `timeout`.
    #[inline]
    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let (driver, nanos) = (&self.context.driver, timeout.as_nanos() as u64);
        // SAFETY: the call takes no pointer.
        let answer = unsafe { call!(driver, zeCommandListHostSynchronize(self.handle.0, nanos)) };
        self.unseen = !answer.ready()?;
        Ok(!self.unseen)
    }

    /// Shows the driver that an immediate list has finished, which its last event has told us. Only
    /// then does Intel's print what the kernels wrote, and free what the commands used.
    #[inline]
    pub(crate) fn acknowledge(&mut self) -> Result<()> {
        /// How far a list may lag behind its last event.
        const LAG: Duration = Duration::from_millis(10);
        if self.unseen && self.can_wait() {
            self.wait(LAG)?;
        }
        Ok(())
    }

    /// Ends a recording, after a barrier that holds back whatever its queue runs next.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.barrier(None)?;
        // SAFETY: the call takes only a handle.
        unsafe { call!(self.context.driver, zeCommandListClose(self.handle.0)) }.ok()
    }

    /// Empties a recorded list.
    ///
    /// # Safety
    /// The list isn't running.
    pub(crate) unsafe fn reset(&mut self) -> Result<()> {
        // SAFETY: the call takes only a handle, and the caller vouches that the list is idle.
        unsafe { call!(self.context.driver, zeCommandListReset(self.handle.0)) }.ok()
    }

    /// Appends a barrier, which signals `event` once all before it is done and visible to the host.
    pub(crate) fn barrier(&mut self, event: Option<&Event>) -> Result<()> {
        let (driver, list) = (&self.context.driver, self.handle.0);
        let event = self.signal_handle(event);
        // SAFETY: the array of events is empty.
        unsafe {
            call!(
                driver,
                zeCommandListAppendBarrier(list, event, 0, NO_EVENTS)
            )
        }
        .ok()?;
        self.needs_barrier = false;
        Ok(())
    }

    /// The handle of an event that one of the list's commands is going to signal, or null.
    #[inline]
    pub(super) fn signal_handle(&self, event: Option<&Event>) -> ze_event_handle_t {
        event.map_or(NO_EVENT, |it| it.signalled_by(&self.owner))
    }

    /// The handle, ready for a command that must follow all earlier ones.
    #[inline]
    pub(super) fn next(&mut self) -> Result<ze_command_list_handle_t> {
        if self.needs_barrier {
            self.barrier(None)?;
        }
        self.needs_barrier = !self.in_order;
        self.unseen = true;
        Ok(self.handle.0)
    }
}
