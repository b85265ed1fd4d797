//! Turns the protocol's [`Step`]s (launches, copies, fills, barriers and hints) into the commands of a
//! list. The same code serves streams and recorded lists, through the [`CommandAppender`] trait.

mod changes;
mod copy;
mod fill;
mod list_copy;
mod recorded;
mod recording;

pub(super) use list_copy::ListCopy;
pub(super) use recorded::RecordedCommands;
pub(super) use recording::Recording;

use super::ffi::{CommandList, Event, MemoryRange, StagingSlice};
use super::objects::ObjectTable;
use crate::protocol::Step;
use crate::types::{Result, Span};

/// The destination of one step's commands: a stream, or a list that is being recorded.
pub(super) trait CommandAppender {
    /// Returns the list, for a command that is about to be appended.
    fn list_for_next_command(&mut self) -> Result<&mut CommandList>;

    /// Returns the list, for a copy whose source or destination may be host memory.
    fn list_for_copy(&mut self) -> Result<&mut CommandList> {
        self.list_for_next_command()
    }

    /// Returns unused staging memory that stays allocated until the step has run. A step calls this
    /// at most once, before it appends any command.
    fn stage(&mut self, len: usize) -> Result<StagingSlice>;

    /// The longest pattern that the list's fill command accepts.
    fn max_fill_pattern(&self) -> u64;

    /// Overwrites `to` with the bytes that `write` puts into staging.
    #[allow(
        unsafe_code,
        reason = "staging memory must not be written while it is in use"
    )]
    fn upload(
        &mut self,
        to: MemoryRange,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let slice = self.stage(to.len() as usize)?;
        // SAFETY: the slice has just been taken, so no command uses it yet.
        let from = unsafe { slice.fill(write) }?;
        copy::copy(self.list_for_copy()?, from, to)
    }
}

impl ObjectTable {
    /// Like [`append`](Self::append), but a launch signals `event`. Any other step is timed by the
    /// list: see [`CommandList::time_next_command`].
    pub(super) fn append_timed(
        &self,
        target: &mut impl CommandAppender,
        step: &Step<'_>,
        event: &Event,
    ) -> Result<()> {
        match step {
            Step::Launch(launch) => {
                self.launch(target.list_for_next_command()?, launch, Some(event))
            }
            Step::LaunchWithExtras(launch, extras) => self.launch_with_extras(
                target.list_for_next_command()?,
                launch,
                extras,
                Some(event),
            ),
            step => self.append(target, step),
        }
    }

    /// Appends a step's commands to a stream or to a recording.
    #[inline]
    pub(super) fn append(&self, target: &mut impl CommandAppender, step: &Step<'_>) -> Result<()> {
        let range = |span: &Span| self.range(*span);
        match step {
            Step::Launch(launch) => self.launch(target.list_for_next_command()?, launch, None),
            Step::Copy { from, to } => {
                copy::copy(target.list_for_copy()?, range(from)?, range(to)?)
            }
            Step::CopyRegion {
                from,
                from_pitch,
                to,
                to_pitch,
                extent,
            } => {
                let (from, to) = ((range(from)?, *from_pitch), (range(to)?, *to_pitch));
                copy::copy_box(target.list_for_copy()?, from, to, *extent)
            }
            Step::Fill { to, pattern } => fill::fill(target, range(to)?, pattern),
            Step::Barrier => target.list_for_next_command()?.barrier(None),
            Step::LaunchWithExtras(launch, extras) => {
                self.launch_with_extras(target.list_for_next_command()?, launch, extras, None)
            }
            Step::Prefetch(span) => target.list_for_next_command()?.prefetch(range(span)?),
            Step::Advise(span, advice) => target
                .list_for_next_command()?
                .advise(range(span)?, *advice),
        }
    }
}
