//! Puts work on a timeline, by the seam's rules on failure.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::{Context, Monitoring, State, Timer};
use crate::native::commands::{Recording, Target};
use crate::native::driver::Piece;
use crate::native::table::{Table, bug, unknown};
use crate::native::timeline::Slot;
use crate::seam::{Access, Activity, Argument, FileStamp, Id, Launch, Op, Point, Span, Work};
use crate::{Error, Result};

impl Context {
    pub(in crate::native) fn work(self: &Arc<Self>, work: &Work<'_>) -> Result<()> {
        self.work_on(&mut *self.lock()?, work)
    }

    /// As [`work`](Self::work), less the steps that only an earlier failure calls for.
    #[inline(always)]
    pub(in crate::native) fn launch(
        self: &Arc<Self>,
        at: Point,
        launch: &Launch<'_>,
    ) -> Result<()> {
        let state = &mut *self.lock()?;
        let is_clear = state.timelines.owes_nothing()
            && state.spoiled.is_empty()
            && state.monitoring != Monitoring::Stopped;
        let (_, timeline) = state.timelines.find(at.timeline)?;
        if !is_clear || timeline.failures.stands() {
            return self.work_on(state, &launch.to_work(at));
        }
        let (supplies, seq) = (&mut state.supplies, at.seq);
        let mut slot = Slot {
            timeline,
            supplies,
            seq,
        };
        if let Err(error) = state.operands.launch(slot.list()?, launch, None) {
            let error = state.explain(error, Activity::launch(at, launch));
            return state.conclude(&launch.to_work(at), Err(error));
        }
        if slot.timeline.wants_marker() {
            return state.conclude(&launch.to_work(at), Ok(()));
        }
        Ok(())
    }

    #[inline(never)]
    fn work_on(self: &Arc<Self>, state: &mut State, work: &Work<'_>) -> Result<()> {
        let outcome = self.carry_out(state, work);
        state.conclude(work, outcome)
    }

    #[inline(always)]
    fn carry_out(self: &Arc<Self>, state: &mut State, work: &Work<'_>) -> Result<()> {
        // Work that only orders does so even if it fails, since later work counts on the order.
        if let Err(error) = self.order(state, work) {
            let error = state.explain(error, work.activity());
            return state.admit(work).and(Err(error));
        }
        state.admit(work)?;
        self.start_monitor(state)?;
        let performed = state.perform(work);
        performed.map_err(|error| state.explain(error, work.activity()))
    }

    #[inline(always)]
    fn order(&self, state: &mut State, work: &Work<'_>) -> Result<()> {
        let (timelines, Point { timeline: id, seq }) = (&mut state.timelines, work.at);
        let dependency = match work.op {
            Op::Await { point, .. } => (timelines.find(point.timeline)?.0, point.seq),
            Op::Mark => {
                timelines.settle(id, &mut state.supplies)?;
                return timelines.find(id)?.1.mark(&mut state.supplies);
            }
            Op::ClearError => return timelines.find(id).map(|(_, it)| it.failures.clear(seq)),
            _ => return timelines.settle(id, &mut state.supplies),
        };
        let (key, _) = timelines.find(id)?;
        timelines.owe(key, seq, dependency);
        timelines.settle(id, &mut state.supplies)
    }
}

impl State {
    /// The earlier failure, if any, that keeps work from running.
    #[inline(always)]
    fn admit(&mut self, work: &Work<'_>) -> Result<()> {
        if !work.housekeeping {
            self.timelines.find(work.at.timeline)?.1.failures.check()?;
        }
        if let Op::Await { point, inherit } = work.op
            && inherit
        {
            let (_, source) = self.timelines.find(point.timeline)?;
            source.failures.check_at(point.seq)?;
        }
        let mut first = Ok(());
        if !self.spoiled.is_empty() {
            for_each_access(&work.op, &self.lists, |access| {
                if first.is_ok() {
                    first = self.spoiled.check_access(access);
                }
            });
        }
        first
    }

    #[inline]
    fn perform(&mut self, work: &Work<'_>) -> Result<()> {
        let mut slot = Slot {
            timeline: self.timelines.find(work.at.timeline)?.1,
            supplies: &mut self.supplies,
            seq: work.at.seq,
        };
        let region = |span: &Span| self.operands.memories.region(*span);
        match &work.op {
            Op::Step(step) => self.operands.append(&mut slot, step),
            Op::Timed { launch, timer } => {
                let event = slot.supplies.timers.take()?;
                self.operands.launch(slot.list()?, launch, Some(&event))?;
                let clock = slot.timeline.device.clock;
                self.timers.insert(*timer, Ok(Timer { event, clock }));
                Ok(())
            }
            Op::Upload { to, bytes } => {
                slot.upload(region(to)?, |staging| copy_exactly(bytes, staging))
            }
            Op::UploadFile {
                to,
                path,
                offset,
                stamp,
            } => slot.upload(region(to)?, |staging| {
                read_file(Path::new(OsStr::from_bytes(path)), *offset, *stamp, staging)
            }),
            Op::StorePointers { to, targets } => {
                let addresses = targets.iter().map(|it| Ok(region(it)?.address()));
                let addresses = addresses.collect::<Result<Vec<u64>>>()?;
                let bytes = bytemuck::cast_slice(&addresses);
                slot.upload(region(to)?, |staging| copy_exactly(bytes, staging))
            }
            Op::Prefetch(span) | Op::Advise(span, _) if span.len == 0 => Ok(()),
            Op::Prefetch(span) => slot.list()?.prefetch(region(span)?),
            Op::Advise(span, advice) => slot.list()?.advise(region(span)?, *advice),
            Op::Replay(id) => {
                let recording = self.lists.get(id).ok_or_else(|| unknown("list", *id))?;
                slot.timeline
                    .replay(slot.seq, &recording.list, slot.supplies)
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
                slot.list()?.lend(*function, &buffers, data)
            }
            Op::Mark | Op::Await { .. } | Op::ClearError => Ok(()),
        }
    }

    /// Makes a failure stick, or takes old ones off what the work has overwritten.
    #[cold]
    fn record(&mut self, work: &Work<'_>, outcome: &Result<()>) {
        for_each_access(&work.op, &self.lists, |it| self.spoiled.record(it, outcome));
        let Err(error) = outcome else { return };
        if let Op::Timed { timer, .. } = work.op {
            self.timers.insert(timer, Err(error.clone()));
        }
        if !work.housekeeping
            && let Ok((_, timeline)) = self.timelines.find(work.at.timeline)
        {
            timeline.failures.fail(work.at.seq, error);
        }
    }

    /// Does what follows any work, and passes its outcome on.
    #[inline]
    fn conclude(&mut self, work: &Work<'_>, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() || !self.spoiled.is_empty() {
            self.record(work, &outcome);
        }
        if let Ok((_, timeline)) = self.timelines.find(work.at.timeline)
            && timeline.wants_marker()
        {
            let marked = timeline.mark(&mut self.supplies);
            self.tolerate(marked, work.activity());
        }
        outcome
    }

    /// Starts a download, and returns the staging that will hold its bytes.
    pub(super) fn copy_out(
        &mut self,
        at: Point,
        housekeeping: bool,
        from: Span,
        activity: Activity,
    ) -> Result<Piece> {
        if !housekeeping {
            self.timelines.find(at.timeline)?.1.failures.check()?;
        }
        self.spoiled.check(from)?;
        let mut start = || {
            self.timelines.settle(at.timeline, &mut self.supplies)?;
            let from = self.operands.memories.region(from)?;
            let mut slot = Slot {
                timeline: self.timelines.find(at.timeline)?.1,
                supplies: &mut self.supplies,
                seq: at.seq,
            };
            let piece = slot.stage(from.len() as usize)?;
            slot.list_for_copy()?.copy(from, piece.region())?;
            Ok(piece)
        };
        start().map_err(|error| self.explain(error, activity))
    }
}

fn for_each_access(op: &Op<'_>, lists: &Table<Id, Recording>, visit: impl FnMut(Access)) {
    match op {
        Op::Replay(id) if let Some(list) = lists.get(id) => {
            list.accesses.iter().copied().for_each(visit);
        }
        op => op.for_each_access(visit),
    }
}

fn copy_exactly(bytes: &[u8], staging: &mut [u8]) -> Result<()> {
    if bytes.len() != staging.len() {
        return Err(bug(format!(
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
