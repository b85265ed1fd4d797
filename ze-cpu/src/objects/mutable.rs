//! The launches of a mutable command list that can be changed.

use std::sync::Arc;

use ze_sys::*;

use super::Kernel;
use crate::error::{Error, Result, require};
use crate::work::{Command, Launch, Operation};

/// The launches that have a command id, which is the index here plus one.
#[derive(Debug, Default)]
pub(super) struct MutableLaunches {
    launches: Vec<MutableLaunch>,
    /// The kinds of change that the next launch allows, if an id has been taken for it.
    next_flags: Option<u32>,
    /// The launches that have been changed since the list was last closed.
    changed: Vec<usize>,
}

/// The current settings of one launch.
#[derive(Debug)]
pub(crate) struct MutableLaunch {
    pub kernel: Kernel,
    pub group_count: [u32; 3],
    flags: u32,
    /// Its index among the list's commands.
    position: usize,
}

impl MutableLaunches {
    pub fn next_id(&mut self, flags: u32) -> u64 {
        self.next_flags = Some(flags);
        self.launches.len() as u64 + 1
    }

    /// Gives the launch that is about to be appended at `position` the id that was taken for it, if
    /// there is one.
    pub fn note(&mut self, position: usize, kernel: &Kernel, launch: &Launch) -> Result {
        let Some(flags) = self.next_flags.take() else {
            return Ok(());
        };
        if launch.indirect_counts.is_some() {
            return Err(Error::not_implemented("changing an indirect launch"));
        }
        self.launches.push(MutableLaunch {
            kernel: kernel.snapshot()?,
            group_count: launch.group_count,
            flags,
            position,
        });
        Ok(())
    }

    /// Returns a launch for a change of the kind `flag`.
    pub fn change(&mut self, id: u64, flag: u32) -> Result<&mut MutableLaunch> {
        let (index, code) = (
            id.wrapping_sub(1) as usize,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
        );
        require!(
            index < self.launches.len(),
            code,
            "no launch has the command id {id}"
        );
        let launch = &mut self.launches[index];
        require!(
            launch.flags & flag != 0,
            code,
            "command {id} allows the changes {:#x}, and not {flag:#x}",
            launch.flags
        );
        if self.changed.last() != Some(&index) {
            self.changed.push(index);
        }
        Ok(launch)
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Checks each changed launch, and replaces its command.
    pub fn commit(&mut self, commands: &mut [Arc<Command>]) -> Result {
        for launch in self.changed.iter().map(|&index| &self.launches[index]) {
            let old = &mut commands[launch.position];
            *old = Arc::new(Command {
                operation: Operation::Launch(launch.kernel.launch(launch.group_count)?),
                waits: old.waits.clone(),
                signal: old.signal.clone(),
            });
        }
        self.changed.clear();
        Ok(())
    }
}
