//! Atomics and fences. Every atomic is sequentially consistent, whatever its scope and semantics.

use spirv::Op;

use super::transfer::layout;
use super::{Compiler, Expression};
use crate::engine::code::{Action, AtomicKind, Check, Field, Layout, Register};
use crate::engine::error::Result;
use crate::engine::parse::Operands;
use crate::engine::scalar::{Operation, integer};

/// An atomic flag is a 32-bit integer.
const FLAG_SIZE: usize = 4;

impl<'a> Compiler<'a> {
    fn fence(&mut self) {
        self.out.emit(Action::Fence, &[], 0);
    }

    pub(super) fn memory_barrier(&mut self) {
        self.for_races(Check::Fence);
        self.fence();
    }

    pub(super) fn atomic_store(&mut self, op: Op, operands: Operands<'a>) -> Result<()> {
        let mut inputs = self.operand(operands, 0)?.pointer()?.registers();
        let (size, bits) = if op == Op::AtomicFlagClear {
            (FLAG_SIZE, self.out.constant(0))
        } else {
            let value = self.operand(operands, 3)?;
            (value.ty.scalar()?.size(), value.single()?)
        };
        inputs.push(bits);
        self.note_release(operands, 2)?;
        self.fence();
        self.out
            .emit(Action::Store(atomic_layout(size)), &inputs, 0);
        self.fence();
        Ok(())
    }

    pub(super) fn atomic(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        let extreme = |signed, larger| Ok(integer::extreme(e.ty.int()?, signed, larger));
        let update: Result<Operation> = match e.op {
            Op::AtomicLoad => {
                let pointer = self.operand(e.operands, 0)?.pointer()?;
                let action = Action::Load(atomic_layout(e.ty.scalar()?.size()));
                let bits = self.out.emit(action, &pointer.registers(), 1);
                self.fence();
                return self.gather(&e.ty, &bits).map(Some);
            }
            Op::AtomicExchange | Op::AtomicFlagTestAndSet => {
                Ok(Operation::with_shared_loop(|_, new, _| new))
            }
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => {
                Ok(Operation::with_shared_loop(|old, new, expected| {
                    if old == expected { new } else { old }
                }))
            }
            Op::AtomicIAdd | Op::AtomicIIncrement => e.ty.int().map(integer::add),
            Op::AtomicISub | Op::AtomicIDecrement => e.ty.int().map(integer::subtract),
            Op::AtomicSMin => extreme(true, false),
            Op::AtomicSMax => extreme(true, true),
            Op::AtomicUMin => extreme(false, false),
            Op::AtomicUMax => extreme(false, true),
            Op::AtomicAnd => Ok(integer::and()),
            Op::AtomicOr => Ok(integer::or()),
            Op::AtomicXor => Ok(integer::xor()),
            Op::AtomicFAddEXT => e.ty.float().map(|float| float.add()),
            Op::AtomicFMinEXT => e.ty.float().map(|float| float.extreme(false)),
            Op::AtomicFMaxEXT => e.ty.float().map(|float| float.extreme(true)),
            _ => return Ok(None),
        };
        let mut scalar = |index| self.operand(e.operands, index)?.single();
        let values = match e.op {
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => [scalar(4)?, scalar(5)?],
            Op::AtomicIIncrement | Op::AtomicIDecrement | Op::AtomicFlagTestAndSet => {
                [self.out.constant(1); 2]
            }
            _ => [scalar(3)?; 2],
        };
        let is_flag = e.op == Op::AtomicFlagTestAndSet;
        let size = if is_flag {
            FLAG_SIZE
        } else {
            e.ty.scalar()?.size()
        };
        let inputs = [
            self.operand(e.operands, 0)?.pointer()?.registers(),
            values.into(),
        ]
        .concat();
        let update = update?;
        let kind = match e.op {
            Op::AtomicExchange | Op::AtomicFlagTestAndSet => AtomicKind::Exchange,
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => {
                AtomicKind::CompareExchange
            }
            _ => AtomicKind::Arithmetic,
        };
        self.note_release(e.operands, 2)?;
        let old = self
            .out
            .emit(Action::Atomic { size, update, kind }, &inputs, 1);
        if is_flag {
            let is_set = Operation::with_shared_loop(|old, _, _| u64::from(old != 0));
            return Ok(Some(vec![self.out.compute(&is_set, &old)]));
        }
        Ok(Some(old))
    }
}

fn atomic_layout(size: usize) -> Layout {
    Layout {
        is_atomic: true,
        ..layout(vec![Field { offset: 0, size }], size as u64)
    }
}
