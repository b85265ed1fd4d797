//! Immediate and recorded command lists, whose commands run in order on every driver.

mod append;
mod destroy;
mod mutable;
mod timing;
mod wrapped;

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

pub(super) use destroy::ListOwner;
pub(crate) use mutable::{CommandId, Mutations};
pub(super) use mutable::{SetRecordedBounds, find_set_recorded_bounds};
use timing::Timing;
use wrapped::Wrappers;
use ze_sys::*;

use super::capabilities::{has_working_copy_streams, leaks_fill_patterns};
use super::{Context, Device, EngineGroup, Event, Handle, queue};
use crate::types::{Engine, Result};

const NO_EVENT: ze_event_handle_t = ptr::null_mut();
const NO_EVENTS: *mut ze_event_handle_t = ptr::null_mut();

/// A command list. If the driver has no in-order lists, a barrier is inserted between commands.
///
/// # Keeping resources alive
///
/// Commands run after the call that appends them has returned. Both constructors are therefore
/// `unsafe`, and the code that calls them takes on this duty for the life of the list: the memory,
/// kernels and events that a command refers to are alive when it is appended. They and the list
/// stay alive, and the events are not reset, until the command has finished for the last time.
pub(crate) struct CommandList {
    context: Arc<Context>,
    device: Arc<Device>,
    pub(super) handle: Handle<_ze_command_list_handle_t>,
    group: EngineGroup,
    in_order: bool,
    can_wait: bool,
    /// Whether a barrier is needed to keep the next command after the last one. The barrier is
    /// appended just before the next command, so that if the driver rejects the barrier, that
    /// command isn't appended either.
    needs_barrier: bool,
    /// Whether a command has been appended since [`wait`](Self::wait) last saw the list finish.
    needs_synchronize: bool,
    timing: Timing,
    is_immediate: bool,
    wrappers: Option<Box<Wrappers>>,
    owner: Arc<ListOwner>,
}

impl CommandList {
    /// Creates a list that runs each command as it is appended. It is on the compute engine if the
    /// driver can't keep such a list on a copy engine.
    ///
    /// # Safety
    /// The caller keeps resources alive as described on [`CommandList`].
    pub(crate) unsafe fn immediate(
        context: &Arc<Context>,
        device: &Arc<Device>,
        engine: Engine,
    ) -> Result<Self> {
        let engine = match has_working_copy_streams(&context.driver.properties) {
            true => engine,
            false => Engine::Compute,
        };
        let (group, target) = (device.group(engine)?, context.device_handle(device)?);
        let in_order = context.capabilities().in_order_lists;
        let desc = queue::describe(group, u32::from(in_order) * ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
        // SAFETY: the queue group in `desc` is one of this device's.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreateImmediate(context.handle.0, target, &desc, out)
            )
        })?;
        let is_slow = !context.capabilities().quick_destroy;
        let mut list = Self::new(context, device, group, handle, is_slow);
        list.is_immediate = true;
        Ok(list)
    }

    /// Creates a list that is recorded and then submitted to a queue. It may be mutable only if the
    /// device has any [`Mutations`].
    ///
    /// # Safety
    /// The caller keeps resources alive as described on [`CommandList`].
    pub(crate) unsafe fn recorded(
        context: &Arc<Context>,
        device: &Arc<Device>,
        engine: Engine,
        is_mutable: bool,
    ) -> Result<Self> {
        let (group, target) = (device.group(engine)?, context.device_handle(device)?);
        let in_order = context.capabilities().in_order_lists;
        let mutable = ze_mutable_command_list_exp_desc_t::default();
        let desc = ze_command_list_desc_t {
            pNext: if is_mutable {
                ptr::from_ref(&mutable).cast()
            } else {
                ptr::null()
            },
            commandQueueGroupOrdinal: group.ordinal,
            flags: u32::from(in_order) * ZE_COMMAND_LIST_FLAG_IN_ORDER,
            ..Default::default()
        };
        // SAFETY: the queue group in `desc` is one of this device's, and `mutable` outlives the call.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeCommandListCreate(context.handle.0, target, &desc, out)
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
            needs_synchronize: false,
            timing: Timing::Off,
            is_immediate: false,
            wrappers: None,
        }
    }

    /// The longest pattern that [`fill`](Self::fill) takes.
    pub(crate) fn max_fill_pattern(&self) -> u64 {
        match leaks_fill_patterns(&self.context.driver.properties) && !self.copies_only() {
            true => 1,
            false => self.group.max_fill_pattern,
        }
    }

    /// Whether it runs on a copy engine.
    pub(crate) fn copies_only(&self) -> bool {
        self.group.copies_only
    }

    /// Whether the driver keeps the commands in order with no barriers.
    pub(crate) fn is_in_order(&self) -> bool {
        self.in_order
    }

    /// Leaves out the barrier that is due before the next command, which may then overlap the commands
    /// since the last barrier.
    pub(crate) fn skip_barrier(&mut self) {
        self.needs_barrier = false;
    }

    /// Whether the driver supports [`wait`](Self::wait).
    #[inline]
    pub(crate) fn can_wait(&self) -> bool {
        self.can_wait
    }

    /// Whether an immediate list finishes all its commands within `timeout`.
    #[inline]
    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let (driver, nanos) = (&self.context.driver, timeout.as_nanos() as u64);
        // SAFETY: the call takes no pointer.
        let result = unsafe { call!(driver, zeCommandListHostSynchronize(self.handle.0, nanos)) };
        self.needs_synchronize = !result.ready()?;
        if let Some(wrappers) = &mut self.wrappers
            && !self.needs_synchronize
        {
            wrappers.trim()?;
        }
        Ok(!self.needs_synchronize)
    }

    /// Synchronises with an immediate list whose last event has already been signalled. Intel's
    /// driver flushes the kernels' `printf` output and frees the commands' resources only in this
    /// call.
    #[inline]
    pub(crate) fn synchronize_finished(&mut self) -> Result<()> {
        /// How long after its last event a list may take to be reported as finished.
        const LAG: Duration = Duration::from_millis(10);
        if self.needs_synchronize && self.can_wait() {
            self.wait(LAG)?;
        }
        Ok(())
    }

    /// Ends a recording. It first appends a barrier, so that the queue's next list can't start
    /// before this one has finished.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.barrier(None)?;
        self.close_as_it_is()
    }

    /// Ends a recording, or a series of mutations, without appending anything.
    pub(crate) fn close_as_it_is(&mut self) -> Result<()> {
        // SAFETY: the call takes only a handle.
        unsafe { call!(self.context.driver, zeCommandListClose(self.handle.0)) }.check()
    }

    /// Empties a recorded list.
    ///
    /// # Safety
    /// The list isn't running.
    pub(crate) unsafe fn reset(&mut self) -> Result<()> {
        // SAFETY: the call takes only a handle, and the caller guarantees that the list isn't
        // running.
        unsafe { call!(self.context.driver, zeCommandListReset(self.handle.0)) }.check()
    }

    /// Appends a barrier, which signals `event` once all earlier commands have finished. Their
    /// writes are then visible to the host, unless the event is one that flushes no cache, such as
    /// a progress marker's.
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
        .check()?;
        self.needs_barrier = false;
        Ok(())
    }

    /// The driver's handle, as a number.
    pub(crate) fn address(&self) -> usize {
        self.handle.0.addr()
    }

    /// Returns the handle of an event that one of the list's commands is going to signal, or null
    /// if there is no event.
    #[inline]
    pub(super) fn signal_handle(&self, event: Option<&Event>) -> ze_event_handle_t {
        event.map_or(NO_EVENT, |it| it.signalled_by(&self.owner))
    }

    /// Prepares for a command that must run after all earlier ones, and returns the list's handle.
    #[inline]
    pub(super) fn begin_command(&mut self) -> Result<ze_command_list_handle_t> {
        if self.needs_barrier {
            self.barrier(None)?;
        }
        self.needs_barrier = !self.in_order;
        self.needs_synchronize = true;
        Ok(self.handle.0)
    }
}
