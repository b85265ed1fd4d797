//! The model of one buffer: what it holds now, and what a recovery would restore.
//!
//! A buffer is divided into *cells*, and every word of a cell has the same value. Four cells of a
//! large buffer make one chunk of a transfer, so a few numbers describe a transfer of several chunks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ze_safe::{Error, Result};

/// Whether a file or function would now fail to give its bytes again.
pub type IsBroken = Arc<AtomicBool>;

#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// The cell's value, or `None` if it is lost.
    pub value: Option<u32>,
    pub checkpoint: Option<u32>,
    pub reload: Option<(u32, IsBroken)>,
    pub is_scratch: bool,
    /// Whether the worker died during a write to the cell, which may or may not have been submitted.
    pub may_be_written: bool,
    /// Whether a write guard for the cell was held through the last recovery.
    pub is_guarded: bool,
}

impl Cell {
    pub fn write(&mut self, value: Option<u32>) {
        (self.value, self.reload, self.may_be_written) = (value, None, false);
    }

    /// Gives the cell its value after a recovery. If the worker died during a write to it, there are
    /// two right values, and its words from `download` decide.
    pub fn recover(&mut self, download: impl FnOnce() -> Result<Vec<u32>>) -> Result<()> {
        if self.may_be_written && self.restored() != self.restored_without_reload() {
            let found = match download() {
                Err(Error::ContentsLost { .. }) => None,
                result => Some(result?[0]),
            };
            if found != self.restored() {
                self.write(None);
            }
            self.may_be_written = false;
        }
        self.value = self.restored();
        Ok(())
    }

    pub fn has_broken_reload(&self) -> bool {
        let is_broken = |(_, broken): &(u32, IsBroken)| broken.load(Ordering::Relaxed);
        !self.is_guarded && self.reload.as_ref().is_some_and(is_broken)
    }

    /// The value after a recovery, if the cell's file or function still describes it.
    fn restored(&self) -> Option<u32> {
        match &self.reload {
            Some((value, _)) => (!self.is_guarded && !self.has_broken_reload()).then_some(*value),
            None => self.restored_without_reload(),
        }
    }

    /// The value after a recovery, if the cell has been written since its file or function wrote it.
    fn restored_without_reload(&self) -> Option<u32> {
        match self.checkpoint {
            Some(value) => (!self.is_guarded).then_some(value),
            None => self.is_scratch.then_some(0),
        }
    }
}

/// A range of the cells of one of a program's buffers.
#[derive(Clone, Debug)]
pub struct Place {
    pub buffer: usize,
    pub cells: Range<usize>,
}
