//! One program: its buffers with their models, and its ordinary reads and writes.

use std::ops::Range;

use fastrand::Rng;
use tempfile::TempDir;
use ze_safe::memory::Host;
use ze_safe::{Buffer, Context, Error, Result, Runtime, Stream};
use ze_workspace::{Words, stir};

use super::cells::{Cell, IsBroken, Place};
use super::growing::Growing;

const BUFFERS: usize = 3;
pub const CELLS: usize = 10;
/// The words in a cell of a large buffer, which is a quarter of a chunk.
pub const LARGE_CELL: usize = 16 << 10;

/// A buffer and its model. It is host memory, so that guards can be taken.
pub struct Modelled {
    pub buffer: Buffer<u32, Host>,
    pub cell_len: usize,
    pub cells: Vec<Cell>,
}

pub struct Program {
    pub rng: Rng,
    pub stream: Stream,
    pub buffers: Vec<Modelled>,
    pub folder: TempDir,
    /// The names of the files that are still where `write_file` found them.
    pub files: Vec<(String, IsBroken)>,
    /// The runtime's count of restarts when the last write guard was dropped.
    pub restarts_with_guard: u64,
    growing: Option<Growing>,
    words: Words,
}

impl Program {
    pub fn new(context: &Context, words: &Words, mut rng: Rng) -> Result<Self> {
        let mut program = Self {
            growing: Growing::new(context, &mut rng)?,
            rng,
            stream: context.stream()?,
            buffers: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
            files: Vec::new(),
            restarts_with_guard: 0,
            words: words.clone(),
        };
        for _ in 0..BUFFERS {
            let buffer = program.allocate()?;
            program.buffers.push(buffer);
        }
        Ok(program)
    }

    pub fn runtime(&self) -> Runtime {
        self.stream.context().device().runtime().clone()
    }

    /// Takes a random step. The only error that it returns is the death of the worker.
    pub fn step(&mut self) -> Result<()> {
        if let Some(growing) = &mut self.growing
            && self.rng.u8(..3) == 0
        {
            growing.step(&self.stream, &self.words, &mut self.rng)?;
        }
        let place = self.random_place();
        match self.rng.u8(..24) {
            0..=1 => self.check(&place),
            2..=4 => self.overwrite(&place),
            5 => self.launch(&place),
            6 => self.write_through_guard(&place),
            7..=8 => self.strided_copy(&place),
            9..=11 => self.checkpoint(&place),
            12..=14 => self.write_with(&place),
            15..=16 => self.write_file(&place),
            17 => self.change_a_file(),
            18 => self.discard_or_mark_as_scratch(&place),
            19 => self.allocate().map(|it| self.buffers[place.buffer] = it),
            20..=21 => self.leave_checkpoint_waiting(&place),
            22 => self.leave_guard_waiting(&place),
            _ if self.rng.u8(..64) == 0 => self.cancel_write(&place),
            _ => self.check(&place),
        }
    }

    fn allocate(&mut self) -> Result<Modelled> {
        let cell_len = match self.rng.u8(..8) {
            0 => LARGE_CELL,
            _ => self.rng.usize(1..5),
        };
        let zeroed = Cell {
            value: Some(0),
            ..Cell::default()
        };
        Ok(Modelled {
            buffer: self.stream.context().host_buffer(CELLS * cell_len)?,
            cell_len,
            cells: vec![zeroed; CELLS],
        })
    }

    pub fn random_place(&mut self) -> Place {
        let start = self.rng.usize(..CELLS) * self.rng.usize(..2);
        Place {
            buffer: self.rng.usize(..BUFFERS),
            cells: start..self.rng.usize(start + 1..=CELLS),
        }
    }

    pub fn slice(&self, place: &Place) -> Buffer<u32, Host> {
        let Modelled {
            buffer, cell_len, ..
        } = &self.buffers[place.buffer];
        let Range { start, end } = place.cells;
        buffer.slice(start * cell_len..end * cell_len).unwrap()
    }

    pub fn cells(&mut self, place: &Place) -> &mut [Cell] {
        &mut self.buffers[place.buffer].cells[place.cells.clone()]
    }

    /// The words of a place whose cells have these values.
    pub fn words_of(&self, place: &Place, values: &[u32]) -> Vec<u32> {
        let cell_len = self.buffers[place.buffer].cell_len;
        Vec::from_iter(values.iter().map(|&it| [it].repeat(cell_len))).concat()
    }

    pub fn random_values(&mut self, place: &Place) -> Vec<u32> {
        place.cells.clone().map(|_| self.rng.u32(1..)).collect()
    }

    /// Passes on the result of a write to a place, and tells the model if the worker died in it.
    pub fn note_outcome<T>(&mut self, place: &Place, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(Error::needs_recovery) {
            (self.cells(place).iter_mut()).for_each(|it| it.may_be_written = true);
        }
        result
    }

    /// Checks that an operation that reads the places was refused if, and only if, a cell is lost.
    pub fn unless_lost<T>(&mut self, places: &[&Place], result: Result<T>) -> Result<Option<T>> {
        let mut is_lost = |place| self.cells(place).iter().any(|it| it.value.is_none());
        match (places.iter().any(|place| is_lost(place)), result) {
            (false, Ok(value)) => Ok(Some(value)),
            (true, Ok(_)) => panic!("{places:?} should be lost"),
            (true, Err(Error::ContentsLost { .. })) => Ok(None),
            (_, Err(error)) => Err(error),
        }
    }

    fn check(&mut self, place: &Place) -> Result<()> {
        let result = self.stream.download(&self.slice(place));
        if let Some(words) = self.unless_lost(&[place], result)? {
            let values = Vec::from_iter(self.cells(place).iter().flat_map(|it| it.value));
            assert!(words == self.words_of(place, &values), "{place:?} differs");
        }
        Ok(())
    }

    pub fn overwrite(&mut self, place: &Place) -> Result<()> {
        let (slice, mut values) = (self.slice(place), self.random_values(place));
        let result = if self.rng.bool() {
            self.stream.write(&slice, &self.words_of(place, &values))
        } else {
            let value = values[0];
            values.fill(value);
            self.stream.fill(&slice, value)
        };
        self.note_outcome(place, result)?;
        let cells = self.cells(place).iter_mut().zip(values);
        cells.for_each(|(cell, value)| cell.write(Some(value)));
        Ok(())
    }

    fn launch(&mut self, place: &Place) -> Result<()> {
        let (slice, salt) = (self.slice(place), self.rng.u32(..));
        let result = (self.stream).launch(&self.words.stir, slice.len(), (&slice, salt));
        let result = self.note_outcome(place, result);
        if self.unless_lost(&[place], result)?.is_some() {
            let cells = self.cells(place).iter_mut();
            cells.for_each(|cell| cell.write(cell.value.map(|it| stir(it, salt))));
        }
        Ok(())
    }

    /// Overwrites every other cell of a place, on the stream or in a recorded list.
    fn strided_copy(&mut self, place: &Place) -> Result<()> {
        let (slice, value) = (self.slice(place), self.rng.u32(1..));
        let (width, rows) = (self.buffers[place.buffer].cell_len, place.cells.len() / 2);
        let source = self.stream.upload(&[value].repeat(width * rows))?;
        let (from, to) = (
            source.region([width, rows]),
            slice.region([2 * width, rows]),
        );
        let result = if self.rng.u8(..4) == 0 {
            let mut recorder = self.stream.context().recorder();
            recorder.copy_region(from, to, [width, rows])?;
            let (list, queue) = (recorder.finish()?, self.stream.context().queue()?);
            queue.submit(&list).map(drop)
        } else {
            self.stream.copy_region(from, to, [width, rows])
        };
        for cell in self.cells(place).iter_mut().step_by(2).take(rows) {
            match result {
                Ok(()) => cell.write(Some(value)),
                Err(_) => cell.may_be_written = true,
            }
        }
        result
    }

    /// Updates the model for a recovery that has just happened, and compares each buffer with it.
    pub fn check_recovery(&mut self) -> Result<()> {
        if self.restarts_with_guard != self.runtime().restarts() {
            self.forget_guards();
        }
        // The stream may report once that it has lost work.
        self.stream.barrier().or_else(|_| self.stream.barrier())?;
        if let Some(growing) = &mut self.growing {
            growing.check_recovery(&self.stream)?;
        }
        for buffer in 0..BUFFERS {
            let place = |cells| Place { buffer, cells };
            for index in 0..CELLS {
                let slice = self.slice(&place(index..index + 1));
                self.buffers[buffer].cells[index].recover(|| self.stream.download(&slice))?;
            }
            let lost = self.buffers[buffer]
                .cells
                .iter()
                .map(|it| it.value.is_none());
            let mut start = 0;
            // A download fails if any cell is lost, so each lost cell is checked by itself.
            for run in Vec::from_iter(lost).chunk_by(|a, b| !a && !b) {
                self.check(&place(start..start + run.len()))?;
                start += run.len();
            }
        }
        Ok(())
    }

    /// Records that the guards so far were dropped before the next recovery.
    pub fn forget_guards(&mut self) {
        let cells = self.buffers.iter_mut().flat_map(|it| &mut it.cells);
        cells.for_each(|it| it.is_guarded = false);
    }

    pub fn has_lost_reload(&self) -> bool {
        let mut cells = self.buffers.iter().flat_map(|it| &it.cells);
        cells.any(|it| it.has_broken_reload() && !it.may_be_written)
    }
}
