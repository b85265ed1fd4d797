//! A stream or queue, and how far it has come.
//!
//! Work signals nothing by itself. The host learns of progress by asking whether a whole stream has
//! finished, or from a [`Marker`], which is placed only where somebody may need one.
//!
//! Only work that reaches the driver moves `submitted`. Numbers that were skipped, or that failed
//! work had, count as reached together with the work before them.

mod order;
mod set;
mod sink;
mod target;
mod waits;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use set::Timelines;
pub(super) use sink::TimelineSink;
use target::SubmitTarget;
pub(super) use target::{Marker, Signal};
pub(super) use waits::{Payload, Wait, Waits};

use super::failures::History;
use super::ffi::{CommandList, Context, Device, Event, StagingBlock};
use super::pools::ResourcePools;
use crate::protocol::request;
use crate::types::{Id, Point, Result};

/// A marker follows this much work, so that a long backlog shows progress.
const MARK_EVERY: u32 = 256;

/// A stream or queue.
pub(super) struct Timeline {
    /// The markers that are not known to have been passed, in order.
    markers: VecDeque<Marker>,
    target: SubmitTarget,
    /// Blocks of staging, each with the last work that uses it. The last may have room.
    staged: VecDeque<(u64, Arc<StagingBlock>)>,
    /// The events that unfinished work names, other than those of markers. Each comes with the number
    /// of that work, and if the work waits for it, with the point at which it is signalled.
    events_in_use: VecDeque<(u64, Arc<Event>, Option<Point>)>,
    /// The last work that reached the driver.
    submitted: u64,
    /// All work up to here is known to have finished.
    reached: u64,
    /// Pieces of work since the last marker, or since all was known to have finished.
    unmarked: u32,
    /// When the first of those was submitted, if the device has to be monitored.
    unmarked_since: Option<Instant>,
    /// Whether the driver has been stopped from copying with the CPU.
    copies_on_device: bool,
    pub(super) id: Id,
    pub(super) device: Arc<Device>,
    pub(super) failures: History,
    pub(super) waits: Waits,
}

impl Timeline {
    pub(super) fn new(
        request: &request::CreateTimeline,
        context: &Arc<Context>,
        device: &Arc<Device>,
    ) -> Result<Self> {
        Ok(Self {
            markers: VecDeque::new(),
            target: SubmitTarget::new(
                context,
                device,
                device.group(request.engine)?,
                request.kind,
            )?,
            staged: VecDeque::new(),
            events_in_use: VecDeque::new(),
            submitted: 0,
            reached: 0,
            unmarked: 0,
            unmarked_since: None,
            copies_on_device: false,
            id: request.id,
            device: Arc::clone(device),
            failures: History::default(),
            waits: Waits::default(),
        })
    }

    fn point(&self, seq: u64) -> Point {
        let timeline = self.id;
        Point { timeline, seq }
    }

    pub(super) fn reached(&self) -> u64 {
        self.reached
    }

    /// The last work that a wait for `seq` has to see finish.
    #[inline]
    pub(super) fn clamp(&self, seq: u64) -> u64 {
        seq.min(self.submitted)
    }

    /// Whether the device is known to have finished with the timeline.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.unmarked == 0 && self.markers.is_empty()
    }

    /// Whether `seq` is reached. This asks the driver if need be, but never waits.
    #[inline]
    pub(super) fn has_reached(&mut self, seq: u64, pools: &mut ResourcePools) -> Result<bool> {
        let seq = self.clamp(seq);
        if self.reached < seq {
            if self.waitable_list().is_none() {
                self.cover(seq, pools)?;
            }
            self.poll(pools)?;
        } else {
            self.acknowledge_if_idle()?;
        }
        Ok(self.reached >= seq)
    }

    /// Finds out how far the device has come.
    #[inline]
    pub(super) fn poll(&mut self, pools: &mut ResourcePools) -> Result<()> {
        if self.is_idle() {
            return self.acknowledge_if_idle();
        }
        if let Some(list) = self.waitable_list()
            && list.wait(Duration::ZERO)?
        {
            self.check_not_cancelled()?;
            while let Some(marker) = self.markers.pop_front() {
                self.target.recycle(marker, pools);
            }
            self.unmarked = 0;
            self.advance(self.submitted, pools);
            return Ok(());
        }
        self.poll_markers(pools)?;
        self.check_not_cancelled()?;
        self.acknowledge_if_idle()
    }

    /// How long ago the oldest work was submitted that is not known to have finished. This is zero
    /// unless the device has to be monitored.
    #[inline]
    pub(super) fn unfinished_for(&self) -> Duration {
        let since = match self.markers.front() {
            Some(marker) => marker.since,
            None => self.unmarked_since.filter(|_| self.unmarked > 0),
        };
        since.map_or(Duration::ZERO, |it| it.elapsed())
    }

    /// Fails if the kernel may have cancelled some of the work. This has to pass after work is seen
    /// to finish, and before that work counts as done.
    #[inline]
    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        self.device.check_not_cancelled(self.unfinished_for())
    }

    /// The present time, if the device has to be monitored.
    #[inline]
    fn submission_time(&self) -> Option<Instant> {
        self.device.needs_monitor().then(Instant::now)
    }

    #[inline]
    fn acknowledge_if_idle(&mut self) -> Result<()> {
        let idle = self.is_idle();
        let list = self.target.list().filter(|_| idle);
        list.map_or(Ok(()), CommandList::acknowledge)
    }

    /// Makes sure that a marker lies at or after `seq`.
    pub(super) fn cover(&mut self, seq: u64, pools: &mut ResourcePools) -> Result<()> {
        if self.markers.back().map_or(self.reached, |it| it.seq) < self.clamp(seq) {
            self.mark(pools)?;
        }
        Ok(())
    }

    /// Has an event signalled at the timeline's present end, unless one is, or all has finished.
    pub(super) fn mark(&mut self, pools: &mut ResourcePools) -> Result<()> {
        // Always, or a timeline that nobody waits for would gather the events that others free.
        self.poll_markers(pools)?;
        if self.unmarked > 0 || self.markers.back().is_some_and(|it| it.event.is_none()) {
            if self.unmarked == 0 {
                self.unmarked_since = self.submission_time();
            }
            let marker = self.target.signal(self.submitted, pools)?;
            self.push(marker);
        }
        Ok(())
    }

    /// Whether so much work has gone unmarked that it is time for a marker.
    #[inline]
    pub(super) fn wants_marker(&self) -> bool {
        self.unmarked >= MARK_EVERY
    }

    /// What the host can block on to see the next bit of progress.
    pub(super) fn next_signal(&self) -> Option<Signal> {
        self.markers.front().and_then(Marker::signal)
    }

    /// Runs a recorded list on a queue.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running.
    #[allow(unsafe_code, reason = "a list must not be resubmitted while it runs")]
    pub(super) unsafe fn replay(
        &mut self,
        seq: u64,
        list: &CommandList,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        if self.target.is_short() {
            self.poll_markers(pools)?;
        }
        let since = self.submission_time();
        // SAFETY: the caller's promise.
        let marker = unsafe { self.target.replay(seq, list) }?;
        self.begin(seq, since);
        self.push(marker);
        Ok(())
    }

    /// Notes that work numbered `seq` goes to the driver, no earlier than `since`.
    #[inline]
    fn begin(&mut self, seq: u64, since: Option<Instant>) {
        if self.unmarked == 0 {
            self.unmarked_since = since;
            let before = seq.saturating_sub(1);
            match self.markers.back_mut() {
                Some(marker) => marker.seq = before,
                None => self.reached = before,
            }
        }
        self.unmarked = self.unmarked.saturating_add(1);
        self.submitted = seq;
    }

    fn push(&mut self, mut marker: Marker) {
        marker.since = self.unmarked_since;
        self.markers.push_back(marker);
        self.unmarked = 0;
    }

    /// The list, if asking it about all its work is possible.
    #[inline]
    fn waitable_list(&mut self) -> Option<&mut CommandList> {
        self.target.list().filter(|list| list.can_wait())
    }

    fn poll_markers(&mut self, pools: &mut ResourcePools) -> Result<()> {
        while let Some(marker) = self.markers.front()
            && marker.is_passed()?
            && self.check_not_cancelled().map(|()| true)?
            && let Some(marker) = self.markers.pop_front()
        {
            self.advance(marker.seq, pools);
            self.target.recycle(marker, pools);
        }
        Ok(())
    }

    /// Gives back what only the work up to `seq` needed.
    #[inline]
    fn advance(&mut self, seq: u64, pools: &mut ResourcePools) {
        self.reached = seq;
        while let Some((_, block)) = self.staged.pop_front_if(|(last, _)| *last <= seq) {
            pools.staging.give_back(block);
        }
        while let Some((_, event, _)) = self.events_in_use.pop_front_if(|it| it.0 <= seq) {
            pools.give_back(event);
        }
    }
}
