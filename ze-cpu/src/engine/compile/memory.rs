//! Variables, pointers, loads and stores.

use std::rc::Rc;

use spirv::{MemoryAccess, Op, StorageClass};

use super::link::Symbol;
use super::value::Pointer;
use super::{Compiler, Expression, Value};
use crate::engine::code::{Action, Check, Object, Register, Storage, UNTAGGED};
use crate::engine::error::{Result, bail};
use crate::engine::limits::MAX_PRIVATE_MEMORY;
use crate::engine::memory::Space;
use crate::engine::parse::{Function, Id, Kind, Operands, Type};
use crate::engine::scalar::{Int, Operation};

/// The largest variable, in members, that is worth keeping in registers.
const PROMOTED_PARTS: u64 = 32;

impl<'a> Compiler<'a> {
    pub(super) fn memory(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::Load => self.load_instruction(e)?,
            Op::AccessChain | Op::InBoundsAccessChain => self.access_chain(e, false)?,
            Op::PtrAccessChain | Op::InBoundsPtrAccessChain => self.access_chain(e, true)?,
            Op::PtrCastToGeneric | Op::GenericCastToPtr => {
                self.operand(e.operands, 0)?.pointer()?.registers()
            }
            Op::GenericCastToPtrExplicit => {
                let pointer = self.operand(e.operands, 0)?.pointer()?;
                let space = match e.operands.choice(1, StorageClass::from_u32)? {
                    StorageClass::Function => Space::Private,
                    StorageClass::Workgroup => Space::Local,
                    _ => Space::Global,
                };
                let keep =
                    move |address, part, _| if Space::of(address) == space { part } else { 0 };
                let operands = [vec![pointer.address], pointer.registers()];
                self.out
                    .map(&Operation::with_shared_loop(keep), &operands)?
            }
            Op::GenericPtrMemSemantics => {
                let pointer = self.operand(e.operands, 0)?.pointer()?;
                let semantics = |address, _, _| {
                    let semantics = match Space::of(address) {
                        Space::Local => spirv::MemorySemantics::WORKGROUP_MEMORY,
                        _ => spirv::MemorySemantics::CROSS_WORKGROUP_MEMORY,
                    };
                    semantics.bits().into()
                };
                vec![
                    self.out
                        .compute(&Operation::with_shared_loop(semantics), &[pointer.address]),
                ]
            }
            Op::PtrEqual | Op::PtrNotEqual | Op::PtrDiff => {
                let (a, b) = (self.operand(e.operands, 0)?, self.operand(e.operands, 1)?);
                let (op, int) = (e.op, e.ty.int()?);
                let stride = self.module().pointee(&a.ty)?.size.max(1) as i64;
                let compare = move |a: u64, b, _| match op {
                    Op::PtrDiff => int.wrap((a.wrapping_sub(b) as i64 / stride) as u64),
                    _ => u64::from((a == b) == (op == Op::PtrEqual)),
                };
                let addresses = [a.pointer()?.address, b.pointer()?.address];
                vec![
                    self.out
                        .compute(&Operation::with_shared_loop(compare), &addresses),
                ]
            }
            Op::SizeOf => {
                let pointer = self.operand(e.operands, 0)?;
                vec![self.out.constant(self.module().pointee(&pointer.ty)?.size)]
            }
            _ => return Ok(None),
        }))
    }

    /// Adds an object, and returns its tag.
    pub(super) fn object(
        &mut self,
        label: String,
        storage: Storage,
        constant: bool,
    ) -> Result<u64> {
        self.add_steps(label.len() as u64 / 8)?;
        self.objects.push(Object {
            label,
            storage,
            constant,
            uninitialised: Box::default(),
        });
        Ok(self.objects.len() as u64)
    }

    pub(super) fn constant_pointer(&mut self, address: u64, tag: u64) -> Pointer {
        Pointer {
            address: self.out.constant(address),
            tag: self.out.constant(tag),
        }
    }

    /// Allocates private memory that lasts until the current call returns.
    pub(super) fn private_object(&mut self, id: Id, size: u64) -> Result<Pointer> {
        let storage = Storage::Private {
            offset: self.private_top as usize,
            size: size as usize,
        };
        self.private_top += size.next_multiple_of(8);
        self.private_size = self.private_size.max(self.private_top);
        if self.private_size > MAX_PRIVATE_MEMORY {
            let size = self.private_size;
            bail!(
                "private variables take {size} bytes, more than the limit of {MAX_PRIVATE_MEMORY}"
            );
        }
        let source = self.frame.source;
        let name = self.linked.name(Symbol { source, id });
        let tag = self.object(format!("variable {name}"), storage, false)?;
        Ok(self.constant_pointer(Space::Private.address(tag), tag))
    }

    /// Records the ids that a function uses other than as the address of a load or store. A
    /// variable that isn't among them can be kept in registers, which is faster and preserves the
    /// tags of the pointers that it holds.
    pub(super) fn find_escapes(&mut self, function: &Function<'a>) {
        for block in &function.blocks {
            for instruction in block
                .phis
                .iter()
                .chain(&block.body)
                .chain([&block.terminator])
            {
                let operands = instruction.operands;
                let used = match instruction.op {
                    Op::Load | Op::Line | Op::LifetimeStart | Op::LifetimeStop => continue,
                    Op::ExtInst if self.is_ignored(operands) => continue,
                    Op::Store => operands.0.get(1..2).unwrap_or_default(),
                    Op::Variable => operands.skip(3).0,
                    // Literals are not told apart from ids. One that happens to equal a variable's
                    // id only keeps that variable in memory.
                    _ => operands.0,
                };
                self.frame.escaping.extend(used);
            }
        }
    }

    pub(super) fn variable(&mut self, operands: Operands<'a>) -> Result<()> {
        let (ty, id) = (self.module().ty(operands.word(0)?)?, operands.word(1)?);
        let pointee = self.module().pointee(&ty)?;
        let initial = operands.0.get(3).map(|&id| self.value(id)).transpose()?;
        if pointee.parts <= PROMOTED_PARTS && !self.frame.escaping.contains(&id) {
            let contents = self.out.registers(pointee.registers);
            let initial = match initial {
                Some(value) => value.registers.to_vec(),
                None if self.out.checks.uninitialised => {
                    // An empty object gives the variable its name in reports.
                    let tag = self.private_object(id, 0)?.tag;
                    self.poison(&pointee, self.out.constant_value(tag).unwrap_or(UNTAGGED))?
                }
                None => self.poison(&pointee, UNTAGGED)?,
            };
            self.out.assign(&contents, &initial)?;
            self.frame
                .promoted
                .insert(id, Value::new(pointee, contents)?);
            return Ok(());
        }
        let pointer = self.private_object(id, pointee.size)?;
        if self.out.checks.uninitialised {
            let tag = self.objects.len() as u64;
            self.note_uninitialised(tag, &pointee)?;
            self.out.emit(Action::Check(Check::Declare(tag)), &[], 0);
        }
        if let Some(value) = initial {
            self.store(pointer, &value, 1)?;
        }
        self.define(id, Value::new(ty, pointer.registers())?)
    }

    fn load_instruction(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let id = e.operands.word(0)?;
        if let Some(contents) = self.frame.promoted.get(&id) {
            return Ok(contents
                .registers
                .iter()
                .map(|&part| self.out.copy(part))
                .collect());
        }
        if let Some(built_in) = self.built_in_variable(id)? {
            return self.built_in(built_in, &e.ty);
        }
        let pointer = self.value(id)?.pointer()?;
        self.load(pointer, &e.ty, alignment(e.operands.skip(1), &e.ty)?)
    }

    pub(super) fn store_instruction(&mut self, operands: Operands<'a>) -> Result<()> {
        let value = self.operand(operands, 1)?;
        if let Some(contents) = self.frame.promoted.get(&operands.word(0)?) {
            return self.out.assign(&contents.registers, &value.registers);
        }
        let pointer = self.operand(operands, 0)?.pointer()?;
        self.store(pointer, &value, alignment(operands.skip(2), &value.ty)?)
    }

    pub(super) fn copy_memory(&mut self, op: Op, operands: Operands<'a>) -> Result<()> {
        let (target, source) = (self.operand(operands, 0)?, self.operand(operands, 1)?);
        let size = match op {
            Op::CopyMemorySized => self.operand(operands, 2)?.single()?,
            _ => self.out.constant(self.module().pointee(&target.ty)?.size),
        };
        self.copy(target.pointer()?, source.pointer()?, size);
        Ok(())
    }

    fn access_chain(&mut self, e: &Expression<'a>, steps_first: bool) -> Result<Vec<Register>> {
        let base = self.operand(e.operands, 0)?;
        let mut pointer = base.pointer()?;
        let mut ty: Rc<Type> = self.module().pointee(&base.ty)?;
        for position in 1..e.operands.0.len() {
            if position > 1 || !steps_first {
                if let Kind::Vector(element, _) | Kind::Array(element, _) = &ty.kind {
                    ty = element.clone();
                } else {
                    let member = ty.member(self.constant_value(e.operands, position)?)?;
                    let offset = self.out.constant(member.offset);
                    pointer = self.offset(pointer, offset, Int::I64, 1);
                    ty = member.ty;
                    continue;
                }
            }
            let index = self.operand(e.operands, position)?;
            pointer = self.offset(pointer, index.single()?, index.ty.int()?, ty.size);
        }
        Ok(pointer.registers())
    }

    /// Moves a pointer by `index`, a signed number of type `int`, times `stride` bytes.
    pub(super) fn offset(
        &mut self,
        pointer: Pointer,
        index: Register,
        int: Int,
        stride: u64,
    ) -> Pointer {
        if self.out.constant_value(index) == Some(0) {
            return pointer;
        }
        let step = Operation::binary(move |address, index| {
            address.wrapping_add((int.signed(index) as u64).wrapping_mul(stride))
        });
        let address = self.out.compute(&step, &[pointer.address, index]);
        Pointer { address, ..pointer }
    }
}

/// The alignment that an access requires. It is the one in its memory operands if there is one, and
/// otherwise that of its type.
fn alignment(memory_operands: Operands<'_>, ty: &Type) -> Result<u64> {
    match memory_operands.0.first() {
        Some(mask) if mask & MemoryAccess::ALIGNED.bits() != 0 => match memory_operands.word(1)? {
            0 => Ok(ty.align),
            align if align.is_power_of_two() => Ok(align.into()),
            align => bail!("the alignment {align} is not a power of two"),
        },
        _ => Ok(ty.align),
    }
}
