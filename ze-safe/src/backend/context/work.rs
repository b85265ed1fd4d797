//! Puts work on a timeline, by the seam's rules on failure.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::{Context, State};
use crate::backend::commands::CommandSink;
use crate::backend::ffi::StagingSlice;
use crate::backend::objects::{Object, Objects};
use crate::backend::timeline::TimelineSink;
use crate::protocol::request::Download;
use crate::protocol::{
    Access, Argument, FileStamp, Memory, MigrationGuard, Op, Work, lock_migration,
};
use crate::report::Activity;
use crate::types::{Error, Point, Result, Span};

impl Context {
    /// # Safety
    /// As for `Backend::post`.
    pub(crate) unsafe fn work(self: &Arc<Self>, work: &Work<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.work_on(&mut *self.lock()?, work) }
    }

    /// # Safety
    /// If the work is a replay, its list is for the queue's engine and isn't running.
    #[inline(never)]
    pub(crate) unsafe fn work_on(
        self: &Arc<Self>,
        state: &mut State,
        work: &Work<'_>,
    ) -> Result<()> {
        // A wait or a marker is appended even after a failure, since later work relies on the order.
        let ordered = state
            .order(work)
            .map_err(|it| state.explain(it, work.activity()));
        let outcome = state.admit(work).and(ordered).and_then(|()| {
            self.start_monitor(state)?;
            let _migration = state.lock_migration_for(&work.op);
            // SAFETY: the caller's promise.
            unsafe { state.perform(work) }.map_err(|it| state.explain(it, work.activity()))
        });
        state.conclude(work, outcome)
    }
}

impl State {
    /// Does the part of any work that orders its timeline.
    #[inline(always)]
    fn order(&mut self, work: &Work<'_>) -> Result<()> {
        let (timelines, Point { timeline: id, seq }) = (&mut self.timelines, work.at);
        match work.op {
            Op::Await { point, .. } => timelines.queue_wait(work.at, point),
            Op::ClearError => return timelines.find(id).map(|it| it.failures.clear(seq)),
            _ => {}
        }
        timelines.flush_waits(id, &mut self.pools)?;
        match work.op {
            Op::Mark => timelines.find(id)?.mark(&mut self.pools),
            _ => Ok(()),
        }
    }

    /// The earlier failure, if any, that keeps work from running.
    #[inline(always)]
    fn admit(&mut self, work: &Work<'_>) -> Result<()> {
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

    /// Takes the lock on migration, if an operation can make the driver migrate memory.
    #[inline(always)]
    fn lock_migration_for(&self, op: &Op<'_>) -> Option<MigrationGuard> {
        let mut migrates = false;
        if self.migrates_memory {
            for_each_access(op, &self.objects, |it| migrates |= self.migrates(it.span));
        }
        migrates.then(lock_migration)
    }

    fn migrates(&self, span: Span) -> bool {
        let memory = self.objects.memory(span.memory);
        self.migrates_memory && memory.is_ok_and(|it| it.kind == Memory::Shared)
    }

    /// # Safety
    /// As for [`Context::work_on`].
    #[inline]
    unsafe fn perform(&mut self, work: &Work<'_>) -> Result<()> {
        let mut sink = TimelineSink {
            timeline: self.timelines.find(work.at.timeline)?,
            pools: &mut self.pools,
            seq: work.at.seq,
        };
        let region = |span: &Span| self.objects.region(*span);
        match &work.op {
            Op::Step(step) => self.objects.append(&mut sink, step),
            Op::Timed { launch, timer } => {
                let event = sink.pools.timers.take()?;
                self.objects.launch(sink.list()?, launch, Some(&event))?;
                let clock = sink.timeline.device.clock;
                self.objects
                    .table
                    .insert(*timer, Object::Timer(Box::new(Ok((event, clock)))));
                Ok(())
            }
            Op::Upload { to, bytes } => {
                sink.upload(region(to)?, |staging| copy_exactly(bytes, staging))
            }
            Op::UploadFile {
                to,
                path,
                offset,
                stamp,
            } => sink.upload(region(to)?, |staging| {
                read_file(Path::new(OsStr::from_bytes(path)), *offset, *stamp, staging)
            }),
            Op::StorePointers { to, targets } => {
                let addresses = targets.iter().map(|it| Ok(region(it)?.address()));
                let addresses = addresses.collect::<Result<Vec<u64>>>()?;
                let bytes = bytemuck::cast_slice(&addresses);
                sink.upload(region(to)?, |staging| copy_exactly(bytes, staging))
            }
            Op::Prefetch(span) | Op::Advise(span, _) if span.len == 0 => Ok(()),
            Op::Prefetch(span) => sink.list()?.prefetch(region(span)?),
            Op::Advise(span, advice) => sink.list()?.advise(region(span)?, *advice),
            Op::Replay(id) => {
                let recording = self.objects.list(*id)?;
                // SAFETY: a recording is closed, and the caller vouches for the rest.
                unsafe { sink.timeline.replay(sink.seq, &recording.list, sink.pools) }
            }
            Op::Raw {
                function,
                buffers,
                data,
            } => {
                let buffers = buffers.iter().map(|argument| match argument.unpack() {
                    Argument::Buffer(access) => region(&access.span).map(Some),
                    _ => Ok(None),
                });
                let buffers = buffers.collect::<Result<Vec<_>>>()?;
                sink.list()?.run_raw(*function, &buffers, data)
            }
            Op::Mark | Op::Await { .. } | Op::ClearError => Ok(()),
        }
    }

    /// Makes a failure stick, or takes old ones off what the work has overwritten.
    #[cold]
    fn record(&mut self, work: &Work<'_>, outcome: &Result<()>) {
        for_each_access(&work.op, &self.objects, |it| {
            self.poisoned.record(it, outcome)
        });
        let Err(error) = outcome else { return };
        if let Op::Timed { timer, .. } = work.op {
            self.objects
                .table
                .insert(timer, Object::Timer(Box::new(Err(error.clone()))));
        }
        if !work.internal
            && let Ok(timeline) = self.timelines.find(work.at.timeline)
        {
            timeline.failures.fail(work.at.seq, error);
        }
    }

    /// Does what follows any work, and passes its outcome on.
    #[inline]
    pub(crate) fn conclude(&mut self, work: &Work<'_>, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() || !self.poisoned.is_empty() {
            self.record(work, &outcome);
        }
        if let Ok(timeline) = self.timelines.find(work.at.timeline)
            && timeline.wants_marker()
        {
            let marked = timeline.mark(&mut self.pools);
            self.tolerate(marked, work.activity());
        }
        outcome
    }

    /// Starts a download, and returns the staging that will hold its bytes.
    pub(super) fn copy_out(
        &mut self,
        &Download { at, internal, from }: &Download,
        activity: Activity,
    ) -> Result<StagingSlice> {
        if !internal {
            self.timelines.find(at.timeline)?.failures.check()?;
        }
        self.poisoned.check(from)?;
        let _migration = self.migrates(from).then(lock_migration);
        let mut start = || {
            self.timelines.flush_waits(at.timeline, &mut self.pools)?;
            let from = self.objects.region(from)?;
            let mut sink = TimelineSink {
                timeline: self.timelines.find(at.timeline)?,
                pools: &mut self.pools,
                seq: at.seq,
            };
            let piece = sink.stage(from.len() as usize)?;
            sink.list_for_copy()?.copy(from, piece.region())?;
            Ok(piece)
        };
        start().map_err(|error| self.explain(error, activity))
    }
}

fn for_each_access(op: &Op<'_>, objects: &Objects, visit: impl FnMut(Access)) {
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
            "an upload of {} bytes was given {}",
            staging.len(),
            bytes.len()
        )));
    }
    staging.copy_from_slice(bytes);
    Ok(())
}

fn read_file(path: &Path, offset: u64, stamp: FileStamp, staging: &mut [u8]) -> Result<()> {
    let failed = |error| Error::file(path, error);
    let check = |metadata: fs::Metadata| {
        let changed = || Error::file(path, "it has changed since the upload was asked for");
        (FileStamp::from(&metadata) == stamp)
            .then_some(())
            .ok_or_else(changed)
    };
    // Checked before opening too, which could block if something else now has that name.
    check(fs::metadata(path).map_err(failed)?)?;
    let file = File::open(path).map_err(failed)?;
    file.read_exact_at(staging, offset).map_err(failed)?;
    check(file.metadata().map_err(failed)?)
}
