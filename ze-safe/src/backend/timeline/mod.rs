//! Tracks the progress of a stream or queue.
//!
//! Ordinary work signals no event. The host learns of progress either by asking the driver whether
//! a whole stream has finished, or from a [`Marker`]. Markers are placed only where the host or
//! another timeline may need to wait, and at intervals in a long sequence of work.
//!
//! A timeline's sequence numbers have gaps, because other timelines share the counter, and some
//! work fails before it is submitted. A number in a gap is reached when the work before it is.
//!
//! | module | job |
//! |---|---|
//! | `set` | all the timelines of a context, and the waits between them |
//! | `order` | the events through which one timeline waits for another |
//! | `batch` | the lists that a stream's batches are recorded into |
//! | `chunks` | the copies of a large transfer |
//! | `long_work` | counts the long work between two markers, and lets a launch signal a marker |
//! | `appender` | appends the commands of one piece of work to a stream |
//! | `target` | the differences between a stream and a queue |
//! | `waits` | the host's waits and downloads that have no reply yet |

mod appender;
mod batch;
mod chunks;
mod long_work;
mod order;
mod set;
mod target;
mod waits;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use appender::StreamAppender;
pub(super) use batch::Batch;
use batch::BatchLists;
use chunks::TransferPosition;
pub(super) use set::TimelineSet;
use target::SubmitTarget;
pub(super) use target::{Marker, MarkerKind, MarkerSignal};
pub(super) use waits::{PendingWait, ReplyPayload, WaitQueue};

use super::failures::FailureHistory;
use super::ffi::{CommandList, Context, Device, Event, StagingBlock};
use super::pools::ResourcePools;
use crate::protocol::request;
use crate::types::{DeviceId, Id, Point, Result};

/// A marker is due after this many pieces of work. A marker also flushes the caches if about this
/// many pieces have been submitted since the last flush. Only such a marker advances `reached`, and
/// the work's events and staging blocks can't be reused before that.
const MARK_EVERY: u32 = 256;

/// A stream or queue.
pub(super) struct LocalTimeline {
    /// The markers that the device is not yet known to have passed, oldest first.
    markers: VecDeque<Marker>,
    target: SubmitTarget,
    batches: BatchLists,
    /// The staging blocks in use, each with the sequence number of the last work that uses it. Only
    /// the last block is used for new transfers.
    staging_blocks_in_use: VecDeque<(u64, Arc<StagingBlock>)>,
    /// The events that unfinished work refers to, other than those of this timeline's markers. Each
    /// entry has the work's sequence number and the event.
    events_in_use: VecDeque<(u64, Arc<Event>)>,
    /// The sequence number of the last work that was passed to the driver.
    submitted: u64,
    /// All the work up to this sequence number is known to have finished, and its writes are visible.
    reached: u64,
    /// All the work up to this sequence number is known to have run. It is ahead of `reached` once the
    /// device has passed a [progress marker](MarkerKind::Progress).
    executed: u64,
    /// The number of pieces of work that only progress markers have followed. Their writes may
    /// still be in the device's caches.
    unflushed_work: u32,
    /// The number of pieces of work since the last marker, or since the timeline was last seen
    /// idle.
    work_since_marker: u32,
    /// Once `work_since_marker` reaches this number, the next launch signals a marker's event.
    /// `MarkerAtNextLaunch` sets it to zero, and each marker restores it.
    launch_signals_marker_after: u32,
    /// How many of the pieces of work since the last marker are [long work](crate::report::Activity::may_take_long).
    long_work: u32,
    /// How many times the limit on long work between two markers has been doubled (see
    /// [`long_work`]). It rises while the device keeps up with the host, and otherwise returns to
    /// zero.
    spacing_doublings: u32,
    /// When the first work since the last marker was submitted. This is `None` unless the device
    /// needs the monitor thread.
    unmarked_since: Option<Instant>,
    /// Whether `list_for_copy` in [`appender`] has appended its one-time barrier.
    has_barrier_against_cpu_copies: bool,
    /// The sequence number and end position of the last chunk of a transfer. See [`chunks`].
    last_chunk: Option<(u64, TransferPosition)>,
    pub(super) id: Id,
    pub(super) device: Arc<Device>,
    pub(super) device_id: DeviceId,
    pub(super) failures: FailureHistory,
    pub(super) waits: WaitQueue,
}

impl LocalTimeline {
    pub(super) fn new(
        request: &request::CreateTimeline,
        context: &Arc<Context>,
        device: &Arc<Device>,
    ) -> Result<Self> {
        Ok(Self {
            markers: VecDeque::new(),
            target: SubmitTarget::new(context, device, request.engine, request.kind)?,
            batches: BatchLists::default(),
            staging_blocks_in_use: VecDeque::new(),
            events_in_use: VecDeque::new(),
            submitted: 0,
            reached: 0,
            executed: 0,
            unflushed_work: 0,
            work_since_marker: 0,
            launch_signals_marker_after: MARK_EVERY - 1,
            long_work: 0,
            spacing_doublings: 0,
            unmarked_since: None,
            has_barrier_against_cpu_copies: false,
            last_chunk: None,
            id: request.id,
            device: Arc::clone(device),
            device_id: request.device,
            failures: FailureHistory::default(),
            waits: WaitQueue::default(),
        })
    }

    fn point(&self, seq: u64) -> Point {
        let timeline = self.id;
        Point { timeline, seq }
    }

    /// Whether an error's description names this timeline. The CPU device ends its descriptions
    /// with the handle of the list or queue that failed.
    pub(super) fn is_named_in(&self, description: &str) -> bool {
        let handle = format!("{:#x}", self.target.address());
        description.split_whitespace().next_back() == Some(&handle)
    }

    pub(super) fn reached(&self) -> u64 {
        self.reached
    }

    /// Returns `executed` for `Progress`, and `reached` for the other kinds.
    #[inline(always)]
    pub(super) fn position(&self, kind: MarkerKind) -> u64 {
        match kind {
            MarkerKind::Progress => self.executed,
            MarkerKind::HostOnly | MarkerKind::Full => self.reached,
        }
    }

    /// Lowers `seq` to the number of the last submitted work, since there is nothing later to wait
    /// for.
    #[inline]
    pub(super) fn clamp_to_submitted(&self, seq: u64) -> u64 {
        seq.min(self.submitted)
    }

    /// Whether all the timeline's work and markers are known to have finished.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.work_since_marker == 0 && self.markers.is_empty() && self.reached == self.executed
    }

    /// The number of pieces of work that are not known to have run. This visits every marker.
    pub(super) fn in_flight(&self) -> usize {
        let marked = self.markers.iter().map(|it| it.work as usize);
        marked.sum::<usize>() + self.work_since_marker as usize
    }

    /// The next point at which the host can see progress: the next marker, or else the last
    /// submitted work.
    pub(super) fn next_point_to_wait_for(&self) -> Point {
        let next = self.markers.iter().find(|it| it.seq > self.executed);
        self.point(next.map_or(self.submitted, |it| it.seq))
    }

    /// Whether `seq` has been reached. This queries the driver if necessary, but doesn't wait for
    /// unfinished work. It may place a marker.
    #[inline]
    pub(super) fn has_reached(&mut self, seq: u64, pools: &mut ResourcePools) -> Result<bool> {
        let seq = self.clamp_to_submitted(seq);
        if self.reached < seq {
            if self.waitable_list().is_none() {
                self.ensure_waitable_marker_after(seq, pools)?;
            }
            self.poll(pools)?;
        } else {
            self.synchronize_if_idle()?;
        }
        Ok(self.reached >= seq)
    }

    /// Queries the driver for progress, and releases the resources of the work that has finished.
    #[inline(always)]
    pub(super) fn poll(&mut self, pools: &mut ResourcePools) -> Result<()> {
        if self.is_idle() {
            return self.synchronize_if_idle();
        }
        if let Some(list) = self.waitable_list()
            && list.wait(Duration::ZERO)?
        {
            self.check_not_cancelled()?;
            if !self.markers.is_empty() {
                self.recycle_markers(pools);
            }
            (self.work_since_marker, self.unflushed_work, self.long_work) = (0, 0, 0);
            self.advance(self.submitted, pools);
            return Ok(());
        }
        self.poll_markers(pools)?;
        self.check_not_cancelled()?;
        self.synchronize_if_idle()
    }

    #[cold]
    fn recycle_markers(&mut self, pools: &mut ResourcePools) {
        while let Some(marker) = self.markers.pop_front() {
            self.target.recycle(marker, pools);
        }
    }

    /// Returns the time since the submission of the oldest work that is not known to have run.
    /// This is zero unless the device needs the monitor thread.
    #[inline]
    pub(super) fn unfinished_for(&self) -> Duration {
        let submitted_at = match self.markers.front() {
            Some(marker) => marker.submitted_at,
            None => self.unmarked_since.filter(|_| self.work_since_marker > 0),
        };
        submitted_at.map_or(Duration::ZERO, |it| it.elapsed())
    }

    /// Fails if the kernel-mode driver may have cancelled some of the work because of its time
    /// limit. Cancelled work looks finished, so this check must be made after work is seen to
    /// finish and before it is counted as done.
    #[inline]
    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        self.device.check_not_cancelled(self.unfinished_for())
    }

    /// Returns the current time if the device needs the monitor thread.
    #[inline]
    fn now_if_monitored(&self) -> Option<Instant> {
        self.device.needs_monitor().then(Instant::now)
    }

    /// If this is an idle stream, lets the driver flush its `printf` output and free its commands'
    /// resources.
    #[inline(always)]
    fn synchronize_if_idle(&mut self) -> Result<()> {
        let idle = self.is_idle();
        let list = self.target.list().filter(|_| idle);
        list.map_or(Ok(()), CommandList::synchronize_finished)
    }

    /// Places a marker if necessary, so that the host can wait for `seq` without waiting for later
    /// work.
    pub(super) fn ensure_waitable_marker_after(
        &mut self,
        seq: u64,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        self.ensure_marker_after(MarkerKind::HostOnly, seq, pools)
    }

    /// Makes sure that a marker of at least this kind lies at or after `seq`.
    pub(super) fn ensure_marker_after(
        &mut self,
        kind: MarkerKind,
        seq: u64,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        let last = self.markers.iter().rfind(|it| it.kind >= kind);
        if last.map_or(self.position(kind), |it| it.seq) < self.clamp_to_submitted(seq) {
            self.ensure_marker_at_end(kind, pools)?;
        }
        Ok(())
    }

    /// Makes sure that the host can wait for the work so far, without waiting for later work.
    pub(super) fn ensure_waitable_marker_at_end(
        &mut self,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        self.ensure_marker_at_end(MarkerKind::HostOnly, pools)
    }

    /// Places a marker of this kind or a stronger one after all the submitted work, unless one is
    /// already there or that work is known to have finished.
    pub(super) fn ensure_marker_at_end(
        &mut self,
        kind: MarkerKind,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        // Poll every time. Otherwise a timeline that the host never waits for would keep
        // accumulating events and never return them to the pool.
        self.poll_markers(pools)?;
        let is_marked = match self.markers.back() {
            // A replay's marker has only a fence, which another timeline can't wait for.
            Some(last) => last.kind >= kind && last.event.is_some(),
            // The device has passed every marker. That is enough, unless the caller needs a cache
            // flush and the last marker made none.
            None => self.position(kind) == self.executed,
        };
        if self.work_since_marker > 0 || !is_marked {
            if self.work_since_marker == 0 {
                self.unmarked_since = self.now_if_monitored();
            }
            // This marker follows all earlier commands, so other timelines can wait for it too, even
            // if the caller needs it only for the host.
            let kind = match kind {
                MarkerKind::Progress => self.upgrade_if_flush_is_due(kind),
                MarkerKind::HostOnly | MarkerKind::Full => MarkerKind::Full,
            };
            let marker = self.target.signal(self.submitted, kind, pools)?;
            self.push_marker(marker);
        }
        Ok(())
    }

    /// Returns `Full` in place of `Progress` if the caches are due to be flushed. See
    /// [`MARK_EVERY`].
    fn upgrade_if_flush_is_due(&self, kind: MarkerKind) -> MarkerKind {
        let is_due = self.unflushed_work + self.work_since_marker >= MARK_EVERY - 1;
        match kind {
            MarkerKind::Progress if is_due => MarkerKind::Full,
            _ => kind,
        }
    }

    /// Whether enough work has been submitted since the last marker that another one is due.
    #[inline]
    pub(super) fn is_marker_due(&self, long_work_per_marker: u32) -> bool {
        self.work_since_marker >= MARK_EVERY || self.long_work >= self.spacing(long_work_per_marker)
    }

    /// Returns the event or fence of the oldest pending marker, which the host can block on.
    pub(super) fn next_signal(&self) -> Option<MarkerSignal> {
        self.markers.front().and_then(Marker::signal)
    }

    /// Runs a recorded list on a queue.
    ///
    /// # Safety
    /// The list is closed, is for the queue's engine, and isn't running.
    #[allow(unsafe_code, reason = "a list must not be resubmitted while it runs")]
    #[inline(always)]
    pub(super) unsafe fn replay(
        &mut self,
        seq: u64,
        list: &CommandList,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        // Polling may free a fence, which saves creating one.
        if self.target.needs_new_fence() {
            self.poll_markers(pools)?;
        }
        let submitted_at = self.now_if_monitored();
        // SAFETY: this function has the same requirements.
        let marker = unsafe { self.target.replay(seq, list) }?;
        self.count_as_submitted(seq, submitted_at);
        self.push_marker(marker);
        Ok(())
    }

    /// Records that the work numbered `seq` is being passed to the driver. `submitted_at` is a time
    /// no later than its submission.
    #[inline]
    fn count_as_submitted(&mut self, seq: u64, submitted_at: Option<Instant>) {
        if self.work_since_marker == 0 {
            self.unmarked_since = submitted_at;
            // The numbers between this timeline's previous work and `seq` have no work here, so
            // they are reached when that previous work is. Extend the marker that follows it, or
            // the progress that is already known, to cover them.
            let before = seq.saturating_sub(1);
            match self.markers.back_mut() {
                Some(marker) => marker.seq = before,
                None if self.reached == self.executed => {
                    (self.reached, self.executed) = (before, before)
                }
                None => self.executed = before,
            }
        }
        self.work_since_marker = self.work_since_marker.saturating_add(1);
        self.submitted = seq;
    }

    #[inline(always)]
    fn push_marker(&mut self, mut marker: Marker) {
        marker.submitted_at = self.unmarked_since;
        marker.long_work = std::mem::take(&mut self.long_work);
        marker.work = std::mem::take(&mut self.work_since_marker);
        self.unflushed_work = match marker.kind {
            MarkerKind::Progress => self.unflushed_work + marker.work,
            MarkerKind::HostOnly | MarkerKind::Full => 0,
        };
        self.launch_signals_marker_after = MARK_EVERY - 1;
        self.markers.push_back(marker);
    }

    /// Returns the stream's command list, if the driver supports waiting for a whole list.
    #[inline]
    fn waitable_list(&mut self) -> Option<&mut CommandList> {
        self.target.list().filter(|list| list.can_wait())
    }

    /// Removes the markers that the device has passed, and advances `executed` and `reached`. Unlike
    /// [`poll`](Self::poll), this never makes Intel's driver submit a cache flush.
    pub(super) fn poll_markers(&mut self, pools: &mut ResourcePools) -> Result<()> {
        while let Some(marker) = self.markers.front()
            && marker.is_passed()?
        {
            self.check_not_cancelled()?;
            let marker = self.markers.pop_front().expect("there is a first marker");
            match marker.kind {
                MarkerKind::Progress => self.executed = marker.seq,
                MarkerKind::HostOnly | MarkerKind::Full => self.advance(marker.seq, pools),
            }
            self.target.recycle(marker, pools);
        }
        Ok(())
    }

    /// Records that `seq` has been reached, and releases the staging blocks and events that only
    /// the work up to it used.
    #[inline(always)]
    fn advance(&mut self, seq: u64, pools: &mut ResourcePools) {
        (self.reached, self.executed) = (seq, seq);
        if !(self.staging_blocks_in_use.is_empty() && self.events_in_use.is_empty()) {
            self.release_up_to(seq, pools);
        }
    }

    #[cold]
    fn release_up_to(&mut self, seq: u64, pools: &mut ResourcePools) {
        while let Some((_, block)) = self
            .staging_blocks_in_use
            .pop_front_if(|(last, _)| *last <= seq)
        {
            pools.staging.release(block);
        }
        while let Some((_, event)) = self.events_in_use.pop_front_if(|it| it.0 <= seq) {
            pools.release(event);
        }
    }
}
