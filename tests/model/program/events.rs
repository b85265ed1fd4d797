//! The steps that use events and promises.

use ze_safe::{Engine, Error, Event, Promise, Queue, Result};
use ze_workspace::assert_error;

use super::Program;
use crate::memory::{Handle, View, with_buffer};

/// A promise that a stream or a queue waits for.
struct OpenPromise {
    promise: Promise,
    event: Event,
    /// An event that the stream or queue signals right after its wait for the promise.
    behind: Event,
}

impl Program {
    pub(super) fn use_an_event(&mut self) -> Result<()> {
        let stream = self.stream().1;
        let (_, queue) = self.rng.choice(&self.common.queues).unwrap();
        let index = self.rng.usize(..=self.events.len());
        let Some((event, has_signal)) = self.events.get_mut(index) else {
            self.events.push((stream.record()?, true));
            return Ok(());
        };
        let choice = self.rng.u8(..if self.open_promises == 0 { 8 } else { 6 });
        let result = match choice {
            0 => {
                event.reset();
                Ok(())
            }
            1 => stream.signal(event),
            2 => queue.signal(event),
            3 | 4 => stream.wait(event),
            5 => queue.wait(event),
            _ => event.wait(),
        };
        if choice < 3 {
            *has_signal = choice > 0;
        } else if !*has_signal {
            assert_error!(result, Error::Unsignalled { .. });
            return Ok(());
        }
        result?;
        assert!(choice < 6 || event.is_done()?);
        Ok(())
    }

    /// Makes up to three promises and keeps them in any order, with other steps in between.
    pub(super) fn work_behind_promises(&mut self) -> Result<()> {
        let (engine, mut open) = (self.engine(), Vec::new());
        let unrelated = (engine, self.common.context.queue_on(engine)?);
        for _ in 0..self.rng.usize(1..=3) {
            open.push(self.make_promise()?);
            self.open_promises = open.len();
            self.steps(5)?;
        }
        self.rng.shuffle(&mut open);
        while let Some(next) = open.pop() {
            self.do_unrelated_work(&unrelated)?;
            self.steps(3)?;
            assert!(!next.behind.is_done()?);
            next.promise.signal();
            self.open_promises = open.len();
            self.events
                .extend([(next.event, true), (next.behind, true)]);
        }
        Ok(())
    }

    /// Runs in place of a step that could block on an open promise. It takes only steps that the
    /// library must complete without waiting for a promise.
    pub(super) fn step_behind_promises(&mut self) -> Result<()> {
        match self.rng.u8(..4) {
            0 => self.common.context.trim(),
            1 => self.record().and_then(|()| self.replay()),
            _ => {
                // The buffer that is dropped here may be one that the held work uses.
                self.work()?;
                let view = self.views.swap_remove(self.rng.usize(..self.views.len()));
                self.common.forgetting.drop_or_forget(view, &mut self.rng);
                self.allocate()
            }
        }
    }

    fn make_promise(&mut self) -> Result<OpenPromise> {
        let (event, behind) = (self.common.context.event(), self.common.context.event());
        let promise = event.promise()?;
        if self.rng.u8(..3) == 0 {
            let (_, queue) = self.rng.choice(&self.common.queues).unwrap();
            queue.wait(&event)?;
            queue.signal(&behind)?;
        } else {
            let stream = self.stream().1;
            stream.wait(&event)?;
            stream.signal(&behind)?;
        }
        Ok(OpenPromise {
            promise,
            event,
            behind,
        })
    }

    /// Checks that work on a new buffer finishes while promises are open. The work goes to a stream
    /// or queue that has used none of the buffers which may be waiting for a promise.
    fn do_unrelated_work(&mut self, (engine, queue): &(Engine, Queue)) -> Result<()> {
        let context = &self.common.context;
        let stream = context.stream_on(*engine)?;
        let view = View::allocate(context, &mut self.rng)?;
        let (half, value) = (view.slice(0..view.len() / 2), self.rng.u8(..));
        if self.rng.bool() {
            with_buffer!(&half.handle, buffer => stream.fill(buffer, value))?;
        } else {
            let mut recorder = context.recorder_on(*engine);
            with_buffer!(&half.handle, buffer => recorder.fill(buffer, value))?;
            queue.submit(&recorder.finish()?)?;
        }
        half.place.set(&vec![value; half.len()]);
        let bytes = match &view.handle {
            Handle::Host(buffer) => buffer.read()?.to_vec(),
            other => with_buffer!(other, buffer => stream.download(buffer))?,
        };
        view.place.assert_holds(&bytes);
        Ok(())
    }
}
