//! Submits work to a timeline, following the rules on failure that are documented on [`Work`].

use std::sync::Arc;

use super::{LocalContext, LocalContextState};
use crate::backend::commands::CommandAppender;
use crate::backend::objects::{LocalObject, ObjectTable};
use crate::backend::timeline::{MarkerKind, ReplyPayload, StreamAppender};
use crate::protocol::request::Download;
use crate::protocol::{Access, Argument, Memory, MigrationGuard, Op, Step, Work, lock_migration};
use crate::report::Activity;
use crate::types::{Error, Id, Point, Result, Span};

impl LocalContext {
    /// The fast path of [`submit`](Self::submit) for a replay.
    ///
    /// # Safety
    /// The list is for the queue's engine.
    #[inline(always)]
    pub(crate) unsafe fn replay(self: &Arc<Self>, at: Point, list: Id) -> Result<()> {
        let (state, internal) = (&mut *self.lock()?, false);
        let work = || Work {
            at,
            internal,
            op: Op::Replay(list),
        };
        if !state.allows_fast_path() || state.timelines.find(at.timeline)?.failures.has_failure() {
            // SAFETY: this function has the same requirements.
            return unsafe { self.submit_locked(state, &work()) };
        }
        // SAFETY: as above.
        if let Err(error) = unsafe { state.replay(at, list) } {
            let error = state.annotate_and_detect_device_loss(error, work().activity());
            return state.finish_submission(&work(), Err(error));
        }
        Ok(())
    }

    /// Locks the context, and submits one piece of work.
    ///
    /// # Safety
    /// As for [`submit_locked`](Self::submit_locked).
    pub(crate) unsafe fn submit(self: &Arc<Self>, work: &Work<'_>) -> Result<()> {
        // SAFETY: this function has the same requirements.
        unsafe { self.submit_locked(&mut *self.lock()?, work) }
    }

    /// Submits one piece of work, and records its error if it fails.
    ///
    /// # Safety
    /// If the work is a replay, its list is for the queue's engine.
    #[inline(never)]
    pub(crate) unsafe fn submit_locked(
        self: &Arc<Self>,
        state: &mut LocalContextState,
        work: &Work<'_>,
    ) -> Result<()> {
        // This comes before the check for earlier failures, because a wait for another timeline
        // (`Op::Await`) and a marker (`Op::Mark`) must take effect even on a failed timeline.
        let ordered = state
            .apply_ordering(work)
            .map_err(|it| state.annotate_and_detect_device_loss(it, work.activity()));
        let outcome = state
            .check_earlier_failures(work)
            .and(ordered)
            .and_then(|()| {
                self.start_monitor_thread_if_needed(state)?;
                let _migration = state.lock_migration_for(&work.op);
                // SAFETY: `perform` and `perform_profiled` have the same requirements as this function.
                let performed = unsafe {
                    match state.profile.is_on {
                        false => state.perform(work),
                        true => state.perform_profiled(work),
                    }
                };
                performed.map_err(|it| state.annotate_and_detect_device_loss(it, work.activity()))
            });
        state.finish_submission(work, outcome)
    }
}

impl LocalContextState {
    /// Carries out an `Await`, `Mark` or `ClearError`. It also retries the waits between timelines
    /// that the driver has refused.
    #[inline(always)]
    fn apply_ordering(&mut self, work: &Work<'_>) -> Result<()> {
        let (timelines, Point { timeline: id, seq }) = (&mut self.timelines, work.at);
        match work.op {
            Op::Await { point, .. } => timelines.queue_wait(work.at, point),
            Op::ClearError => return timelines.find(id).map(|it| it.failures.clear(seq)),
            _ => {}
        }
        timelines.flush_waits(id, &mut self.pools)?;
        match work.op {
            Op::Mark => timelines
                .find(id)?
                .ensure_waitable_marker_at_end(&mut self.pools),
            _ => Ok(()),
        }
    }

    /// Returns the earlier failure, if any, that prevents the work from running: one on its
    /// timeline, on the point that it waits for, or on memory that it reads.
    #[inline(always)]
    fn check_earlier_failures(&mut self, work: &Work<'_>) -> Result<()> {
        if !work.internal {
            self.timelines.find(work.at.timeline)?.failures.check()?;
        }
        if let Op::Await {
            point,
            inherit_failure,
        } = work.op
            && inherit_failure
        {
            let source = self.timelines.find(point.timeline)?;
            source.failures.check_at(point.seq)?;
        }
        let mut first = Ok(());
        if !self.poisoned.is_empty() {
            for_each_access(&work.op, &self.objects, |access| {
                if first.is_ok() {
                    first = self.poisoned.check_access(access);
                }
            });
        }
        first
    }

    /// Takes the migration lock (see [`lock_migration`]) if the operation can make the driver
    /// migrate shared memory.
    #[inline(always)]
    fn lock_migration_for(&self, op: &Op<'_>) -> Option<MigrationGuard> {
        self.may_migrate(op).then(lock_migration)
    }

    #[inline(always)]
    pub(super) fn may_migrate(&self, op: &Op<'_>) -> bool {
        let mut migrates = false;
        if self.migrates_memory {
            for_each_access(op, &self.objects, |it| migrates |= self.migrates(it.span));
        }
        migrates
    }

    /// Whether a span lies in shared memory that the driver may migrate.
    fn migrates(&self, span: Span) -> bool {
        let memory = self.objects.memory(span.allocation);
        self.migrates_memory && memory.is_ok_and(|it| it.kind == Memory::Shared)
    }

    /// Passes the work's commands to the driver.
    ///
    /// # Safety
    /// As for [`LocalContext::submit_locked`].
    #[inline(always)]
    pub(super) unsafe fn perform(&mut self, work: &Work<'_>) -> Result<()> {
        let mut appender = StreamAppender {
            timeline: self.timelines.find(work.at.timeline)?,
            pools: &mut self.pools,
            seq: work.at.seq,
        };
        let range = |span: &Span| self.objects.range(*span);
        let performed = match &work.op {
            // A launch may signal the next marker itself, unless that could lose `printf` output
            // (see `may_print`).
            Op::Step(Step::Launch(launch))
                if !self.may_print
                    && appender
                        .timeline
                        .is_marker_due_at_next_launch(self.long_work_per_marker) =>
            {
                return appender.append_with_marker(MarkerKind::Progress, |list, event| {
                    self.objects.launch(list, launch, Some(event))
                });
            }
            Op::Step(step) => self.objects.append(&mut appender, step),
            Op::Timed {
                launch,
                extras,
                timer,
            } => {
                let event = appender.pools.timers.take()?;
                let extras = extras.as_deref().copied().unwrap_or_default();
                let list = appender.list_for_next_command()?;
                if let Err(error) =
                    self.objects
                        .launch_with_extras(list, launch, &extras, Some(&event))
                {
                    // An indirect launch may be submitted inside a command list of its own (see
                    // `ffi/list/wrapped.rs`). The driver may still run that list after it has
                    // returned an error, and then signal the event.
                    appender.keep_event(event);
                    return Err(error);
                }
                let clock = appender.timeline.device.clock;
                self.objects
                    .insert(*timer, LocalObject::Timer(Box::new(Ok((event, clock)))));
                Ok(())
            }
            Op::Upload { to, bytes } => {
                appender.upload(range(to)?, |staging| copy_exactly(bytes, staging))
            }
            Op::UploadFromSlot {
                from,
                to,
                signals_event,
            } => return appender.upload_from_slot(range(from)?, range(to)?, *signals_event),
            Op::StorePointers { to, targets } => {
                // A target may lie beyond the current end of a growable allocation, where `range`
                // would clamp its offset. So add the offset afterwards.
                let address =
                    |it: &Span| Ok(range(&Span { offset: 0, ..*it })?.address() + it.offset);
                let addresses = targets.iter().map(address).collect::<Result<Vec<u64>>>()?;
                let bytes = bytemuck::cast_slice(&addresses);
                appender.upload(range(to)?, |staging| copy_exactly(bytes, staging))
            }
            // SAFETY: this function has the same requirements.
            Op::Replay(list) => return unsafe { self.replay(work.at, *list) },
            Op::Raw {
                function,
                output,
                buffers,
                data,
            } => {
                let buffers = buffers.iter().map(|argument| match argument.unpack() {
                    Argument::Buffer(access) => range(&access.span).map(Some),
                    _ => Ok(None),
                });
                let buffers = buffers.collect::<Result<Vec<_>>>()?;
                let bytes = appender
                    .list_for_next_command()?
                    .run_raw(*function, &buffers, data)?;
                if let Some(id) = *output {
                    let object = LocalObject::RawOutput(Box::new(bytes.into()));
                    self.objects.insert(id, object);
                }
                Ok(())
            }
            Op::Mark | Op::Await { .. } | Op::ClearError => Ok(()),
        };
        let is_long = performed.is_ok() && work.activity().may_take_long();
        appender.timeline.count_long_work(is_long.into());
        performed
    }

    /// # Safety
    /// The list is for the queue's engine.
    #[inline(always)]
    unsafe fn replay(&mut self, at: Point, list: Id) -> Result<()> {
        let (objects, timelines) = (&self.objects, &mut self.timelines);
        // SAFETY: this function has the same requirements.
        unsafe { (objects.list(list)?).replay(at, objects, timelines, &mut self.pools) }
    }

    /// Records a failure on the work's timeline, memory and timer. After a success, this clears the
    /// errors on the bytes that the work has overwritten.
    #[cold]
    pub(super) fn record_outcome(&mut self, work: &Work<'_>, outcome: &Result<()>) {
        for_each_access(&work.op, &self.objects, |it| {
            self.poisoned.record(it, outcome)
        });
        let Err(error) = outcome else { return };
        if let Op::Timed { timer, .. } = work.op {
            self.objects
                .insert(timer, LocalObject::Timer(Box::new(Err(error.clone()))));
        }
        if !work.internal
            && let Ok(timeline) = self.timelines.find(work.at.timeline)
        {
            timeline.failures.fail(work.at.seq, error);
        }
    }

    /// Records the work's outcome and places a marker if one is due. Returns `outcome` unchanged.
    #[inline]
    pub(crate) fn finish_submission(&mut self, work: &Work<'_>, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() || !self.poisoned.is_empty() {
            self.record_outcome(work, &outcome);
        }
        if let Ok(timeline) = self.timelines.find(work.at.timeline)
            && timeline.is_marker_due(self.long_work_per_marker)
        {
            let marked = timeline.ensure_marker_at_end(MarkerKind::Progress, &mut self.pools);
            self.ignore_unless_device_lost(marked, work.activity());
        }
        outcome
    }

    /// Starts a download, and returns what to reply with once it has finished.
    pub(super) fn start_download(
        &mut self,
        &Download {
            at,
            internal,
            from,
            to,
        }: &Download,
        activity: Activity,
    ) -> Result<ReplyPayload> {
        if !internal {
            self.timelines.find(at.timeline)?.failures.check()?;
        }
        self.poisoned.check(from)?;
        let _migration = self.migrates(from).then(lock_migration);
        let start = |state: &mut Self| {
            state.timelines.flush_waits(at.timeline, &mut state.pools)?;
            let from = state.objects.range(from)?;
            let mut appender = StreamAppender {
                timeline: state.timelines.find(at.timeline)?,
                pools: &mut state.pools,
                seq: at.seq,
            };
            if let Some(to) = to {
                appender.download_to_slot(from, state.objects.range(to)?)?;
                return Ok(ReplyPayload::Copied(from.len()));
            }
            let slice = appender.stage(from.len() as usize)?;
            appender.list_for_copy()?.copy(from, slice.range(), None)?;
            Ok(ReplyPayload::Bytes(slice))
        };
        let started = match self.profile.is_on {
            false => start(self),
            true => self.time(at, activity, None, |state, _| start(state)),
        };
        started.map_err(|error| self.annotate_and_detect_device_loss(error, activity))
    }
}

/// Visits each memory access of an operation. Those of a replay are stored with its list.
fn for_each_access(op: &Op<'_>, objects: &ObjectTable, mut visit: impl FnMut(Access)) {
    let visit = |Access { span, mode }| {
        let span = objects.clamp(span);
        if span.len > 0 {
            visit(Access { span, mode });
        }
    };
    match op {
        Op::Replay(id) if let Ok(list) = objects.list(*id) => {
            list.accesses.iter().copied().for_each(visit);
        }
        op => op.for_each_access(visit),
    }
}

fn copy_exactly(bytes: &[u8], staging: &mut [u8]) -> Result<()> {
    if bytes.len() != staging.len() {
        return Err(Error::bug(format!(
            "an upload of {} bytes was given {} bytes of data",
            staging.len(),
            bytes.len()
        )));
    }
    staging.copy_from_slice(bytes);
    Ok(())
}
