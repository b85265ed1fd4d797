//! Moves values between registers and memory.
//!
//! Memory holds only a pointer's address, as the host would see it. A pointer that is loaded gets its
//! tag back by looking that address up.

use super::value::Pointer;
use super::{Compiler, Value};
use crate::engine::code::{Action, Field, Layout, Register, UNTAGGED};
use crate::engine::error::{Result, bail};
use crate::engine::parse::Type;
use crate::engine::scalar::convert;

impl Compiler<'_> {
    pub(super) fn load(
        &mut self,
        pointer: Pointer,
        ty: &Type,
        align: u64,
    ) -> Result<Vec<Register>> {
        let fields = ty.leaves()?.into_iter().map(|(field, _)| field).collect();
        let bits = self.load_fields(pointer, fields, align);
        self.gather(ty, &bits)
    }

    pub(super) fn store(&mut self, pointer: Pointer, value: &Value, align: u64) -> Result<()> {
        self.store_fields(pointer, &Self::scatter(&value.ty, &value.registers)?, align);
        Ok(())
    }

    pub(super) fn load_fields(
        &mut self,
        pointer: Pointer,
        fields: Vec<Field>,
        align: u64,
    ) -> Vec<Register> {
        let (count, action) = (fields.len(), Action::Load(layout(fields, align)));
        self.out.emit(action, &pointer.registers(), count)
    }

    /// Loads a scalar of `size` bytes in the work items whose `condition` is not zero. The others
    /// get zero, and touch no memory.
    pub(super) fn load_if(
        &mut self,
        condition: Register,
        pointer: Pointer,
        size: usize,
    ) -> Result<Register> {
        let fields = vec![Field { offset: 0, size }];
        if self.out.constant_value(condition) == Some(1) {
            return Ok(self.load_fields(pointer, fields, size as u64)[0]);
        }
        let (result, zero) = (self.out.register(), self.out.constant(0));
        self.out.assign(&[result], &[zero])?;
        let after = self.out.when(condition);
        let loaded = self.load_fields(pointer, fields, size as u64);
        self.out.assign(&[result], &loaded)?;
        self.out.rejoin(after);
        Ok(result)
    }

    pub(super) fn store_fields(
        &mut self,
        pointer: Pointer,
        parts: &[(Field, Register)],
        align: u64,
    ) {
        let mut inputs = pointer.registers();
        inputs.extend(parts.iter().map(|&(_, register)| register));
        let fields = parts.iter().map(|&(field, _)| field).collect();
        self.out
            .emit(Action::Store(layout(fields, align)), &inputs, 0);
    }

    /// Copies `size` bytes.
    pub(super) fn copy(&mut self, target: Pointer, source: Pointer, size: Register) {
        let [count, step] = [1, 0].map(|value| self.out.constant(value));
        self.copy_elements(target, source, [size, count, step, step]);
    }

    /// `layout` holds the element size, the element count and the two strides, as for
    /// [`Action::Copy`].
    pub(super) fn copy_elements(
        &mut self,
        target: Pointer,
        source: Pointer,
        layout: [Register; 4],
    ) {
        let inputs = [target.registers(), source.registers(), layout.into()].concat();
        self.out.emit(Action::Copy, &inputs, 0);
    }

    /// Makes a pointer from an address, by looking up its tag at run time.
    pub(super) fn pointer_from_address(&mut self, address: Register) -> Pointer {
        let tag = match self.out.constant_value(address) {
            Some(_) => self.out.constant(UNTAGGED),
            None => self.out.emit(Action::FindTag, &[address], 1)[0],
        };
        Pointer { address, tag }
    }

    /// Builds a value's registers from the bits of each of its scalars and pointers, as memory
    /// holds them.
    pub(super) fn gather(&mut self, ty: &Type, bits: &[Register]) -> Result<Vec<Register>> {
        let mut registers = Vec::new();
        for ((field, leaf), &bits) in ty.leaves()?.into_iter().zip(bits) {
            if leaf.is_pointer() {
                registers.extend(self.pointer_from_address(bits).registers());
                continue;
            }
            registers.push(match leaf.scalar()?.storage() {
                int if int.bits() as usize == 8 * field.size => bits,
                int => self.out.compute(&convert::truncate(int), &[bits]),
            });
        }
        Ok(registers)
    }

    /// Splits a value into the scalars and addresses to store, each with its position in memory.
    pub(super) fn scatter(ty: &Type, mut registers: &[Register]) -> Result<Vec<(Field, Register)>> {
        if registers.len() != ty.registers {
            bail!("a value does not have the shape of type %{}", ty.id);
        }
        let take = |(field, leaf): (Field, &Type)| {
            let bits = registers[0];
            registers = &registers[leaf.registers..];
            (field, bits)
        };
        Ok(ty.leaves()?.into_iter().map(take).collect())
    }
}

pub fn layout(fields: Vec<Field>, align: u64) -> Layout {
    Layout {
        size: fields.last().map_or(0, |last| last.offset + last.size) as u64,
        fields: fields.into(),
        align,
        is_atomic: false,
    }
}
