//! Turns the seam's steps into a list's commands, the same way for a stream and for a recording.

mod copy;
mod fill;
mod recording;

pub(super) use recording::Recording;

use super::ffi::{CommandList, MemoryRange, StagingSlice};
use super::objects::Objects;
use crate::protocol::Step;
use crate::types::{Result, Span};

/// Where the commands of one step go.
pub(super) trait CommandSink {
    /// The list, for a command that is about to be appended.
    fn list(&mut self) -> Result<&mut CommandList>;

    /// The list, for a copy that may have host memory on one side.
    fn list_for_copy(&mut self) -> Result<&mut CommandList> {
        self.list()
    }

    /// Host memory that lasts until the step has run. A step asks at most once, before it appends.
    fn stage(&mut self, len: usize) -> Result<StagingSlice>;

    /// The longest pattern that the list fills with.
    fn max_fill_pattern(&self) -> u64;

    /// Overwrites `to` with the bytes that `write` puts into staging.
    fn upload(
        &mut self,
        to: MemoryRange,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let from = self.stage(to.len() as usize)?.fill(write)?;
        copy::copy(self.list_for_copy()?, from, to)
    }
}

impl Objects {
    /// Appends a step's commands to a stream or to a recording.
    #[inline]
    pub(super) fn append(&mut self, target: &mut impl CommandSink, step: &Step<'_>) -> Result<()> {
        let region = |span: &Span| self.region(*span);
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
}
