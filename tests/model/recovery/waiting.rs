//! The steps that leave a guard or a future open while something else happens: it is finished later,
//! is dropped, or outlives the worker.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use pollster::block_on;
use ze_safe::{Promise, Result, Stream};

use super::cells::Place;
use super::crash;
use super::program::Program;

/// Polls a future that has to wait, and returns its error if it fails instead.
fn start<T>(future: Pin<&mut impl Future<Output = Result<T>>>) -> Result<()> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Pending => Ok(()),
        Poll::Ready(Ok(_)) => panic!("the future didn't wait"),
        Poll::Ready(Err(error)) => Err(error),
    }
}

impl Program {
    /// A new stream, which runs nothing until the promise is signalled.
    fn held_stream(&self) -> Result<(Stream, Promise)> {
        let context = self.stream.context();
        let (stream, event) = (context.stream()?, context.event());
        let promise = event.promise()?;
        stream.wait(&event).map(|()| (stream, promise))
    }

    /// Sometimes kills the worker and recovers, and then returns the error.
    fn maybe_crash_and_recover(&mut self) -> Result<()> {
        if self.rng.u8(..50) > 0 {
            return Ok(());
        }
        let error = crash(&self.runtime());
        self.runtime().recover()?;
        Err(error)
    }

    pub fn write_through_guard(&mut self, place: &Place) -> Result<()> {
        let (slice, values) = (self.slice(place), self.random_values(place));
        let result = self.note_outcome(place, slice.write());
        let Some(mut guard) = self.unless_lost(&[place], result)? else {
            return Ok(());
        };
        self.forget_guards();
        let outcome = self.maybe_crash_and_recover();
        guard.copy_from_slice(&self.words_of(place, &values));
        for (cell, value) in self.cells(place).iter_mut().zip(values) {
            cell.write(Some(value));
            cell.is_guarded = outcome.is_err();
        }
        self.restarts_with_guard = self.runtime().restarts();
        outcome
    }

    pub fn leave_guard_waiting(&mut self, place: &Place) -> Result<()> {
        // The guard has to wait for work on the whole buffer, which here only reads it.
        self.write_file(place)?;
        self.checkpoint(&Place {
            cells: place.cells.start..place.cells.start + 1,
            ..*place
        })?;
        let (slice, (held, promise)) = (self.slice(place), self.held_stream()?);
        held.copy(&slice, &held.context().device_buffer(slice.len())?)?;
        let mut waiting = pin!(slice.write_async());
        start(waiting.as_mut())?;
        if let Err(error) = self.maybe_crash_and_recover() {
            assert!(block_on(waiting).is_err());
            return Err(error);
        }
        promise.signal();
        if self.rng.bool() {
            let result = block_on(waiting);
            drop(self.note_outcome(place, result)?);
            (self.cells(place).iter_mut()).for_each(|it| it.write(it.value));
        }
        Ok(())
    }

    /// Starts a checkpoint, and may write the same cells before it finishes.
    pub fn leave_checkpoint_waiting(&mut self, place: &Place) -> Result<()> {
        let (slice, (held, promise)) = (self.slice(place), self.held_stream()?);
        let buffers = [&slice as _];
        let mut waiting = pin!(held.checkpoint_async(&buffers));
        let started = start(waiting.as_mut());
        if self.unless_lost(&[place], started)?.is_none() {
            return Ok(());
        }
        let before = self.cells(place).to_vec();
        if let Err(error) = self.maybe_crash_and_recover() {
            assert!(block_on(waiting).is_err());
            return Err(error);
        }
        promise.signal();
        let is_replaced = self.rng.bool();
        self.overwrite(place)?;
        if is_replaced {
            self.write_file(place)?;
        }
        if self.rng.bool() {
            block_on(waiting)?;
            let before = before.into_iter().filter(|_| !is_replaced);
            let cells = self.cells(place).iter_mut().zip(before);
            cells.for_each(|(cell, before)| cell.checkpoint = before.value);
        }
        Ok(())
    }

    /// Drops a `write_with` that is waiting for staging memory.
    pub fn cancel_write(&mut self, place: &Place) -> Result<()> {
        let (slice, (held, promise)) = (self.slice(place), self.held_stream()?);
        let filler = held.context().device_buffer::<u8>(256 << 10)?;
        let zeros = vec![0; filler.len()];
        let task = &mut Context::from_waker(Waker::noop());
        // These are more uploads than the staging memory holds. Those that have to wait are dropped.
        for _ in 0..80 {
            block_on(held.ready())?;
            if let Poll::Ready(result) = pin!(held.write_async(&filler, &zeros)).poll(task) {
                result?;
            }
        }
        let mut write = pin!(held.write_with_async(&slice, |_, _| Ok(())));
        start(write.as_mut())?;
        (self.cells(place).iter_mut()).for_each(|it| it.value = None);
        promise.signal();
        Ok(())
    }
}
