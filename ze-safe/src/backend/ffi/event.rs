//! Events and their pools.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ze_sys::*;

use super::list::ListOwner;
use super::{Context, Driver, Handle};
use crate::types::Result;

/// What the events of a pool are for. The host and every device can wait for any of them.
#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    /// Signalled by an immediate list.
    Stream,
    /// Signalled by an immediate list, with no cache flush.
    Progress,
    /// Signalled by a recorded list.
    RecordedList,
    /// Signalled by an immediate list, with timestamps.
    Timestamp,
    /// Signalled by a recorded list, with timestamps.
    QueueTimestamp,
}

/// Creates events of one kind. It takes them from one of the driver's pools, one index after
/// another, and starts a new pool when that is full.
pub(crate) struct EventPool {
    current: Option<Arc<PoolOwner>>,
    /// Each index is used only once. The driver would not detect two events with the same index.
    next_index: u32,
    kind: EventKind,
    context: Arc<Context>,
}

impl EventPool {
    pub(crate) fn new(context: &Arc<Context>, kind: EventKind) -> Self {
        Self {
            current: None,
            next_index: 0,
            kind,
            context: Arc::clone(context),
        }
    }

    /// Creates an event that isn't signalled.
    pub(crate) fn create(&mut self) -> Result<Event> {
        match self.kind {
            EventKind::Progress => self.create_without_flush(),
            _ => self.create_with_scope(ZE_EVENT_SCOPE_FLAG_HOST),
        }
    }

    /// Creates an event that only shows progress. Signalling it flushes no cache, so the writes of
    /// the work before it may not be visible yet.
    pub(crate) fn create_without_flush(&mut self) -> Result<Event> {
        self.create_with_scope(0)
    }

    fn create_with_scope(&mut self, scope: ze_event_scope_flags_t) -> Result<Event> {
        let pool = match &self.current {
            Some(pool) if self.next_index < PoolOwner::SIZE => Arc::clone(pool),
            _ => {
                let pool = Arc::new(PoolOwner::new(&self.context, self.kind)?);
                (self.current, self.next_index) = (Some(Arc::clone(&pool)), 0);
                pool
            }
        };
        let desc = ze_event_desc_t {
            index: self.next_index,
            signal: scope,
            wait: scope,
            ..Default::default()
        };
        // SAFETY: the index is in range and unused.
        let handle = Handle::create(|out| unsafe {
            call!(
                self.context.driver,
                zeEventCreate(pool.handle.0, &desc, out)
            )
        })?;
        self.next_index += 1;
        Ok(Event {
            pool,
            handle,
            signaller: Mutex::default(),
        })
    }
}

/// Owns the driver's pool, which is destroyed after its last event.
struct PoolOwner {
    context: Arc<Context>,
    handle: Handle<_ze_event_pool_handle_t>,
    kind: EventKind,
}

impl PoolOwner {
    const SIZE: u32 = 128;

    fn new(context: &Arc<Context>, kind: EventKind) -> Result<Self> {
        let timestamps = match kind {
            EventKind::Stream | EventKind::Progress | EventKind::RecordedList => 0,
            EventKind::Timestamp | EventKind::QueueTimestamp => ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
        };
        let desc = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | timestamps,
            count: Self::SIZE,
            ..Default::default()
        };
        // SAFETY: the count isn't zero, and an empty list of devices selects all of them.
        let handle = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeEventPoolCreate(context.handle.0, &desc, 0, ptr::null_mut(), out)
            )
        })?;
        Ok(Self {
            context: Arc::clone(context),
            handle,
            kind,
        })
    }
}

impl Drop for PoolOwner {
    fn drop(&mut self) {
        // SAFETY: each event holds an `Arc` of its pool, so none is left.
        unsafe {
            release!(self.context.driver, zeEventPoolDestroy(self.handle.0), on_failure_leak_parent: self.context)
        };
    }
}

/// One event.
pub(crate) struct Event {
    pool: Arc<PoolOwner>,
    pub(super) handle: Handle<_ze_event_handle_t>,
    /// The list that signals the event. In Intel's driver an event keeps a pointer into that list,
    /// and writes through it when it is next waited for or reset, even if the list has been
    /// destroyed. This reference keeps the list alive until then.
    signaller: Mutex<Option<Arc<ListOwner>>>,
}

impl Event {
    /// Returns the handle for a command of `list` to signal, and keeps that list alive.
    pub(super) fn signalled_by(&self, list: &Arc<ListOwner>) -> ze_event_handle_t {
        *self.signaller.lock() = Some(Arc::clone(list));
        self.handle.0
    }

    pub(crate) fn kind(&self) -> EventKind {
        self.pool.kind
    }

    pub(crate) fn reset(&mut self) -> Result<()> {
        // SAFETY: the user of a `CommandList` keeps a shared reference to each event that an
        // unfinished command refers to, so `&mut self` proves that there is no such command.
        unsafe { call!(self.driver(), zeEventHostReset(self.handle.0)) }.check()?;
        *self.signaller.get_mut() = None;
        Ok(())
    }

    /// Whether the event is signalled within `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        let nanos = timeout.as_nanos() as u64;
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.driver(), zeEventHostSynchronize(self.handle.0, nanos)) }.ready()
    }

    /// Whether the event has been signalled. Unlike a wait, this doesn't make Intel's driver empty
    /// the `printf` buffer of the kernel that signalled it, which later launches may be writing.
    pub(crate) fn is_signalled(&self) -> Result<bool> {
        // SAFETY: the call takes only a handle.
        unsafe { call!(self.driver(), zeEventQueryStatus(self.handle.0)) }.ready()
    }

    /// Returns the timestamps of a kernel's start and end, if the device has written them.
    pub(crate) fn timestamps(&self) -> Result<Option<(u64, u64)>> {
        let (driver, mut ticks) = (self.driver(), ze_kernel_timestamp_result_t::default());
        // SAFETY: the call writes `ticks`.
        let result = unsafe {
            call!(
                driver,
                zeEventQueryKernelTimestamp(self.handle.0, &mut ticks)
            )
        };
        let ticks = (ticks.global.kernelStart, ticks.global.kernelEnd);
        Ok(result.ready()?.then_some(ticks))
    }

    /// Like [`timestamps`](Self::timestamps), for an event that may never be signalled. Any error but a
    /// lost device gives `None`.
    pub(crate) fn written_timestamps(&self) -> Result<Option<(u64, u64)>> {
        // Asked for timestamps that were never written, Intel's driver waits for several seconds.
        let read = || match self.is_signalled()? {
            true => self.timestamps(),
            false => Ok(None),
        };
        super::none_on_error(read()).map(Option::flatten)
    }

    fn driver(&self) -> &Driver {
        &self.pool.context.driver
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the user of a `CommandList` keeps each event until the commands that refer to it
        // have finished.
        unsafe {
            release!(self.driver(), zeEventDestroy(self.handle.0), on_failure_leak_parent: self.pool)
        };
    }
}
