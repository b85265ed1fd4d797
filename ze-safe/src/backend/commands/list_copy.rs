//! One of the driver's copies of a recorded list.

#![allow(unsafe_code, reason = "a list must not be changed while it runs")]

use std::sync::Arc;

use super::RecordedCommands;
use super::changes::Change;
use crate::backend::ffi::{CommandId, Mutations};
use crate::backend::objects::ObjectTable;
use crate::protocol::Step;
use crate::types::{Error, Point, Result};

/// The steps of one version of a list. Versions share the steps that they have in common.
pub(super) type Steps = Arc<[Arc<Step<'static>>]>;

/// A closed list of the driver.
pub(crate) struct ListCopy {
    pub(super) commands: RecordedCommands,
    /// The point of its last replay.
    pub(super) last: Option<Point>,
    /// The steps that it holds. After an update these are out of date, and their buffers and kernels
    /// may have been destroyed.
    pub(super) steps: Steps,
    /// The value of [`ObjectTable::removals_and_resizes`] when it got those steps.
    removals_and_resizes: u64,
    /// If the list is mutable, the id of each step that can be changed. Otherwise this is empty.
    command_ids: Vec<Option<CommandId>>,
}

impl ListCopy {
    /// Records the steps into an empty list, which has to be mutable if any `mutations` are allowed.
    pub(super) fn record(
        mut commands: RecordedCommands,
        steps: &Steps,
        mutations: Mutations,
        objects: &ObjectTable,
    ) -> Result<Box<Self>> {
        let mut command_ids = Vec::new();
        for step in steps.iter() {
            if mutations != Mutations::NONE {
                let id = step
                    .as_direct_launch()
                    .map(|_| commands.list.next_command_id(mutations));
                command_ids.push(id.transpose()?);
            }
            objects.append(&mut commands, step)?;
            commands.context.report_progress();
        }
        commands.list.close()?;
        Ok(Box::new(Self {
            commands,
            last: None,
            steps: Arc::clone(steps),
            removals_and_resizes: objects.removals_and_resizes,
            command_ids,
        }))
    }

    pub(super) fn is_mutable(&self) -> bool {
        !self.command_ids.is_empty()
    }

    /// Whether the buffers and kernels that its steps use are certain to still exist, under the same
    /// ids.
    pub(super) fn objects_still_exist(&self, objects: &ObjectTable) -> bool {
        self.removals_and_resizes == objects.removals_and_resizes
    }

    /// Applies the changes that lead to `steps`. After an error, the copy must not be used.
    ///
    /// # Safety
    /// The copy isn't running, and [its objects still exist](Self::objects_still_exist). `changes`
    /// are those from its steps to `steps`, and are of the kinds that it was recorded with.
    pub(super) unsafe fn patch(
        &mut self,
        changes: &[(usize, Change<'_>)],
        steps: &Steps,
        objects: &ObjectTable,
    ) -> Result<()> {
        let list = &mut self.commands.list;
        for (step, change) in changes {
            let id = self.command_ids.get(*step).copied().flatten();
            let id = id.ok_or_else(|| Error::bug("a step that is not mutable was changed"))?;
            // SAFETY: together, the changes make the command equal to a `Launch` of the same kernel,
            // which is safe to run. The caller guarantees the rest.
            unsafe {
                match *change {
                    Change::Value(index, bytes) => list.mutate_value(id, index, bytes),
                    Change::Buffer(index, span) => {
                        list.mutate_buffer(id, index, objects.range(span)?)
                    }
                    Change::Offset(offset) => list.mutate_offset(id, offset),
                    Change::Shape { kernel, shape } => {
                        let groups = objects
                            .kernel(kernel)?
                            .borrow_mut()
                            .accepted_groups(shape)?;
                        list.mutate_groups(id, groups.count, groups.size)
                    }
                }
            }?;
        }
        if !changes.is_empty() {
            list.close_as_it_is()?;
        }
        self.steps = Arc::clone(steps);
        Ok(())
    }
}
