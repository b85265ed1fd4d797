//! The events and staging that a context's timelines borrow and give back.
//!
//! Each is shared through an `Arc` by all that still need it. Only the last to give it back makes it
//! available again, so an event is never reset while a wait names it.

use std::mem;
use std::sync::Arc;

use super::ffi::{Context, Event, EventKind, EventPool, StagingBlock};
use crate::types::Result;

/// What a context keeps for its timelines. It starts with nothing.
pub(super) struct ResourcePools {
    /// Streams and queues never signal the same events. On an Arc B580, one that a stream has
    /// signalled reads as done at once if a queue is told to signal it later.
    pub(super) stream_events: Events,
    pub(super) queue_events: Events,
    pub(super) timers: Events,
    pub(super) staging: Staging,
}

impl ResourcePools {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self {
            stream_events: Events::new(context, EventKind::Stream),
            queue_events: Events::new(context, EventKind::Queue),
            timers: Events::new(context, EventKind::Timestamp),
            staging: Staging {
                idle: Default::default(),
                context: Arc::clone(context),
            },
        }
    }

    /// Takes back an event of any kind.
    pub(super) fn give_back(&mut self, mut event: Arc<Event>) {
        let events = match event.kind() {
            EventKind::Stream => &mut self.stream_events,
            EventKind::Queue => &mut self.queue_events,
            EventKind::Timestamp => &mut self.timers,
        };
        if Arc::get_mut(&mut event).is_some() {
            events.spent.push(event);
        }
    }

    /// Resets the spent events now, so that they keep no list alive.
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.stream_events.refresh()?;
        self.queue_events.refresh()?;
        self.timers.refresh()
    }
}

/// Events of one kind.
pub(super) struct Events {
    /// Not signalled.
    fresh: Vec<Arc<Event>>,
    /// To be reset when they are next taken.
    spent: Vec<Arc<Event>>,
    pool: Option<EventPool>,
    kind: EventKind,
    context: Arc<Context>,
}

impl Events {
    fn new(context: &Arc<Context>, kind: EventKind) -> Self {
        Self {
            fresh: Vec::new(),
            spent: Vec::new(),
            pool: None,
            kind,
            context: Arc::clone(context),
        }
    }

    /// An event that isn't signalled.
    pub(super) fn take(&mut self) -> Result<Arc<Event>> {
        if let Some(mut event) = self.spent.pop()
            && let Some(unshared) = Arc::get_mut(&mut event)
        {
            unshared.reset()?;
            return Ok(event);
        }
        self.fresh.pop().map_or_else(|| self.create(), Ok)
    }

    fn refresh(&mut self) -> Result<()> {
        for _ in 0..self.spent.len() {
            let event = self.take()?;
            self.fresh.push(event);
        }
        Ok(())
    }

    /// Has `count` events ready.
    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        while self.fresh.len() + self.spent.len() < count {
            let event = self.create()?;
            self.fresh.push(event);
        }
        Ok(())
    }

    fn create(&mut self) -> Result<Arc<Event>> {
        loop {
            if let Some(pool) = &mut self.pool
                && let Some(event) = pool.create()?
            {
                return Ok(Arc::new(event));
            }
            self.pool = Some(EventPool::new(&self.context, self.kind)?);
        }
    }
}

/// Blocks of host memory, through which all bytes pass between the application and the driver.
pub(super) struct Staging {
    idle: [Vec<Arc<StagingBlock>>; 2],
    context: Arc<Context>,
}

impl Staging {
    /// A stream holds a block until it is seen to be done with it, so small transfers get small ones.
    const SIZES: [usize; 2] = [128 << 10, 1 << 20];
    /// Of each size.
    const MAX_IDLE: usize = 24;

    /// Whether [`take`](Self::take) would have to allocate.
    pub(super) fn is_short(&self, len: usize) -> bool {
        self.idle[Self::class(len)].is_empty()
    }

    /// An unused block of at least `len` bytes.
    pub(super) fn take(&mut self, len: usize) -> Result<Arc<StagingBlock>> {
        let class = Self::class(len);
        match self.idle[class].pop_if(|block| len <= block.len()) {
            Some(block) => Ok(block),
            None => StagingBlock::new(&self.context, len.max(Self::SIZES[class])),
        }
    }

    pub(super) fn give_back(&mut self, mut block: Arc<StagingBlock>) {
        if let Some(unshared) = Arc::get_mut(&mut block)
            && let Some(class) = Self::SIZES.iter().position(|&it| it == unshared.len())
            && self.idle[class].len() < Self::MAX_IDLE
        {
            unshared.reset();
            self.idle[class].push(block);
        }
    }

    /// Frees the blocks that nobody uses, and tells whether there were any.
    pub(super) fn trim(&mut self) -> bool {
        mem::take(&mut self.idle).iter().any(|it| !it.is_empty())
    }

    /// Each block has room for at least four transfers like the one that it is taken for.
    fn class(len: usize) -> usize {
        usize::from(len > Self::SIZES[0] / 4)
    }
}
