//! Appends barriers, timestamps, and the commands that signal, reset and wait for events.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_sys::*;

use super::objects;
use crate::abi::pointer::{Const, Mut};
use crate::error::{Result, require};
use crate::memory::Span;
use crate::objects::{Event, HasHandle, List};
use crate::work::{Command, Job, Operation, Signal};

type Handle = ze_command_list_handle_t;

/// The list that a command is appended to, with the events that the command waits for and signals.
pub(super) struct Append {
    pub list: Arc<List>,
    pub waits: Vec<Arc<Signal>>,
    pub signal: Option<Arc<Event>>,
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
            append.set_signal(signal)?;
        }
        Ok(append)
    }

    fn set_signal(&mut self, handle: ze_event_handle_t) -> Result {
        let event = self.event(handle)?;
        event.check_signal_from(&self.list)?;
        self.signal = Some(event);
        Ok(())
    }

    fn event(&self, handle: ze_event_handle_t) -> Result<Arc<Event>> {
        let event = Event::get(handle)?;
        (self.list.context).check_owns(&event.lifetime, &event.pool.context)?;
        Ok(event)
    }

    pub fn finish(self, operation: Operation) -> Result {
        self.list.append(|| Command {
            operation,
            waits: self.waits,
            signal: self.signal.map(|event| event.signal_from(&self.list)),
        })
    }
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

/// The CPU's caches are coherent, so this is an ordinary barrier whose ranges are checked.
pub fn ranges_barrier(
    list: Handle,
    range_count: u32,
    sizes: Const<usize>,
    ranges: Mut<*const c_void>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    let length = range_count as usize;
    // SAFETY: `range_count` is the length of both arrays.
    let (sizes, ranges) = unsafe { (sizes.slice(length)?, ranges.as_const().slice(length)?) };
    let memory = &List::get(list)?.context.memory;
    for (start, &size) in ranges.iter().zip(sizes) {
        memory.resolve(start.addr(), size)?;
    }
    barrier(list, signal, count, waits)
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
    append.set_signal(event)?;
    append.finish(Operation::Nothing)
}

pub fn reset(list: Handle, event: ze_event_handle_t) -> Result {
    let append = Append::to(list)?;
    let event = append.event(event)?;
    append.finish(Operation::Reset(event.reset_from_list()?))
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

pub fn query_timestamps(
    list: Handle,
    event_count: u32,
    events: Mut<ze_event_handle_t>,
    to: *mut c_void,
    offsets: Const<usize>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    const SIZE: usize = size_of::<ze_kernel_timestamp_result_t>();
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let length = event_count as usize;
    // SAFETY: `event_count` is the length of `events`, and of `offsets` unless that is null.
    let (events, offsets) = unsafe {
        let offsets = offsets.optional().map(|it| it.slice(length));
        (events.as_const().slice(length)?, offsets.transpose()?)
    };
    require!(
        !to.is_null(),
        ZE_RESULT_ERROR_INVALID_NULL_POINTER,
        "the address for the timestamps is null"
    );
    let mut queries = Vec::with_capacity(length);
    for (index, &event) in events.iter().enumerate() {
        let offset = offsets.map_or(index * SIZE, |it| it[index]);
        let (memory, base) = (&append.list.context.memory, to.expose_provenance());
        // An offset beyond the end of an allocation would be mistaken for ordinary host memory.
        memory.resolve(base, offset.saturating_add(SIZE))?;
        // SAFETY: the application keeps the memory valid until the command has run.
        let result = unsafe { Span::new(memory, base.saturating_add(offset), SIZE) }?;
        queries.push((append.event(event)?.timed_signal()?, result));
    }
    append.finish(Operation::WriteEventTimes(queries))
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
    let executor = append.list.executor()?;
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
    let signal = append.signal.map(|event| event.signal_from(&append.list));
    let after = barrier(Vec::new(), signal);
    executor.submit([before].into_iter().chain(jobs).chain([after]))
}
