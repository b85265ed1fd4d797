//! Turns the seam's steps into a list's commands, the same way for a stream and for a recording.

mod copy;
mod fill;
mod groups;
mod kernel;
mod recording;

pub(super) use kernel::Kernel;
pub(super) use recording::Recording;

use super::driver::{Allocation, CommandList, Event, Piece, Region};
use super::table::unknown;
use crate::Result;
use crate::id_map::IdMap;
use crate::seam::{Id, Launch, Span, Step};

/// Where the commands of one step go.
pub(super) trait Target {
    /// The list, for a command that is about to be appended.
    fn list(&mut self) -> Result<&mut CommandList>;

    /// The list, for a copy that may have host memory on one side.
    fn list_for_copy(&mut self) -> Result<&mut CommandList> {
        self.list()
    }

    /// Host memory that lasts until the step has run. A step asks at most once, before it appends.
    fn stage(&mut self, len: usize) -> Result<Piece>;

    /// The longest pattern that the list fills with.
    fn max_fill_pattern(&self) -> u64;

    /// Overwrites `to` with the bytes that `write` puts into staging.
    fn upload(&mut self, to: Region, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut piece = self.stage(to.len() as usize)?;
        write(piece.bytes_mut())?;
        copy::copy(self.list_for_copy()?, piece.region(), to)
    }
}

/// The allocations of a context.
#[derive(Default)]
pub(super) struct Memories {
    table: IdMap<Box<Allocation>>,
    frees: u64,
}

impl Memories {
    pub(super) fn insert(&mut self, id: Id, allocation: Allocation) {
        self.table.insert(id, allocation.into());
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Box<Allocation>> {
        self.table.remove(id).inspect(|_| self.frees += 1)
    }

    /// How many have been removed.
    #[inline]
    fn frees(&self) -> u64 {
        self.frees
    }

    #[inline(always)]
    pub(super) fn get(&self, id: Id) -> Result<&Allocation> {
        Ok(self
            .table
            .get(id)
            .ok_or_else(|| unknown("allocation", id))?)
    }

    #[inline(always)]
    pub(super) fn region(&self, span: Span) -> Result<Region> {
        Ok(self.get(span.memory)?.region(span.offset, span.len))
    }
}

/// All that a step can name.
#[derive(Default)]
pub(super) struct Operands {
    pub(super) kernels: IdMap<Box<Kernel>>,
    pub(super) memories: Memories,
}

impl Operands {
    #[inline]
    pub(super) fn append(&mut self, target: &mut impl Target, step: &Step<'_>) -> Result<()> {
        let region = |span: &Span| self.memories.region(*span);
        match step {
            Step::Launch(launch) => self.launch(target.list()?, launch, None),
            Step::Copy { from, to } => {
                copy::copy(target.list_for_copy()?, region(from)?, region(to)?)
            }
            Step::CopyRegion {
                from,
                from_pitch,
                to,
                to_pitch,
                extent,
            } => {
                let (from, to) = ((region(from)?, *from_pitch), (region(to)?, *to_pitch));
                copy::copy_box(target.list_for_copy()?, from, to, *extent)
            }
            Step::Fill { to, pattern } => fill::fill(target, region(to)?, pattern),
            Step::Barrier => target.list()?.barrier(None),
        }
    }

    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        list: &mut CommandList,
        launch: &Launch<'_>,
        timer: Option<&Event>,
    ) -> Result<()> {
        match self.kernels.get_mut(launch.kernel) {
            Some(kernel) => kernel.launch(list, launch, &self.memories, timer),
            None => Err(unknown("kernel", launch.kernel)),
        }
    }
}
