//! What differs between a stream and a queue.
//!
//! A stream appends signals and waits to its immediate list. A queue runs only closed lists, so it
//! records a short one for each. Every submission to a queue has a fence, and so is a marker.

#![allow(
    unsafe_code,
    reason = "a list must not be resubmitted or reset while it runs"
)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::ffi::{CommandList, Context, Device, EngineGroup, Event, Fence, Queue};
use crate::backend::pools::ResourcePools;
use crate::protocol::TimelineKind;
use crate::types::{Error, Result};

/// A place on a timeline whose passing can be seen.
#[derive(Default)]
pub(crate) struct Marker {
    /// The last work before it.
    pub(super) seq: u64,
    /// When the first work since the previous marker was submitted, if the device needs that.
    pub(super) since: Option<Instant>,
    /// On a queue, the short list that was run for it.
    sync_list: Option<Box<CommandList>>,
    /// What other timelines can wait for.
    pub(super) event: Option<Arc<Event>>,
    fence: Option<Arc<Fence>>,
}

impl Marker {
    #[inline]
    fn at(seq: u64) -> Self {
        Self {
            seq,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_passed(&self) -> Result<bool> {
        match (&self.fence, &self.event) {
            (Some(fence), _) => fence.wait(Duration::ZERO),
            (None, Some(event)) => event.wait(Duration::ZERO),
            (None, None) => Ok(true),
        }
    }

    pub(super) fn signal(&self) -> Option<Signal> {
        let fence = self.fence.clone().map(Signal::Fence);
        fence.or_else(|| self.event.clone().map(Signal::Event))
    }
}

/// A marker's event or fence, which a thread can block on while it holds no lock.
pub(crate) enum Signal {
    Event(Arc<Event>),
    Fence(Arc<Fence>),
}

impl Signal {
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        match self {
            Self::Event(event) => event.wait(timeout),
            Self::Fence(fence) => fence.wait(timeout),
        }
    }

    pub(crate) fn give_back(self, pools: &mut ResourcePools) {
        if let Self::Event(event) = self {
            pools.give_back(event);
        }
    }
}

pub(super) enum SubmitTarget {
    Stream(CommandList),
    Queue(QueueTarget),
}

impl SubmitTarget {
    pub(super) fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        group: EngineGroup,
        kind: TimelineKind,
    ) -> Result<Self> {
        Ok(match kind {
            TimelineKind::Stream => Self::Stream(CommandList::immediate(context, device, group)?),
            TimelineKind::Queue => Self::Queue(QueueTarget {
                spare_lists: Vec::new(),
                spare_fences: Vec::new(),
                queue: Queue::new(context, device, group)?,
                context: Arc::clone(context),
                device: Arc::clone(device),
                group,
            }),
        })
    }

    /// A stream's list.
    #[inline]
    pub(super) fn list(&mut self) -> Option<&mut CommandList> {
        match self {
            Self::Stream(list) => Some(list),
            Self::Queue(_) => None,
        }
    }

    /// Whether the next submission would have to create a fence.
    #[inline]
    pub(super) fn is_short(&self) -> bool {
        matches!(self, Self::Queue(queue) if queue.spare_fences.is_empty())
    }

    /// Signals an event after all the work so far.
    pub(super) fn signal(&mut self, seq: u64, pools: &mut ResourcePools) -> Result<Marker> {
        let event = match self {
            Self::Stream(_) => pools.stream_events.take()?,
            Self::Queue(_) => pools.queue_events.take()?,
        };
        let mut marker = match self {
            Self::Stream(list) => list.barrier(Some(&event)).map(|()| Marker::at(seq))?,
            Self::Queue(queue) => queue.sync_list(seq, |list| list.barrier(Some(&event)))?,
        };
        marker.event = Some(event);
        Ok(marker)
    }

    /// Holds later work until `event` is signalled. On a queue that makes a marker.
    pub(super) fn wait_for(&mut self, seq: u64, event: &Event) -> Result<Option<Marker>> {
        match self {
            Self::Stream(list) => list.wait_for(event).map(|()| None),
            Self::Queue(queue) => queue.sync_list(seq, |list| list.wait_for(event)).map(Some),
        }
    }

    /// # Safety
    /// As for [`Fence::submit`].
    #[inline]
    pub(super) unsafe fn replay(&mut self, seq: u64, list: &CommandList) -> Result<Marker> {
        match self {
            Self::Stream(_) => Err(wrong_kind()),
            // SAFETY: the caller's promise.
            Self::Queue(queue) => unsafe { queue.submit(seq, list) },
        }
    }

    /// Takes back the parts of a marker that has been passed.
    #[inline]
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
            pools.give_back(event);
        }
    }
}

pub(super) struct QueueTarget {
    #[expect(
        clippy::vec_box,
        reason = "they go back into markers, which should be small"
    )]
    spare_lists: Vec<Box<CommandList>>,
    spare_fences: Vec<Arc<Fence>>,
    queue: Arc<Queue>,
    context: Arc<Context>,
    device: Arc<Device>,
    group: EngineGroup,
}

impl QueueTarget {
    /// # Safety
    /// As for [`Fence::submit`].
    #[inline]
    unsafe fn submit(&mut self, seq: u64, list: &CommandList) -> Result<Marker> {
        let fence = self.fence()?;
        // SAFETY: the caller's promise.
        unsafe { fence.submit(list) }?;
        Ok(Marker {
            fence: Some(fence),
            ..Marker::at(seq)
        })
    }

    /// Records a short list, and runs it.
    fn sync_list(
        &mut self,
        seq: u64,
        record: impl FnOnce(&mut CommandList) -> Result<()>,
    ) -> Result<Marker> {
        let mut list = match self.spare_lists.pop() {
            // SAFETY: a list becomes spare only once its marker has been passed.
            Some(mut list) => unsafe { list.reset() }.map(|()| list)?,
            None => CommandList::recorded(&self.context, &self.device, self.group)?.into(),
        };
        record(&mut list)?;
        list.close()?;
        // SAFETY: the list has just been recorded for this queue's engine, and closed.
        let mut marker = unsafe { self.submit(seq, &list) }?;
        marker.sync_list = Some(list);
        Ok(marker)
    }

    #[inline]
    fn fence(&mut self) -> Result<Arc<Fence>> {
        // The waiter may not have woken from its wait for a spare fence yet.
        if let Some(mut fence) = self.spare_fences.pop()
            && fence.reset_if_unshared()?
        {
            return Ok(fence);
        }
        Fence::new(&self.queue).map(Arc::new)
    }
}

#[cold]
pub(super) fn wrong_kind() -> Error {
    Error::bug("a stream was given a queue's work, or a queue a stream's")
}
