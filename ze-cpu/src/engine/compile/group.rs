//! Barriers, and the operations that a work-group or sub-group does together.

use spirv::{GroupOperation, Op, Scope, StorageClass};

use super::{Compiler, Expression};
use crate::engine::code::{Action, Check, Collective, Fences, FoldRange, Input, Register};
use crate::engine::error::{Result, bail};
use crate::engine::limits::SUB_GROUP_SIZES;
use crate::engine::parse::{Kind, Operands, Type};
use crate::engine::scalar::{Int, Operation, integer};

/// Which work items take part in an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Participants {
    Group,
    SubGroup,
    /// Only those work items of a sub-group that are active when the operation runs.
    Active,
}

impl<'a> Compiler<'a> {
    pub(super) fn barrier(&mut self, operands: Operands<'a>) -> Result<()> {
        let participants = self.execution_scope(operands)?;
        let fences = self.fences(operands, 2)?;
        self.barrier_with(participants, fences);
        Ok(())
    }

    pub(super) fn barrier_with(&mut self, participants: Participants, fences: Fences) {
        self.for_races(match participants {
            Participants::Group => Check::GroupBarrier(fences),
            Participants::SubGroup | Participants::Active => Check::SubGroupBarrier(fences),
        });
        self.synchronize(participants);
    }

    /// The first half of a split barrier, which matters only to the check for races.
    pub(super) fn arrive(&mut self, operands: Operands<'a>) -> Result<()> {
        if self.execution_scope(operands)? == Participants::Group {
            self.for_races(Check::Arrive);
        }
        Ok(())
    }

    /// The second half of a split barrier. It stops the work items as a whole barrier does.
    pub(super) fn wait_for_arrivals(&mut self, operands: Operands<'a>) -> Result<()> {
        if self.execution_scope(operands)? != Participants::Group {
            return self.barrier(operands);
        }
        let fences = self.fences(operands, 2)?;
        self.for_races(Check::WaitForArrivals(fences));
        self.synchronize(Participants::Group);
        Ok(())
    }

    /// An asynchronous copy is done at once, so waiting for it is only a barrier.
    pub(super) fn wait_for_copies(&mut self, operands: Operands<'a>) -> Result<()> {
        let participants = self.execution_scope(operands)?;
        if self.out.checks.any() && participants == Participants::Group {
            let mut inputs = self.operand(operands, 2)?.pointer()?.registers();
            inputs.push(self.operand(operands, 1)?.single()?);
            self.out
                .emit(Action::Check(Check::WaitForCopies), &inputs, 0);
        }
        self.barrier_with(
            participants,
            Fences {
                local: true,
                global: true,
            },
        );
        Ok(())
    }

    pub(super) fn group(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::GroupAsyncCopy => self.async_copy(e)?,
            Op::GroupBroadcast => {
                let participants = self.execution_scope(e.operands)?;
                let (value, position) =
                    (self.operand(e.operands, 1)?, self.operand(e.operands, 2)?);
                let size = self.triple(Input::GroupSize);
                let index = self.linear_index(&position.registers, &size);
                self.collective(participants, &Collective::Shuffle, &value.registers, index)
            }
            Op::GroupAll | Op::GroupAny => {
                let (participants, predicate) = (
                    self.execution_scope(e.operands)?,
                    self.operand(e.operands, 1)?,
                );
                let fold = match e.op {
                    Op::GroupAll => fold(integer::and(), 1, FoldRange::All),
                    _ => fold(integer::or(), 0, FoldRange::All),
                };
                let unused = self.out.constant(0);
                self.collective(participants, &fold, &predicate.registers, unused)
            }
            _ => {
                let Some((combine, identity)) = combiner(e.op, &e.ty)? else {
                    return Ok(None);
                };
                let range = match e.operands.choice(1, GroupOperation::from_u32)? {
                    GroupOperation::Reduce => FoldRange::All,
                    GroupOperation::InclusiveScan => FoldRange::Inclusive,
                    GroupOperation::ExclusiveScan => FoldRange::Exclusive,
                    GroupOperation::ClusteredReduce => {
                        FoldRange::Cluster(self.cluster_size(e.operands, 3)?)
                    }
                    other => bail!("the group operation {other:?} is not supported"),
                };
                let non_uniform = Op::GroupNonUniformIAdd..=Op::GroupNonUniformLogicalXor;
                let participants = match self.execution_scope(e.operands)? {
                    Participants::SubGroup if non_uniform.contains(&e.op) => Participants::Active,
                    participants => participants,
                };
                let (value, unused) = (self.operand(e.operands, 2)?, self.out.constant(0));
                self.collective(
                    participants,
                    &fold(combine, identity, range),
                    &value.registers,
                    unused,
                )
            }
        }))
    }

    /// The operand that gives the number of work items in a cluster.
    pub(super) fn cluster_size(&mut self, operands: Operands<'a>, index: usize) -> Result<usize> {
        let (size, limit) = (self.constant_value(operands, index)?, self.sub_group_size);
        if !size.is_power_of_two() {
            bail!("the cluster size {size} is not a power of two");
        }
        if size > limit.into() {
            let mut sizes = SUB_GROUP_SIZES.into_iter();
            self.better_sub_group_size = sizes.find(|&fitting| u64::from(fitting) == size);
            bail!("the cluster size {size} exceeds the sub-group size, {limit}");
        }
        Ok(size as usize)
    }

    /// The execution scope that is an instruction's first operand.
    fn execution_scope(&mut self, operands: Operands<'a>) -> Result<Participants> {
        match Scope::from_u32(self.constant_value(operands, 0)? as u32) {
            Some(Scope::Workgroup) => Ok(Participants::Group),
            Some(Scope::Subgroup) => Ok(Participants::SubGroup),
            _ => bail!("the execution scope must be Workgroup or Subgroup"),
        }
    }

    pub(super) fn synchronize(&mut self, participants: Participants) {
        match participants {
            Participants::Group => self.out.barrier(),
            Participants::SubGroup => drop(self.out.emit(Action::CheckConverged, &[], 0)),
            Participants::Active => {}
        }
    }

    /// A matrix is spread over every lane of a sub-group, so all of them have to exist and be active.
    pub(super) fn require_full_sub_group(&mut self) {
        self.out.emit(Action::CheckFull, &[], 0);
    }

    pub(super) fn collective(
        &mut self,
        participants: Participants,
        collective: &Collective,
        values: &[Register],
        index: Register,
    ) -> Vec<Register> {
        let action = match participants {
            Participants::Group => Action::Group,
            Participants::SubGroup | Participants::Active => Action::SubGroup,
        };
        let each = |&value| {
            self.out
                .emit(action(collective.clone()), &[value, index], 1)[0]
        };
        let results = values.iter().map(each).collect();
        self.synchronize(participants);
        results
    }

    /// The group's first work item does the whole copy.
    fn async_copy(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        if self.execution_scope(e.operands)? != Participants::Group {
            bail!("only a work-group can copy asynchronously");
        }
        let (target, source) = (self.operand(e.operands, 1)?, self.operand(e.operands, 2)?);
        let size = self.out.constant(self.module().pointee(&target.ty)?.size);
        let mut count = self.operand(e.operands, 3)?.single()?;
        if !self.out.checks.any() {
            let operands = [
                self.out.input(Input::LocalIndex),
                self.out.constant(0),
                count,
            ];
            count = self.out.compute(&Operation::select(), &operands);
        }
        let stride = self.operand(e.operands, 4)?.single()?;
        let stride = self
            .out
            .compute(&integer::multiply(Int::I64), &[stride, size]);
        // The stride applies to whichever side of the copy is in global memory.
        let layout = match target.ty.kind {
            Kind::Pointer(StorageClass::Workgroup) => [size, count, size, stride],
            _ => [size, count, stride, size],
        };
        let (target, source) = (target.pointer()?, source.pointer()?);
        let event = self.operand(e.operands, 5)?.single()?;
        if self.out.checks.any() {
            let inputs = [
                target.registers(),
                source.registers(),
                layout.into(),
                vec![event],
            ];
            return Ok(self
                .out
                .emit(Action::Check(Check::StartCopy), &inputs.concat(), 1));
        }
        self.copy_elements(target, source, layout);
        Ok(vec![event])
    }
}

pub fn fold(combine: Operation, identity: u64, range: FoldRange) -> Collective {
    Collective::Fold {
        combine,
        identity,
        range,
    }
}

/// The operation with which the reduction or scan `op` combines values, and that operation's
/// identity.
pub fn combiner(op: Op, ty: &Type) -> Result<Option<(Operation, u64)>> {
    let int_extreme = |signed, larger| {
        let int = ty.int()?;
        let identity = int.saturate(if larger { i128::MIN } else { i128::MAX }, signed);
        Ok((integer::extreme(int, signed, larger), identity))
    };
    let float_extreme = |larger| {
        let float = ty.float()?;
        let identity = float.nearest(if larger {
            f64::NEG_INFINITY
        } else {
            f64::INFINITY
        });
        Ok((float.extreme(larger), identity))
    };
    Ok(Some(match op {
        Op::GroupIAdd | Op::GroupNonUniformIAdd => (integer::add(ty.int()?), 0),
        Op::GroupIMulKHR | Op::GroupNonUniformIMul => (integer::multiply(ty.int()?), 1),
        Op::GroupFAdd | Op::GroupNonUniformFAdd => (ty.float()?.add(), 0),
        Op::GroupFMulKHR | Op::GroupNonUniformFMul => {
            (ty.float()?.multiply(), ty.float()?.nearest(1.0))
        }
        Op::GroupSMin | Op::GroupNonUniformSMin => int_extreme(true, false)?,
        Op::GroupSMax | Op::GroupNonUniformSMax => int_extreme(true, true)?,
        Op::GroupUMin | Op::GroupNonUniformUMin => int_extreme(false, false)?,
        Op::GroupUMax | Op::GroupNonUniformUMax => int_extreme(false, true)?,
        Op::GroupFMin | Op::GroupNonUniformFMin => float_extreme(false)?,
        Op::GroupFMax | Op::GroupNonUniformFMax => float_extreme(true)?,
        Op::GroupBitwiseAndKHR
        | Op::GroupLogicalAndKHR
        | Op::GroupNonUniformBitwiseAnd
        | Op::GroupNonUniformLogicalAnd => (integer::and(), ty.int()?.mask()),
        Op::GroupBitwiseOrKHR
        | Op::GroupLogicalOrKHR
        | Op::GroupNonUniformBitwiseOr
        | Op::GroupNonUniformLogicalOr => (integer::or(), 0),
        Op::GroupBitwiseXorKHR
        | Op::GroupLogicalXorKHR
        | Op::GroupNonUniformBitwiseXor
        | Op::GroupNonUniformLogicalXor => (integer::xor(), 0),
        _ => return Ok(None),
    }))
}
