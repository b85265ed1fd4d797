//! Copies from memory to memory, with the optional checks.

use super::Checker;
use super::accesses::Target;
use super::history::Kind;
use super::races::Single;
use super::registers::Origin;
use super::shadow::Use;
use crate::engine::Fault;
use crate::engine::code::Instruction;
use crate::engine::fault::Trap;
use crate::engine::run::access::Memory;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::view::{Access, AccessKind};

impl Checker<'_> {
    pub(super) fn copy_each(
        &mut self,
        batch: &Batch,
        instruction: &Instruction,
        mut active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        self.require_copy_operands(batch, instruction, active, memory)?;
        active.try_for_each(|lane| {
            let copied = self.copy(batch, instruction, lane, batch.first_item + lane, memory);
            copied.map_err(|fault| Trap { lane, fault })
        })
    }

    /// Every operand of a copy goes into an address.
    pub(super) fn require_copy_operands(
        &self,
        batch: &Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &Memory<'_>,
    ) -> Result<(), Trap> {
        let mut operands = instruction.inputs[..8].iter();
        operands.try_for_each(|&input| {
            self.require_initialised(batch, input, active, Use::Address, memory)
        })
    }

    /// Copies with the operands of `lane`, and records that as the work of `item`.
    pub(super) fn copy(
        &mut self,
        batch: &Batch,
        instruction: &Instruction,
        lane: usize,
        item: usize,
        memory: &mut Memory<'_>,
    ) -> Result<(), Fault> {
        let input = |index: usize| batch.registers[instruction.inputs[index]][lane];
        let [mut to, mut from, size, count] = [0, 2, 4, 5].map(input);
        if size == 0 {
            return Ok(());
        }
        let tags = [memory.tag(to, input(1)), memory.tag(from, input(3))];
        let locate = |address, tag, kind| {
            let access = Access::new(kind, size, 1);
            let (bytes, offset) = memory.locate_one(&batch.private, address, tag, lane, access)?;
            let (view, site) = (memory.view(tag), instruction.site);
            Ok::<_, Fault>((
                Target {
                    tag,
                    view,
                    bytes,
                    site,
                },
                offset,
            ))
        };
        for _ in 0..count {
            self.plan.check_running()?;
            let (source, read_at) = locate(from, tags[1], AccessKind::Read)?;
            let (target, write_at) = locate(to, tags[0], AccessKind::Write)?;
            let size = size as usize;
            if let Some(offset) =
                self.copy_shadow(batch, (&target, write_at), (&source, read_at), size)
            {
                let origin = Origin::Read {
                    tag: source.tag as u32,
                    site: source.site,
                    item: item as u16,
                    size: 1,
                    address: from + offset as u64,
                };
                return Err(self.uninitialised(origin, Use::Stored, memory));
            }
            let step = 1 << (read_at | write_at | size | 8).trailing_zeros();
            let parts = (0..size).step_by(step);
            let reads = parts.clone().map(|done| Single {
                item,
                offset: read_at + done,
                value: 0,
            });
            let writes = parts.map(|done| Single {
                item,
                offset: write_at + done,
                value: source.bytes.load(read_at + done, step),
            });
            (self.observe(&source, Kind::Read, step, reads))
                .and_then(|()| self.observe(&target, Kind::Write, step, writes))
                .map_err(|(_, fault)| fault)?;
            (to, from) = (to.wrapping_add(input(6)), from.wrapping_add(input(7)));
        }
        Ok(())
    }
}
