//! Moves values between registers and memory.
//!
//! Memory holds only a pointer's address, as the host would see it. A pointer that is loaded gets its
//! tag back by looking that address up.

use super::value::Pointer;
use super::{Compiler, Value};
use crate::engine::code::{Action, Field, Register, Shape, UNTAGGED};
use crate::engine::error::{Result, refuse};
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
        let count = fields.len();
        self.out.emit(
            Action::Load(shape(fields, align)),
            &pointer.registers(),
            count,
        )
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
            .emit(Action::Store(shape(fields, align)), &inputs, 0);
    }

    /// Copies `size` bytes.
    pub(super) fn copy(&mut self, target: Pointer, source: Pointer, size: Register) {
        let [count, step] = [1, 0].map(|value| self.out.constant(value));
        self.copy_elements(target, source, [size, count, step, step]);
    }

    /// `layout` is as [`Action::Copy`] has it.
    pub(super) fn copy_elements(
        &mut self,
        target: Pointer,
        source: Pointer,
        layout: [Register; 4],
    ) {
        let inputs = [target.registers(), source.registers(), layout.into()].concat();
        self.out.emit(Action::Copy, &inputs, 0);
    }

    /// The pointer that has this address.
    pub(super) fn trace(&mut self, address: Register) -> Pointer {
        let tag = match self.out.known(address) {
            Some(_) => self.out.constant(UNTAGGED),
            None => self.out.emit(Action::Trace, &[address], 1)[0],
        };
        Pointer { address, tag }
    }

    /// A value's registers, from the bits of each of its leaves.
    pub(super) fn gather(&mut self, ty: &Type, bits: &[Register]) -> Result<Vec<Register>> {
        let mut registers = Vec::new();
        for ((field, leaf), &bits) in ty.leaves()?.into_iter().zip(bits) {
            if leaf.is_pointer() {
                registers.extend(self.trace(bits).registers());
                continue;
            }
            registers.push(match leaf.scalar()?.storage() {
                int if int.bits() as usize == 8 * field.size => bits,
                int => self.out.compute(&convert::truncate(int), &[bits]),
            });
        }
        Ok(registers)
    }

    /// The bits of each leaf of a value, and where they go.
    pub(super) fn scatter(ty: &Type, mut registers: &[Register]) -> Result<Vec<(Field, Register)>> {
        if registers.len() != ty.registers {
            refuse!("a value does not have the shape of type %{}", ty.id);
        }
        let take = |(field, leaf): (Field, &Type)| {
            let bits = registers[0];
            registers = &registers[leaf.registers..];
            (field, bits)
        };
        Ok(ty.leaves()?.into_iter().map(take).collect())
    }
}

fn shape(fields: Vec<Field>, align: u64) -> Shape {
    Shape {
        size: fields.last().map_or(0, |last| last.offset + last.size) as u64,
        fields: fields.into(),
        align,
    }
}
