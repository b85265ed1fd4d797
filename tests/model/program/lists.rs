//! The steps that record, update and replay command lists.

use std::ops::Range;

use fastrand::Rng;
use ze_safe::{CommandList, Engine, Recorder, Result};

use super::Program;
use crate::case::Common;
use crate::work::{Effect, Target, check_and_apply};

pub struct List {
    engine: Engine,
    list: CommandList,
    effects: Vec<Effect>,
    /// The index of the first step of each effect, and then the number of steps.
    starts: Vec<usize>,
    was_submitted: bool,
}

impl Program {
    /// Records up to `most` pieces of work. Returns their effects, and the index at which each ends.
    fn record_into(
        &mut self,
        recorder: &mut Recorder,
        engine: Engine,
        most: usize,
    ) -> Result<(Vec<Effect>, Vec<usize>)> {
        let (mut effects, mut ends) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(..=most) {
            if let Some((result, effect)) = self.work_for(Target::Recorder(recorder)).submit(engine)
            {
                result?;
                effects.push(effect);
                ends.push(recorder.step_count());
            }
        }
        Ok((effects, ends))
    }

    pub(super) fn record(&mut self) -> Result<()> {
        let engine = self.engine();
        let mut recorder = self.common.context.recorder_on(engine);
        let (effects, ends) = self.record_into(&mut recorder, engine, 7)?;
        self.lists.push(List {
            engine,
            list: recorder.finish()?,
            effects,
            starts: [vec![0], ends].concat(),
            was_submitted: false,
        });
        Ok(())
    }

    /// Replaces a random part of a list with random work, or appends a launch and changes it several
    /// times, which a driver can do in place.
    pub(super) fn update(&mut self) -> Result<()> {
        let Some(index) = self.rng.choice(0..self.lists.len()) else {
            return Ok(());
        };
        let mut list = self.lists.swap_remove(index);
        let (engine, len) = (list.engine, list.effects.len());
        if engine == Engine::Compute && self.open_promises == 0 && self.rng.bool() {
            for _ in 0..4 {
                list.replace(len..list.effects.len(), |new| {
                    let Some((result, effect)) = self.work_for(Target::Recorder(new)).stir() else {
                        return Ok(Default::default());
                    };
                    result.map(|()| (vec![effect], vec![1]))
                })?;
                list.replay(&self.common, true, &mut self.rng)?;
            }
        } else {
            let first = self.rng.usize(..=len);
            let replaced = first..self.rng.usize(first..=len);
            list.replace(replaced, |new| self.record_into(new, engine, 2))?;
        }
        self.lists.push(list);
        Ok(())
    }

    pub(super) fn replay(&mut self) -> Result<()> {
        // Submitting a list waits for its previous replay if a promise is holding that up.
        let may_wait = self.open_promises == 0;
        let lists = self.lists.iter_mut();
        let lists: Vec<_> = lists.filter(|it| may_wait || !it.was_submitted).collect();
        match self.rng.choice(lists) {
            Some(list) => list.replay(&self.common, may_wait, &mut self.rng),
            None => Ok(()),
        }
    }
}

impl List {
    /// Replaces a range of effects, and their steps.
    fn replace(
        &mut self,
        range: Range<usize>,
        record: impl FnOnce(&mut Recorder) -> Result<(Vec<Effect>, Vec<usize>)>,
    ) -> Result<()> {
        let (start, end) = (self.starts[range.start], self.starts[range.end]);
        self.list.update(start..end, |new| {
            let (effects, ends) = record(new)?;
            self.effects.splice(range.clone(), effects);
            for later in &mut self.starts[range.end + 1..] {
                *later = *later - (end - start) + new.step_count();
            }
            self.starts.splice(
                range.start + 1..range.end + 1,
                ends.iter().map(|it| start + it),
            );
            Ok(())
        })
    }

    fn replay(&mut self, common: &Common, may_wait: bool, rng: &mut Rng) -> Result<()> {
        self.was_submitted = true;
        let (_, queue) = common.queues.iter().find(|it| it.0 == self.engine).unwrap();
        if may_wait && rng.u8(..4) == 0 {
            for _ in 0..rng.usize(1..6) {
                check_and_apply(queue.submit(&self.list), &self.effects)?;
            }
        }
        let Some(fence) = check_and_apply(queue.submit(&self.list), &self.effects)? else {
            return Ok(());
        };
        if may_wait && rng.u8(..4) == 0 {
            fence.wait()?;
            assert!(fence.is_done()?);
        }
        common.forgetting.drop_or_forget(fence, rng);
        Ok(())
    }
}
