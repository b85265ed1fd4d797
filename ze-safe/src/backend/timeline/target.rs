//! The differences between submitting to a stream and to a queue.
//!
//! A stream appends signals and waits directly to its immediate list. A queue can only run closed
//! lists, so for each signal or wait it records a short list, called a *sync list*. Every
//! submission to a queue has a fence, and therefore also serves as a marker.

#![allow(
    unsafe_code,
    reason = "a list must not be resubmitted or reset while it runs"
)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::ffi::{CommandList, Context, Device, Event, Fence, Queue};
use crate::backend::pools::ResourcePools;
use crate::protocol::TimelineKind;
use crate::types::{Engine, Error, Result};

/// What a marker's signal proves. The kinds are ordered from the weakest to the strongest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum MarkerKind {
    /// The work before it has run, but its writes may still be in the device's caches. That is enough
    /// for pacing and for the watchdog, and saves a cache flush.
    Progress,
    /// The host can wait for this marker, but another timeline can't. This is the weakest kind that
    /// ends a wait of the host, so such a wait asks for at least this kind.
    ///
    /// Only a transfer's chunk that has no barrier before it gets exactly this kind. Earlier chunks
    /// may still be running when it is signalled. The host allows for that by checking the earlier
    /// markers too.
    HostOnly,
    /// All the work before it has finished, and its writes are visible.
    #[default]
    Full,
}

/// An event or fence that the device signals after some of a timeline's work.
#[derive(Default)]
pub(crate) struct Marker {
    /// The last sequence number that the marker covers. It can be higher than that of the last work
    /// before it: see `LocalTimeline::count_as_submitted`.
    pub(super) seq: u64,
    pub(super) kind: MarkerKind,
    /// When the first work after the previous marker was submitted. This is recorded only if the
    /// device needs the monitor thread.
    pub(super) submitted_at: Option<Instant>,
    /// The number of pieces of work since the previous marker.
    pub(super) work: u32,
    /// The number of pieces of long work since the previous marker.
    pub(super) long_work: u32,
    /// On a queue, the sync list that was submitted for this marker.
    sync_list: Option<Box<CommandList>>,
    /// This is `None` for a queue's replays and waits, which signal only a fence.
    pub(super) event: Option<Arc<Event>>,
    fence: Option<Arc<Fence>>,
}

impl Marker {
    #[inline]
    pub(super) fn at(seq: u64) -> Self {
        Self {
            seq,
            ..Self::default()
        }
    }

    /// A marker on a stream.
    pub(super) fn with_event(seq: u64, kind: MarkerKind, event: Arc<Event>) -> Self {
        Self {
            kind,
            event: Some(event),
            ..Self::at(seq)
        }
    }

    /// The marker's event, if waiting for it orders another timeline after all the earlier work.
    pub(super) fn ordering_event(&self) -> Option<&Arc<Event>> {
        self.event
            .as_ref()
            .filter(|_| self.kind == MarkerKind::Full)
    }

    #[inline(always)]
    pub(super) fn is_passed(&self) -> Result<bool> {
        match (&self.fence, &self.event) {
            (Some(fence), _) => fence.wait(Duration::ZERO),
            (None, Some(event)) => event.wait(Duration::ZERO),
            (None, None) => Ok(true),
        }
    }

    pub(super) fn signal(&self) -> Option<MarkerSignal> {
        let fence = self.fence.clone().map(MarkerSignal::Fence);
        fence.or_else(|| self.event.clone().map(MarkerSignal::Event))
    }
}

/// A marker's event or fence, which a thread can block on while it holds no lock.
pub(crate) enum MarkerSignal {
    Event(Arc<Event>),
    Fence(Arc<Fence>),
}

impl MarkerSignal {
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        match self {
            Self::Event(event) => event.wait(timeout),
            Self::Fence(fence) => fence.wait(timeout),
        }
    }

    pub(crate) fn release(self, pools: &mut ResourcePools) {
        if let Self::Event(event) = self {
            pools.release(event);
        }
    }
}

/// The driver object that a timeline's work is submitted to.
pub(super) enum SubmitTarget {
    Stream(CommandList),
    Queue(QueueTarget),
}

impl SubmitTarget {
    pub(super) fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        engine: Engine,
        kind: TimelineKind,
    ) -> Result<Self> {
        Ok(match kind {
            TimelineKind::Stream => {
                // SAFETY: the timeline keeps each command's events and staging memory until it has
                // finished. The context defers the destruction of memory, of kernels and of the
                // timeline itself until then.
                Self::Stream(unsafe { CommandList::immediate(context, device, engine) }?)
            }
            TimelineKind::Queue => Self::Queue(QueueTarget {
                spare_lists: Vec::new(),
                spare_fences: Vec::new(),
                queue: Queue::new(context, device, engine)?,
                context: Arc::clone(context),
                device: Arc::clone(device),
                engine,
            }),
        })
    }

    /// Returns the immediate list if this is a stream.
    #[inline]
    pub(super) fn list(&mut self) -> Option<&mut CommandList> {
        match self {
            Self::Stream(list) => Some(list),
            Self::Queue(_) => None,
        }
    }

    /// The driver's handle of the immediate list or the queue, as a number.
    pub(super) fn address(&self) -> usize {
        match self {
            Self::Stream(list) => list.address(),
            Self::Queue(target) => target.queue.address(),
        }
    }

    /// Whether the next submission would have to create a fence.
    #[inline]
    pub(super) fn needs_new_fence(&self) -> bool {
        matches!(self, Self::Queue(queue) if queue.spare_fences.is_empty())
    }

    /// Signals an event after all the work so far. A queue's markers are always full ones.
    pub(super) fn signal(
        &mut self,
        seq: u64,
        kind: MarkerKind,
        pools: &mut ResourcePools,
    ) -> Result<Marker> {
        match self {
            Self::Stream(list) => {
                let event = pools.take_event_for(kind)?;
                list.barrier(Some(&event))?;
                Ok(Marker::with_event(seq, kind, event))
            }
            Self::Queue(queue) => {
                let event = pools.queue_events.take()?;
                let mut marker = queue.sync_list(seq, |list| list.barrier(Some(&event)))?;
                marker.event = Some(event);
                Ok(marker)
            }
        }
    }

    /// Makes later work wait until `event` is signalled. On a queue this is a submission, so it
    /// returns a marker.
    pub(super) fn wait_for(&mut self, seq: u64, event: &Event) -> Result<Option<Marker>> {
        match self {
            Self::Stream(list) => list.wait_for(event).map(|()| None),
            Self::Queue(queue) => queue.sync_list(seq, |list| list.wait_for(event)).map(Some),
        }
    }

    /// Submits a recorded list to the queue, and returns the marker with its fence.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running.
    #[inline(always)]
    pub(super) unsafe fn replay(&mut self, seq: u64, list: &CommandList) -> Result<Marker> {
        match self {
            Self::Stream(_) => Err(wrong_kind()),
            // SAFETY: this function has the same requirements.
            Self::Queue(queue) => unsafe { queue.submit(seq, list) },
        }
    }

    /// Keeps the event, fence and sync list of a marker for reuse, once the device has passed it.
    #[inline(always)]
    pub(super) fn recycle(&mut self, marker: Marker, pools: &mut ResourcePools) {
        if let Self::Queue(queue) = self {
            if let Some(list) = marker.sync_list {
                queue.spare_lists.push(list);
            }
            if let Some(fence) = marker.fence {
                queue.spare_fences.push(fence);
            }
        }
        if let Some(event) = marker.event {
            pools.release(event);
        }
    }
}

/// A command queue, with its unused sync lists and fences.
pub(super) struct QueueTarget {
    #[expect(
        clippy::vec_box,
        reason = "the lists are moved into markers, which should stay small"
    )]
    spare_lists: Vec<Box<CommandList>>,
    spare_fences: Vec<Arc<Fence>>,
    queue: Arc<Queue>,
    context: Arc<Context>,
    device: Arc<Device>,
    engine: Engine,
}

impl QueueTarget {
    /// Submits a recorded list to the queue, and returns the marker with its fence.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running.
    #[inline(always)]
    unsafe fn submit(&mut self, seq: u64, list: &CommandList) -> Result<Marker> {
        let fence = self.fence()?;
        // SAFETY: the caller guarantees the list's state. The fence is new or reset, the marker keeps
        // it, and `&mut self` excludes other submissions to the queue.
        unsafe { fence.submit(list) }?;
        Ok(Marker {
            fence: Some(fence),
            ..Marker::at(seq)
        })
    }

    /// Records a sync list, and submits it.
    fn sync_list(
        &mut self,
        seq: u64,
        record: impl FnOnce(&mut CommandList) -> Result<()>,
    ) -> Result<Marker> {
        let mut list = match self.spare_lists.pop() {
            // SAFETY: a list is put in `spare_lists` only after its submission has finished.
            Some(mut list) => unsafe { list.reset() }.map(|()| list)?,
            None => {
                // SAFETY: a sync list refers only to one event. The timeline keeps both until the device
                // has passed the list's marker.
                unsafe { CommandList::recorded(&self.context, &self.device, self.engine, false) }?
                    .into()
            }
        };
        record(&mut list)?;
        list.close()?;
        // SAFETY: the list has just been recorded for this queue's engine, and closed.
        let mut marker = unsafe { self.submit(seq, &list) }?;
        marker.sync_list = Some(list);
        Ok(marker)
    }

    #[inline(always)]
    fn fence(&mut self) -> Result<Arc<Fence>> {
        // A spare fence can't be reset while the waiter thread is still blocked on it. In that case
        // a new one is created.
        if let Some(mut fence) = self.spare_fences.pop()
            // SAFETY: a fence becomes spare only after its submission has finished, and no `Weak`
            // reference to one is ever made.
            && unsafe { fence.reset_if_unshared() }?
        {
            return Ok(fence);
        }
        Fence::new(&self.queue).map(Arc::new)
    }
}

#[cold]
pub(super) fn wrong_kind() -> Error {
    Error::bug("work for a queue was submitted to a stream, or the reverse")
}
