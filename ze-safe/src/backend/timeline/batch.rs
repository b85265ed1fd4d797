//! The command lists that a stream's batches are recorded into, and their submission.
//!
//! A batch runs as one command of the stream's immediate list, so the driver orders it with the
//! stream's other work, and a wait for the stream flushes its `printf` output. Each batch signals a
//! marker when it ends.

#![allow(
    unsafe_code,
    reason = "a list must not be resubmitted or reset while it runs"
)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::LocalTimeline;
use super::target::{Marker, MarkerKind};
use crate::backend::commands::RecordedCommands;
use crate::backend::ffi::{Context, Event, EventKind, EventPool};
use crate::backend::objects::ObjectTable;
use crate::backend::pools::ResourcePools;
use crate::protocol::{Launch, MAX_BATCH, Step};
use crate::types::{Engine, Result};

/// The most lists that a stream has. If all are running, the device is so far behind that the
/// host's cost doesn't matter, and commands are submitted one by one.
const MAX_LISTS: usize = 4;

/// The lists of one stream.
#[derive(Default)]
pub(super) struct BatchLists {
    /// The lists that have been submitted, oldest first, each with the sequence number of its last
    /// work. A list can be reused once the timeline has reached that.
    submitted: VecDeque<(u64, Box<Batch>)>,
    /// A batch that the driver has refused, and the event for its end. Intel's driver may still run
    /// it with the stream's next submission, so both are kept, and the stream makes no more batches.
    refused: Option<(Box<Batch>, Arc<Event>)>,
}

/// A list that consecutive steps of a stream are recorded into.
pub(crate) struct Batch {
    commands: RecordedCommands,
    /// Events that the list signals at intervals, so that the watchdog can tell a long batch from a
    /// hang. The first `events_used` are in use.
    events: Vec<Event>,
    events_used: usize,
    event_pool: EventPool,
    /// The pieces of long work since the last marker or progress event, and the most there may be.
    long_work: u32,
    long_work_per_event: u32,
    /// The largest number of long commands that any one progress event of this batch covers.
    max_long_work_between_events: u32,
}

impl Batch {
    /// Records a launch.
    #[inline(always)]
    pub(crate) fn record_launch(
        &mut self,
        objects: &ObjectTable,
        launch: &Launch<'_>,
    ) -> Result<()> {
        self.long_work += 1;
        if self.long_work < self.long_work_per_event {
            return objects.launch(&mut self.commands.list, launch, None);
        }
        self.record_with_event(|commands, event| objects.launch(&mut commands.list, launch, event))
    }

    /// Records any other step, which is [long work](crate::report::Activity::may_take_long) if
    /// `is_long`.
    #[inline(never)]
    pub(crate) fn record_other(
        &mut self,
        objects: &ObjectTable,
        step: &Step<'_>,
        is_long: bool,
    ) -> Result<()> {
        self.long_work += u32::from(is_long);
        if self.long_work < self.long_work_per_event {
            return objects.append(&mut self.commands, step);
        }
        self.record_with_event(|commands, event| {
            objects.append(commands, step)?;
            commands.list.barrier(event)
        })
    }

    /// Calls `record` with the next of the batch's events, which the step has to signal.
    #[cold]
    #[inline(never)]
    fn record_with_event(
        &mut self,
        record: impl FnOnce(&mut RecordedCommands, Option<&Event>) -> Result<()>,
    ) -> Result<()> {
        match self.events.get_mut(self.events_used) {
            Some(event) => event.reset()?,
            None => self.events.push(self.event_pool.create_without_flush()?),
        }
        record(&mut self.commands, Some(&self.events[self.events_used]))?;
        self.max_long_work_between_events = self.max_long_work_between_events.max(self.long_work);
        (self.events_used, self.long_work) = (self.events_used + 1, 0);
        Ok(())
    }
}

impl LocalTimeline {
    /// Whether the timeline can use batches. It has to be a stream on a compute engine, whose
    /// driver supports batches and has not refused one of this stream's. Its device has to be a
    /// GPU, because only there does a submission cost enough for a batch to save time.
    pub(crate) fn takes_batches(&mut self, context: &Context) -> bool {
        context.capabilities().batches
            && self.device.properties.kind.is_gpu()
            && self.target.list().is_some_and(|it| !it.copies_only())
            && self.batches.refused.is_none()
    }

    /// Returns an empty batch and the event for its end, or `None` if all the lists are running.
    /// The timeline must [take batches](Self::takes_batches).
    pub(crate) fn start_batch(
        &mut self,
        context: &Arc<Context>,
        long_work_per_marker: u32,
        pools: &mut ResourcePools,
    ) -> Result<Option<(Box<Batch>, Arc<Event>)>> {
        self.poll_and_adapt_spacing(pools)?;
        let lists = &mut self.batches.submitted;
        let mut batch = match lists.pop_front_if(|(last, _)| *last <= self.reached) {
            // SAFETY: the timeline has reached the marker that follows the list.
            Some((_, mut batch)) => unsafe { batch.commands.reset() }.map(|()| batch)?,
            None if lists.len() == MAX_LISTS => return Ok(None),
            None => Box::new(Batch {
                // SAFETY: the batch owns its events, and the timeline keeps it until it has finished.
                // The context defers the destruction of memory and kernels until then.
                commands: unsafe {
                    RecordedCommands::new(context, &self.device, Engine::Compute, false)
                }?,
                events: Vec::with_capacity(MAX_BATCH / long_work_per_marker as usize + 1),
                events_used: 0,
                event_pool: EventPool::new(context, EventKind::RecordedList),
                long_work: 0,
                long_work_per_event: 0,
                max_long_work_between_events: 0,
            }),
        };
        (batch.events_used, batch.max_long_work_between_events) = (0, 0);
        batch.long_work = self.long_work;
        batch.long_work_per_event = self.spacing(long_work_per_marker);
        Ok(Some((batch, pools.stream_events.take()?)))
    }

    /// Submits a batch from this timeline's [`start_batch`](Self::start_batch), which holds the work
    /// with these sequence numbers. There must be at least one.
    pub(crate) fn submit_batch(
        &mut self,
        mut batch: Box<Batch>,
        event: Arc<Event>,
        seqs: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let submitted_at = self.now_if_monitored();
        seqs.for_each(|seq| self.count_as_submitted(seq, submitted_at));
        let last = self.submitted;
        let (stream, list) = (self.stream_list()?, &mut batch.commands.list);
        // SAFETY: the list has just been recorded for this stream's device and engine, and closed.
        // It is kept in `batches`, and reset only once the event has been signalled.
        let submitted = list
            .close()
            .and_then(|()| unsafe { stream.run_list(list, &event) });
        if submitted.is_err() {
            self.batches.refused = Some((batch, event));
            return submitted;
        }
        self.long_work = batch.max_long_work_between_events.max(batch.long_work);
        self.push_marker(Marker::with_event(last, MarkerKind::Full, event));
        self.batches.submitted.push_back((last, batch));
        Ok(())
    }

    /// How many progress events the oldest unfinished batch has signalled.
    pub(crate) fn progress_in_batch(&self) -> Result<usize> {
        let mut lists = self.batches.submitted.iter();
        let Some((_, batch)) = lists.find(|(last, _)| *last > self.reached) else {
            return Ok(0);
        };
        let mut events = batch.events[..batch.events_used].iter();
        events.try_fold(0, |count, it| Ok(count + usize::from(it.is_signalled()?)))
    }
}
