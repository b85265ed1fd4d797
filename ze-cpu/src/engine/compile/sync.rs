//! Atomics and fences. Every atomic is sequentially consistent, whatever its scope and semantics.

use spirv::Op;

use super::{Compiler, Expression};
use crate::engine::code::{Action, Field, Register};
use crate::engine::error::Result;
use crate::engine::parse::Operands;
use crate::engine::scalar::{Operation, integer};

/// An atomic flag is a 32-bit integer.
const FLAG: Field = Field { offset: 0, size: 4 };

impl<'a> Compiler<'a> {
    pub(super) fn fence(&mut self) {
        self.out.emit(Action::Fence, &[], 0);
    }

    pub(super) fn atomic_store(&mut self, op: Op, operands: Operands<'a>) -> Result<()> {
        let pointer = self.operand(operands, 0)?.pointer()?;
        self.fence();
        if op == Op::AtomicFlagClear {
            let zero = self.out.constant(0);
            self.store_fields(pointer, &[(FLAG, zero)], FLAG.size as u64);
        } else {
            let value = self.operand(operands, 3)?;
            self.store(pointer, &value, value.ty.align)?;
        }
        self.fence();
        Ok(())
    }

    pub(super) fn atomic(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        let extreme = |signed, larger| Ok(integer::extreme(e.ty.int()?, signed, larger));
        let update: Result<Operation> = match e.op {
            Op::AtomicLoad => {
                let pointer = self.operand(e.operands, 0)?.pointer()?;
                let value = self.load(pointer, &e.ty, e.ty.align)?;
                self.fence();
                return Ok(Some(value));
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
            FLAG.size
        } else {
            e.ty.scalar()?.size()
        };
        let inputs = [
            self.operand(e.operands, 0)?.pointer()?.registers(),
            values.into(),
        ]
        .concat();
        let update = update?;
        let old = self.out.emit(Action::Atomic { size, update }, &inputs, 1);
        if is_flag {
            let is_set = Operation::with_shared_loop(|old, _, _| u64::from(old != 0));
            return Ok(Some(vec![self.out.compute(&is_set, &old)]));
        }
        Ok(Some(old))
    }
}
