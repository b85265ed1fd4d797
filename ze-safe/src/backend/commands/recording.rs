//! A command list that is recorded once, and that queues can then run many times.
//!
//! A driver must not be given a list that is still running. A replay that comes before the earlier
//! ones have finished therefore runs another *copy* of the list, which is recorded when it is first
//! needed. The core limits how many replays of a list are unfinished, and so the number of copies.

#![allow(unsafe_code, reason = "a list must not be resubmitted while it runs")]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::RecordedCommands;
use crate::backend::ffi::{Context, Device};
use crate::backend::objects::ObjectTable;
use crate::backend::pools::ResourcePools;
use crate::backend::timeline::TimelineSet;
use crate::protocol::{Access, Step, request};
use crate::types::{Engine, Error, Point, Result};

/// The steps of a list, and the driver's closed copies of it.
pub(crate) struct Recording {
    /// Each copy with the point of its last replay, least recently used first.
    copies: RefCell<VecDeque<(Box<RecordedCommands>, Option<Point>)>>,
    steps: Vec<Step<'static>>,
    pub(crate) accesses: Vec<Access>,
    /// The number of steps that may take long. The host sees none of them finish before the last.
    long_steps: u32,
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
        let steps = request.steps.iter();
        let long_steps = steps.clone().filter(|it| it.activity().may_take_long());
        let recording = Self {
            copies: RefCell::default(),
            long_steps: long_steps.count() as u32,
            steps: steps.cloned().map(Step::into_owned).collect(),
            accesses: request.accesses.to_vec(),
            context: Arc::clone(context),
            device: Arc::clone(device),
            engine: request.engine,
        };
        let first = recording.record_copy(objects)?;
        recording.copies.borrow_mut().push_back((first, None));
        Ok(recording)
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
        let is_free = match copies[0].1.map(|last| timelines.has_reached(last, pools)) {
            None => true,
            Some(Err(error @ Error::DeviceLost(_))) => return Err(error),
            // If the driver can't tell, the copy counts as running.
            Some(reached) => reached.unwrap_or(false),
        };
        if !is_free {
            copies.push_front((self.record_copy(objects)?, None));
        }
        let (queue, (copy, last)) = (timelines.find(at.timeline)?, &mut copies[0]);
        queue.count_long_work(self.long_steps);
        // SAFETY: every copy is closed. This one has never run, or its last replay has finished.
        // The caller guarantees the engine.
        unsafe { queue.replay(at.seq, &copy.list, pools) }?;
        *last = Some(at);
        copies.rotate_left(1);
        Ok(())
    }

    #[cold]
    fn record_copy(&self, objects: &ObjectTable) -> Result<Box<RecordedCommands>> {
        // SAFETY: the protocol requires the memory and kernels that the steps use to be alive when
        // the list is created and at each replay. The context defers their destruction, and the
        // recording's own, until submitted work has finished.
        let mut copy = unsafe { RecordedCommands::new(&self.context, &self.device, self.engine) }?;
        for step in &self.steps {
            objects.append(&mut copy, step)?;
        }
        copy.list.close()?;
        Ok(copy.into())
    }
}
