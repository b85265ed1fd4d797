//! A growable buffer and its model. A recovery keeps its length, and what was saved within that.

use std::ops::Range;

use fastrand::Rng;
use ze_safe::{Buffer, Context, Error, GrowableBuffer, Result, Stream};
use ze_workspace::{Words, assert_error, stir, test_driver};

use super::cells::{Cell, IsBroken};

const CELLS: usize = 10;
/// The words in a cell of a large buffer, whose ninth cell is in a second piece of memory.
const LARGE_CELL: usize = 64 << 10;

pub struct Growing {
    buffer: GrowableBuffer<u32>,
    cell_len: usize,
    /// A cell for all of the capacity. Those beyond the end are zero, and may be marked as scratch.
    cells: Vec<Cell>,
}

impl Growing {
    /// Returns `None` on Intel's driver 22.43, which has no virtual memory.
    pub fn new(context: &Context, rng: &mut Rng) -> Result<Option<Self>> {
        if test_driver() == "old" {
            return Ok(None);
        }
        let cell_len = match rng.u8(..8) {
            0 => LARGE_CELL,
            _ => rng.usize(1..5),
        };
        let mut growing = Self {
            buffer: context.growable_buffer(CELLS * cell_len)?,
            cell_len,
            cells: vec![Cell::default(); CELLS],
        };
        growing.forget_cells_beyond_the_end();
        Ok(Some(growing))
    }

    fn len(&self) -> usize {
        self.buffer.len() / self.cell_len
    }

    fn slice(&self, cells: Range<usize>) -> Buffer<u32> {
        let words = cells.start * self.cell_len..cells.end * self.cell_len;
        self.buffer.slice(words).unwrap()
    }

    fn forget_cells_beyond_the_end(&mut self) {
        let len = self.len();
        for cell in &mut self.cells[len..] {
            cell.write(Some(0));
            cell.checkpoint = None;
        }
    }

    /// Takes a random step. The only error that it returns is the death of the worker.
    pub fn step(&mut self, stream: &Stream, words: &Words, rng: &mut Rng) -> Result<()> {
        if self.len() == 0 || rng.u8(..3) == 0 {
            return self.resize(stream, rng.usize(..=CELLS));
        }
        let (start, value) = (rng.usize(..self.len()), rng.u32(1..));
        let range = start..rng.usize(start + 1..=self.len());
        let (slice, len) = (self.slice(range.clone()), self.len());
        match rng.u8(..8) {
            0..=1 => {
                let result = stream.fill(&slice, value);
                self.note_write(range, result, |_| Some(value))
            }
            2 if self.cell_len < LARGE_CELL => {
                let result = stream.launch(&words.stir, self.buffer.len(), (&self.buffer, value));
                match self.unless_lost(0..len, result).transpose() {
                    Some(result) => self.note_write(0..len, result, |it| Some(stir(it?, value))),
                    None => Ok(()),
                }
            }
            3..=4 => {
                let result = stream.checkpoint(&[&slice]);
                if self.unless_lost(range.clone(), result)?.is_some() {
                    let cells = self.cells[range].iter_mut();
                    cells.for_each(|it| (it.checkpoint, it.reload) = (it.value, None));
                }
                Ok(())
            }
            5 => {
                stream.write_with(&slice, move |_, chunk| {
                    chunk.fill(value);
                    Ok(())
                })?;
                for cell in &mut self.cells[range] {
                    cell.write(Some(value));
                    (cell.checkpoint, cell.reload) = (None, Some((value, IsBroken::default())));
                }
                Ok(())
            }
            6 if rng.u8(..4) == 0 => {
                self.buffer.mark_as_scratch()?;
                self.cells.iter_mut().for_each(|it| it.is_scratch = true);
                Ok(())
            }
            _ => range.into_iter().try_for_each(|it| self.check(stream, it)),
        }
    }

    fn resize(&mut self, stream: &Stream, len: usize) -> Result<()> {
        let (before, old_slice) = (self.len(), self.slice(0..self.len()));
        let result = self.buffer.resize(len * self.cell_len);
        // If the worker has died, the buffer has one of the two lengths.
        assert!(self.len() == len || result.is_err() && self.len() == before);
        self.forget_cells_beyond_the_end();
        result?;
        if len < before {
            match stream.fill(&old_slice, 1) {
                Err(error) if error.needs_recovery() => return Err(error),
                result => assert_error!(result, Error::Invalid { .. }, "shrunk"),
            };
        }
        Ok(())
    }

    fn note_write(
        &mut self,
        range: Range<usize>,
        result: Result<()>,
        new_value: impl Fn(Option<u32>) -> Option<u32>,
    ) -> Result<()> {
        for cell in &mut self.cells[range] {
            match result {
                Ok(()) => cell.write(new_value(cell.value)),
                Err(_) => cell.may_be_written = true,
            }
        }
        result
    }

    /// Checks that an operation that reads the cells was refused if, and only if, one is lost.
    fn unless_lost<T>(&self, range: Range<usize>, result: Result<T>) -> Result<Option<T>> {
        let is_lost = self.cells[range.clone()]
            .iter()
            .any(|it| it.value.is_none());
        match (is_lost, result) {
            (false, Ok(value)) => Ok(Some(value)),
            (true, Ok(_)) => panic!("cells {range:?} of the growable buffer should be lost"),
            (true, Err(Error::ContentsLost { .. })) => Ok(None),
            (_, Err(error)) => Err(error),
        }
    }

    fn check(&self, stream: &Stream, index: usize) -> Result<()> {
        let result = stream.download(&self.slice(index..index + 1));
        if let Some(words) = self.unless_lost(index..index + 1, result)? {
            let expected = [self.cells[index].value.unwrap()].repeat(self.cell_len);
            assert!(words == expected, "cell {index} of the growable buffer");
        }
        Ok(())
    }

    /// Updates the model for a recovery that has just happened, and compares the buffer with it.
    pub fn check_recovery(&mut self, stream: &Stream) -> Result<()> {
        for index in 0..self.len() {
            let slice = self.slice(index..index + 1);
            self.cells[index].recover(|| stream.download(&slice))?;
            self.check(stream, index)?;
        }
        Ok(())
    }
}
