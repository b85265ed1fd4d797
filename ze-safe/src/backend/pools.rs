//! The reusable events and staging blocks of a context.
//!
//! Everything that still needs an event or a block holds an `Arc` of it. It returns to its pool
//! only when the last reference is released, so an event is never reset while a wait refers to it.

use std::mem;
use std::sync::Arc;

use super::ffi::{Context, Event, EventKind, EventPool, StagingBlock};
use super::timeline::MarkerKind;
use crate::types::Result;

/// The pools that a context's timelines share. They start empty.
pub(super) struct ResourcePools {
    /// Streams and queues never signal the same events. On an Arc B580, an event that a stream has
    /// once signalled reads as complete immediately when it is later submitted to a queue.
    pub(super) stream_events: EventCache,
    pub(super) progress_events: EventCache,
    pub(super) queue_events: EventCache,
    pub(super) timers: EventCache,
    pub(super) queue_timers: EventCache,
    pub(super) staging: StagingPool,
}

impl ResourcePools {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self {
            stream_events: EventCache::new(context, EventKind::Stream),
            progress_events: EventCache::new(context, EventKind::Progress),
            queue_events: EventCache::new(context, EventKind::RecordedList),
            timers: EventCache::new(context, EventKind::Timestamp),
            queue_timers: EventCache::new(context, EventKind::QueueTimestamp),
            staging: StagingPool {
                idle: Default::default(),
                context: Arc::clone(context),
            },
        }
    }

    /// Returns an event for a stream's marker.
    pub(super) fn take_event_for(&mut self, kind: MarkerKind) -> Result<Arc<Event>> {
        match kind {
            MarkerKind::Progress => self.progress_events.take(),
            MarkerKind::Full | MarkerKind::HostOnly => self.stream_events.take(),
        }
    }

    /// Releases a reference to an event. If it was the last one, the event returns to its pool.
    pub(super) fn release(&mut self, mut event: Arc<Event>) {
        let events = match event.kind() {
            EventKind::Stream => &mut self.stream_events,
            EventKind::Progress => &mut self.progress_events,
            EventKind::RecordedList => &mut self.queue_events,
            EventKind::Timestamp => &mut self.timers,
            EventKind::QueueTimestamp => &mut self.queue_timers,
        };
        if Arc::get_mut(&mut event).is_some() {
            events.used.push(event);
        }
    }

    /// Resets the used events now. Until it is reset, an event keeps alive the command list that
    /// signalled it.
    pub(super) fn reset_used_events(&mut self) -> Result<()> {
        self.stream_events.reset_used_events()?;
        self.progress_events.reset_used_events()?;
        self.queue_events.reset_used_events()?;
        self.queue_timers.reset_used_events()?;
        self.timers.reset_used_events()
    }
}

/// Reusable events of one kind.
pub(super) struct EventCache {
    /// Events that are new or have been reset.
    ready: Vec<Arc<Event>>,
    /// Events that have been used. Each is reset when it is next taken.
    used: Vec<Arc<Event>>,
    pool: EventPool,
}

impl EventCache {
    fn new(context: &Arc<Context>, kind: EventKind) -> Self {
        Self {
            ready: Vec::new(),
            used: Vec::new(),
            pool: EventPool::new(context, kind),
        }
    }

    /// Returns an event that isn't signalled.
    pub(super) fn take(&mut self) -> Result<Arc<Event>> {
        if let Some(mut event) = self.used.pop()
            && let Some(unshared) = Arc::get_mut(&mut event)
        {
            unshared.reset()?;
            return Ok(event);
        }
        let create = || self.pool.create().map(Arc::new);
        self.ready.pop().map_or_else(create, Ok)
    }

    fn reset_used_events(&mut self) -> Result<()> {
        for _ in 0..self.used.len() {
            let event = self.take()?;
            self.ready.push(event);
        }
        Ok(())
    }

    /// Creates events until at least `count` are available.
    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        while self.ready.len() + self.used.len() < count {
            self.ready.push(Arc::new(self.pool.create()?));
        }
        Ok(())
    }
}

/// Reusable blocks of host memory, through which uploads and downloads are copied.
pub(super) struct StagingPool {
    /// The unused blocks of each size.
    idle: [Vec<Arc<StagingBlock>>; 2],
    context: Arc<Context>,
}

impl StagingPool {
    /// The two block sizes. A stream keeps a block until the work that uses it is known to have
    /// finished, so small transfers use small blocks to tie up less memory.
    const SIZES: [usize; 2] = [128 << 10, 1 << 20];
    /// The most unused blocks of each size that are kept.
    const MAX_IDLE: usize = 24;

    /// Whether [`take`](Self::take) would have to allocate.
    pub(super) fn needs_new_block(&self, len: usize) -> bool {
        self.idle[Self::size_class(len)].is_empty()
    }

    /// Returns an unused block of at least `len` bytes.
    pub(super) fn take(&mut self, len: usize) -> Result<Arc<StagingBlock>> {
        let size_class = Self::size_class(len);
        match self.idle[size_class].pop_if(|block| len <= block.len()) {
            Some(block) => Ok(block),
            None => StagingBlock::new(&self.context, len.max(Self::SIZES[size_class])),
        }
    }

    /// Releases a reference to a block. If it was the last one, the block is kept for reuse or
    /// freed.
    pub(super) fn release(&mut self, mut block: Arc<StagingBlock>) {
        if let Some(unshared) = Arc::get_mut(&mut block)
            && let Some(size_class) = Self::SIZES.iter().position(|&it| it == unshared.len())
            && self.idle[size_class].len() < Self::MAX_IDLE
        {
            unshared.reset();
            self.idle[size_class].push(block);
        }
    }

    /// Frees the unused blocks, and returns whether there were any.
    pub(super) fn trim(&mut self) -> bool {
        mem::take(&mut self.idle).iter().any(|it| !it.is_empty())
    }

    /// Returns the index in `SIZES` for a transfer. A small block is chosen only if it has room for
    /// at least four transfers of this length.
    fn size_class(len: usize) -> usize {
        usize::from(len > Self::SIZES[0] / 4)
    }
}
