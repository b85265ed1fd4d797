//! A command list that is recorded once, and that queues can then run many times.
//!
//! A driver must not be given a list that is still running. A replay that comes before the earlier
//! ones have finished therefore runs another *copy* of the list, which is recorded when it is first
//! needed. The core limits how many replays of a list are unfinished, and so the number of copies.
//!
//! An update derives a new recording, which takes over the copies. Each is brought up to date just
//! before its next replay, when it isn't running: it is patched if the driver can do that, and
//! otherwise recorded again.

#![allow(unsafe_code, reason = "a list must not be resubmitted while it runs")]

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use super::list_copy::{ListCopy, Steps};
use super::{RecordedCommands, changes};
use crate::backend::ffi::{Context, Device, Mutations};
use crate::backend::objects::ObjectTable;
use crate::backend::pools::ResourcePools;
use crate::backend::timeline::TimelineSet;
use crate::protocol::{Access, DerivedList, Step, replays_per_group, request};
use crate::types::{Engine, Error, Point, Result, Span};

/// The steps of a list, and the driver's closed copies of it.
pub(crate) struct Recording {
    /// The least recently used copy is first.
    copies: RefCell<VecDeque<Box<ListCopy>>>,
    steps: Steps,
    pub(crate) accesses: Vec<Access>,
    /// The number of steps that may take long. The host sees none of them finish before the last.
    pub(crate) long_steps: u32,
    /// The changes that the driver can make to this list, once an update has needed to know.
    mutations: Cell<Option<Mutations>>,
    context: Arc<Context>,
    device: Arc<Device>,
    engine: Engine,
}

impl Recording {
    pub(crate) fn new(
        request: &request::CreateList<'_>,
        context: &Arc<Context>,
        device: &Arc<Device>,
        objects: &ObjectTable,
    ) -> Result<Self> {
        let steps = owned(&request.steps).collect();
        let recording = Self {
            copies: RefCell::default(),
            long_steps: count_long(&steps),
            steps,
            accesses: request.accesses.to_vec(),
            mutations: Cell::default(),
            context: Arc::clone(context),
            device: Arc::clone(device),
            engine: request.engine,
        };
        // A list that reaches beyond the end of a growable buffer can't be recorded, or replayed,
        // until that has grown again.
        let fits = |span: Span| span.len == Span::TO_END || objects.clamp(span) == span;
        if request.record_now && recording.accesses.iter().all(|it| fits(it.span)) {
            let first = recording.record_copy(Mutations::NONE, objects)?;
            recording.copies.borrow_mut().push_back(first);
        }
        Ok(recording)
    }

    /// Removes all the copies, so that the next replay records a new one. The caller has to keep
    /// them until they have finished.
    pub(crate) fn take_copies(&mut self) -> impl Iterator<Item = Box<ListCopy>> {
        self.copies.get_mut().drain(..)
    }

    /// Whether it owns any list of the driver. If not, it can be dropped while work is running.
    pub(crate) fn has_copies(&self) -> bool {
        !self.copies.borrow().is_empty()
    }

    /// Returns a recording with some other steps. It takes all the copies, including running ones.
    /// That is sound because a context destroys a recording only after all the work so far.
    pub(crate) fn derive(&self, derived: &DerivedList<'_>) -> Self {
        let before = self.steps[..derived.replaced.start].iter().cloned();
        let after = self.steps[derived.replaced.end..].iter().cloned();
        let steps = before.chain(owned(&derived.steps)).chain(after).collect();
        Self {
            copies: self.copies.take().into(),
            long_steps: count_long(&steps),
            steps,
            accesses: derived.accesses.to_vec(),
            mutations: self.mutations.clone(),
            context: Arc::clone(&self.context),
            device: Arc::clone(&self.device),
            engine: self.engine,
        }
    }

    /// Submits a copy that isn't running, as the work at `at`.
    ///
    /// # Safety
    /// The list is for the engine of that point's queue.
    #[inline]
    pub(crate) unsafe fn replay(
        &self,
        at: Point,
        objects: &ObjectTable,
        timelines: &mut TimelineSet,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        let mut copies = self.copies.borrow_mut();
        let last = copies.front().and_then(|it| it.last);
        let is_free = match last {
            None => !copies.is_empty(),
            Some(last) => has_finished(last, timelines, pools)?,
        };
        if !is_free {
            copies.push_front(self.record_copy(Mutations::NONE, objects)?);
        } else if let Some(old) = copies.pop_front_if(|it| !Arc::ptr_eq(&it.steps, &self.steps)) {
            // SAFETY: the copy isn't running.
            let updated = unsafe { self.bring_up_to_date(old, objects) }?;
            self.drop_surplus(&mut copies, timelines, pools)?;
            copies.push_front(updated);
        }
        let (queue, copy) = (timelines.find(at.timeline)?, &mut copies[0]);
        queue.count_long_work(self.long_steps);
        // SAFETY: every copy is closed. This one has never run, or its last replay has finished.
        // The caller guarantees the engine.
        unsafe { queue.replay(at.seq, &copy.commands.list, pools) }?;
        copy.last = Some(at);
        copies.rotate_left(1);
        Ok(())
    }

    /// Drops finished copies until there is room for one more within the limit for this version. A
    /// list that an update has made longer may have more copies than that.
    fn drop_surplus(
        &self,
        copies: &mut VecDeque<Box<ListCopy>>,
        timelines: &mut TimelineSet,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        while copies.len() >= 2 * replays_per_group(self.steps.len())
            && (copies[0].last).map_or(Ok(true), |last| has_finished(last, timelines, pools))?
        {
            copies.pop_front();
        }
        Ok(())
    }

    /// Turns a copy of an earlier version into one of this version. A copy becomes mutable only here,
    /// and only if that would have helped, because a mutable list costs more to record.
    ///
    /// # Safety
    /// The copy isn't running.
    #[inline(never)]
    unsafe fn bring_up_to_date(
        &self,
        mut copy: Box<ListCopy>,
        objects: &ObjectTable,
    ) -> Result<Box<ListCopy>> {
        let supported = match self.mutations.get() {
            Some(known) => known,
            None => Mutations::of(&self.context, &self.device)?,
        };
        self.mutations.set(Some(supported));
        let changes = changes::between(&copy.steps, &self.steps, objects)
            .filter(|all| all.iter().all(|(_, it)| supported.contains(it.kind())));
        let outcome = match changes {
            Some(changes)
                if copy.objects_still_exist(objects)
                    && (copy.is_mutable() || changes.is_empty()) =>
            {
                // SAFETY: the caller guarantees that the copy isn't running. If it is mutable, it
                // allows all that is `supported`.
                unsafe { copy.patch(&changes, &self.steps, objects) }.map(|()| copy)
            }
            Some(changes) if !changes.is_empty() => self.record_copy(supported, objects),
            _ if copy.is_mutable() => return self.record_copy(Mutations::NONE, objects),
            _ => {
                // SAFETY: the caller guarantees that the copy isn't running.
                unsafe { copy.commands.reset() }?;
                return ListCopy::record(copy.commands, &self.steps, Mutations::NONE, objects);
            }
        };
        match outcome {
            Err(Error::DeviceLost(_)) | Ok(_) => outcome,
            // Intel's driver can't have some kernels in a mutable list, or patch in some group sizes.
            Err(_) => {
                self.mutations.set(Some(Mutations::NONE));
                self.record_copy(Mutations::NONE, objects)
            }
        }
    }

    #[cold]
    fn record_copy(&self, mutations: Mutations, objects: &ObjectTable) -> Result<Box<ListCopy>> {
        let is_mutable = mutations != Mutations::NONE;
        // SAFETY: the protocol requires the memory and kernels that the steps use to be alive when
        // the list is created and at each replay. The context defers their destruction, and the
        // recording's own, until submitted work has finished.
        let commands =
            unsafe { RecordedCommands::new(&self.context, &self.device, self.engine, is_mutable) }?;
        ListCopy::record(commands, &self.steps, mutations, objects)
    }

    pub(crate) fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// Records and closes a copy that the caller keeps. `append` adds each step to it.
    pub(crate) fn record_copy_with(
        &self,
        mut append: impl FnMut(&mut RecordedCommands, &Step<'_>) -> Result<()>,
    ) -> Result<Box<RecordedCommands>> {
        // SAFETY: as in `record_copy`.
        let mut copy =
            unsafe { RecordedCommands::new(&self.context, &self.device, self.engine, false) }?;
        for step in self.steps.iter() {
            append(&mut copy, step)?;
            self.context.report_progress();
        }
        copy.list.close()?;
        Ok(copy.into())
    }
}

fn owned(steps: &[Step<'_>]) -> impl Iterator<Item = Arc<Step<'static>>> {
    steps.iter().map(|it| Arc::new(it.clone().into_owned()))
}

fn count_long(steps: &Steps) -> u32 {
    steps
        .iter()
        .filter(|it| it.activity().may_take_long())
        .count() as u32
}

/// Whether a replay has finished. If the driver can't tell, it counts as running, so this fails only
/// if the device is lost.
#[inline(always)]
fn has_finished(
    replay: Point,
    timelines: &mut TimelineSet,
    pools: &mut ResourcePools,
) -> Result<bool> {
    match timelines.has_finished_replay(replay, pools) {
        Err(error @ Error::DeviceLost(_)) => Err(error),
        finished => Ok(finished.unwrap_or(false)),
    }
}
