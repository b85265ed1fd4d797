//! The operations that only sub-groups have: shuffles, votes, and block reads and writes.

use spirv::Op;

use super::group::{Participants, combiner, fold};
use super::value::Pointer;
use super::{Compiler, Expression};
use crate::engine::code::{Collective, Field, FoldRange, Register};
use crate::engine::error::Result;
use crate::engine::parse::{Operands, Type};
use crate::engine::scalar::{Int, Operation, Scalar, integer};

impl<'a> Compiler<'a> {
    pub(super) fn sub_group(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::GroupNonUniformBroadcast
            | Op::GroupNonUniformShuffle
            | Op::GroupNonUniformShuffleXor
            | Op::GroupNonUniformShuffleUp
            | Op::GroupNonUniformShuffleDown => self.shuffle(e.op, e.operands.skip(1))?,
            Op::SubgroupShuffleINTEL | Op::SubgroupShuffleXorINTEL => {
                self.shuffle(e.op, e.operands)?
            }
            Op::SubgroupShuffleDownINTEL | Op::SubgroupShuffleUpINTEL => self.shuffle_pair(e)?,
            Op::SubgroupBlockReadINTEL => {
                let (pointer, fields, align) = self.block_layout(e.operands, &e.ty)?;
                self.load_fields(pointer, fields, align)
            }
            Op::GroupNonUniformElect => {
                let lane = self.lane();
                let first = self.of_first(&[lane])[0];
                vec![self.out.compute(&integer::equal(), &[lane, first])]
            }
            Op::GroupNonUniformBroadcastFirst => {
                let value = self.operand(e.operands, 1)?;
                self.of_first(&value.registers)
            }
            Op::GroupNonUniformAll | Op::GroupNonUniformAny => {
                let combine = if e.op == Op::GroupNonUniformAll {
                    integer::and()
                } else {
                    integer::or()
                };
                let predicate = self.operand(e.operands, 1)?;
                self.of_active(combine, &predicate.registers)
            }
            Op::GroupNonUniformAllEqual => self.all_equal(e)?,
            Op::GroupNonUniformRotateKHR => self.rotate(e.operands.skip(1))?,
            _ => return Ok(None),
        }))
    }

    /// The OpenCL C function `intel_sub_group_{name}`, if it is a broadcast, reduction or scan. Those
    /// are for 8-bit and 16-bit integers, and the translator leaves them as calls.
    pub(super) fn narrow_collective(
        &mut self,
        name: &str,
        signed: bool,
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        let parse = || {
            let (range, operation) = name.rsplit_once('_')?;
            let range = match range {
                "reduce" => FoldRange::All,
                "scan_inclusive" => FoldRange::Inclusive,
                "scan_exclusive" => FoldRange::Exclusive,
                _ => return None,
            };
            let op = match (operation, signed) {
                ("add", _) => Op::GroupIAdd,
                ("min", true) => Op::GroupSMin,
                ("min", false) => Op::GroupUMin,
                ("max", true) => Op::GroupSMax,
                ("max", false) => Op::GroupUMax,
                _ => return None,
            };
            let (combine, identity) = combiner(op, &e.ty).ok()??;
            Some(fold(combine, identity, range))
        };
        let (collective, index) = match (name, parse()) {
            ("broadcast", _) => (Collective::Shuffle, self.operand(e.operands, 1)?.single()?),
            (_, Some(fold)) => (fold, self.out.constant(0)),
            (_, None) => return Ok(None),
        };
        let values = self.operand(e.operands, 0)?.registers;
        Ok(Some(self.collective(
            Participants::SubGroup,
            &collective,
            &values,
            index,
        )))
    }

    /// Combines the values of the active work items.
    pub(super) fn of_active(&mut self, combine: Operation, values: &[Register]) -> Vec<Register> {
        let unused = self.out.constant(0);
        self.collective(
            Participants::Active,
            &fold(combine, 0, FoldRange::All),
            values,
            unused,
        )
    }

    /// The values of the first active work item.
    fn of_first(&mut self, values: &[Register]) -> Vec<Register> {
        let unused = self.out.constant(0);
        self.collective(Participants::Active, &Collective::First, values, unused)
    }

    fn all_equal(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let value = self.operand(e.operands, 1)?;
        let equal = match value.ty.scalar()? {
            Scalar::Int(_) => integer::equal(),
            Scalar::Float(float) => float.equal(),
        };
        let first = self.of_first(&value.registers);
        let same = self.out.map(&equal, &[&first[..], &value.registers])?;
        let same = self.out.reduce(&integer::and(), &same)?;
        Ok(self.of_active(integer::and(), &[same]))
    }

    pub(super) fn shuffle(&mut self, op: Op, operands: Operands<'a>) -> Result<Vec<Register>> {
        let (value, mut index) = (
            self.operand(operands, 0)?,
            self.operand(operands, 1)?.single()?,
        );
        let relative = match op {
            Op::GroupNonUniformShuffleXor | Op::SubgroupShuffleXorINTEL => Some(integer::xor()),
            Op::GroupNonUniformShuffleUp => Some(integer::subtract(Int::I32)),
            Op::GroupNonUniformShuffleDown => Some(integer::add(Int::I32)),
            _ => None,
        };
        if let Some(relative) = relative {
            let lane = self.lane();
            index = self.out.compute(&relative, &[lane, index]);
        }
        Ok(self.collective(
            Participants::Active,
            &Collective::Shuffle,
            &value.registers,
            index,
        ))
    }

    /// Each work item takes the value of a later one in its cluster, wrapping around at the end.
    fn rotate(&mut self, operands: Operands<'a>) -> Result<Vec<Register>> {
        let last = match operands.0.len() {
            3 => self.cluster_size(operands, 2)? as u64 - 1,
            _ => u64::from(self.sub_group_size) - 1,
        };
        let source = move |lane: u64, delta, _| lane & !last | lane.wrapping_add(delta) & last;
        let position = [self.lane(), self.operand(operands, 1)?.single()?];
        let index = (self.out).compute(&Operation::with_shared_loop(source), &position);
        let value = self.operand(operands, 0)?;
        Ok(self.collective(
            Participants::Active,
            &Collective::Shuffle,
            &value.registers,
            index,
        ))
    }

    /// Intel's shuffles up and down, which index into the concatenation of two operands across the
    /// sub-group.
    fn shuffle_pair(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let size = u64::from(self.sub_group_size);
        let up = e.op == Op::SubgroupShuffleUpINTEL;
        let position = Operation::with_shared_loop(move |lane, delta, _| match up {
            true => lane.wrapping_add(size).wrapping_sub(delta),
            false => lane.wrapping_add(delta),
        });
        let operands = [self.lane(), self.operand(e.operands, 2)?.single()?];
        let position = self.out.compute(&position, &operands);
        // A position beyond both operands stays out of range.
        let (mask, half) = (self.out.constant(!size), self.out.constant(size));
        let index = self.out.compute(&integer::and(), &[position, mask]);
        let mut choices = vec![vec![self.out.compute(&integer::and(), &[position, half])]];
        for value in self.operands(e.operands, 2)?.iter().rev() {
            choices.push(self.collective(
                Participants::Active,
                &Collective::Shuffle,
                &value.registers,
                index,
            ));
        }
        self.out.map(&Operation::select(), &choices)
    }

    pub(super) fn block_write(&mut self, operands: Operands<'a>) -> Result<()> {
        let value = self.operand(operands, 1)?;
        let (pointer, fields, align) = self.block_layout(operands, &value.ty)?;
        let parts: Vec<_> = fields
            .into_iter()
            .zip(value.registers.iter().copied())
            .collect();
        self.store_fields(pointer, &parts, align);
        Ok(())
    }

    /// A work item's part of a block: component `i` is element `lane + i × sub-group size`.
    fn block_layout(
        &mut self,
        operands: Operands<'a>,
        ty: &Type,
    ) -> Result<(Pointer, Vec<Field>, u64)> {
        let size = ty.scalar()?.size();
        let (block, lane) = (self.operand(operands, 0)?.pointer()?, self.lane());
        let step = size * self.sub_group_size as usize;
        let fields = (0..ty.registers).map(|index| Field {
            offset: index * step,
            size,
        });
        self.synchronize(Participants::SubGroup);
        let pointer = self.offset(block, lane, Int::I64, size as u64);
        Ok((pointer, fields.collect(), size as u64))
    }
}
