//! Appends launches, barriers, and the commands that signal, reset and wait for events.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_sys::*;

use super::objects;
use crate::abi::pointer::{Const, Mut};
use crate::device::QueueGroup;
use crate::error::{Result, require};
use crate::memory::Span;
use crate::objects::{Event, HasHandle, Kernel, List};
use crate::work::{Command, Job, Operation, Signal};

type Handle = ze_command_list_handle_t;

/// The list that a command is appended to, with the events that the command waits for and signals.
pub(super) struct Append {
    pub list: Arc<List>,
    pub waits: Vec<Arc<Signal>>,
    signal: Option<Arc<Event>>,
}

impl Append {
    pub fn to(list: Handle) -> Result<Self> {
        Ok(Self {
            list: List::get(list)?,
            waits: Vec::new(),
            signal: None,
        })
    }

    /// Looks up the list, and the signal event and wait events that most append calls take last.
    ///
    /// # Safety
    ///
    /// `count` must be the argument that gives the length of `waits`.
    pub unsafe fn new(
        list: Handle,
        signal: ze_event_handle_t,
        count: u32,
        waits: Mut<ze_event_handle_t>,
    ) -> Result<Self> {
        let mut append = Self::to(list)?;
        // SAFETY: the caller guarantees what this call requires.
        for &wait in unsafe { waits.as_const().slice(count as usize) }? {
            append
                .waits
                .push(append.event(wait)?.wait_from(&append.list)?);
        }
        if !signal.is_null() {
            append.signal = Some(append.event(signal)?);
        }
        Ok(append)
    }

    fn event(&self, handle: ze_event_handle_t) -> Result<Arc<Event>> {
        let event = Event::get(handle)?;
        (self.list.context).check_owns(&event.lifetime, &event.pool.context)?;
        Ok(event)
    }

    pub fn finish(self, operation: Operation) -> Result {
        self.list.append(Command {
            operation,
            waits: self.waits,
            signal: self.signal.map(|event| event.signal_from(&self.list)),
        })
    }
}

pub fn launch(
    list: Handle,
    kernel: ze_kernel_handle_t,
    groups: Const<ze_group_count_t>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let (list, kernel) = (&append.list, Kernel::get(kernel)?);
    (list.context).check_owns(&kernel.lifetime, &kernel.module.context)?;
    require!(
        list.group == QueueGroup::Compute,
        ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
        "{} is for a copy-only queue group, which can't run kernels",
        list.lifetime
    );
    let groups = groups.read()?;
    let launch = kernel.launch([groups.groupCountX, groups.groupCountY, groups.groupCountZ])?;
    if let (Some(event), Some(buffer)) = (&append.signal, &launch.printf_buffer) {
        event.output.add(buffer);
    }
    append.finish(Operation::Launch(launch))
}

pub fn barrier(
    list: Handle,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    // Intel's driver skips a barrier on an in-order list unless it waits for events or signals one
    // that is not counter-based.
    if count > 0 || (append.signal.as_ref()).is_some_and(|event| !event.is_counter_based()) {
        append.list.has_barrier.store(true, Relaxed);
    }
    append.finish(Operation::Barrier)
}

pub fn wait(list: Handle, count: u32, waits: Mut<ze_event_handle_t>) -> Result {
    require!(
        count > 0,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "there are no events to wait for"
    );
    barrier(list, std::ptr::null_mut(), count, waits)
}

pub fn signal(list: Handle, event: ze_event_handle_t) -> Result {
    let mut append = Append::to(list)?;
    append.signal = Some(append.event(event)?);
    append.finish(Operation::Nothing)
}

pub fn reset(list: Handle, event: ze_event_handle_t) -> Result {
    let append = Append::to(list)?;
    let event = append.event(event)?;
    append.finish(Operation::Reset(event.reset_from_list()))
}

pub fn write_timestamp(
    list: Handle,
    to: Mut<u64>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let address = to.as_const().checked()?.expose_provenance();
    // SAFETY: the application keeps the memory valid until the command has run.
    let to = unsafe { Span::new(&append.list.context.memory, address, size_of::<u64>()) }?;
    append.finish(Operation::WriteTimestamp(to))
}

pub fn lists(
    list: Handle,
    list_count: u32,
    lists: Mut<Handle>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    // SAFETY: `list_count` is the length of `lists`.
    let lists = unsafe { objects(list_count, lists) }?;
    let jobs = List::jobs_for(&lists, &append.list.context, append.list.group)?;
    let barrier = |waits, signal| {
        Job::after_all(Command {
            operation: Operation::Barrier,
            waits,
            signal,
        })
    };
    let before = barrier(append.waits, None);
    let executor = append.list.executor()?;
    let signal = append.signal.map(|event| event.signal_from(&append.list));
    let after = barrier(Vec::new(), signal);
    executor.submit([before].into_iter().chain(jobs).chain([after]))
}
