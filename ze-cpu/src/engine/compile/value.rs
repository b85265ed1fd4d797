//! Values, as the compiler sees them.

use std::rc::Rc;

use spirv::Op;

use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::parse::{Id, Operands, Type};

/// An instruction that has a result.
pub struct Expression<'a> {
    pub op: Op,
    pub ty: Rc<Type>,
    pub id: Id,
    /// The operands after the result's id.
    pub operands: Operands<'a>,
}

/// A value, with exactly as many registers as its type takes.
#[derive(Clone)]
pub struct Value {
    pub ty: Rc<Type>,
    pub registers: Rc<[Register]>,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: Register,
    pub tag: Register,
}

impl Pointer {
    pub fn registers(self) -> Vec<Register> {
        vec![self.address, self.tag]
    }
}

impl Value {
    pub fn new(ty: Rc<Type>, registers: Vec<Register>) -> Result<Self> {
        ty.check_value()?;
        if registers.len() != ty.registers {
            bail!("a value does not have the shape of type %{}", ty.id);
        }
        let registers = registers.into();
        Ok(Self { ty, registers })
    }

    pub fn single(&self) -> Result<Register> {
        match *self.registers {
            [register] => Ok(register),
            _ => bail!("type %{} should be a scalar", self.ty.id),
        }
    }

    pub fn pointer(&self) -> Result<Pointer> {
        match *self.registers {
            [address, tag] if self.ty.is_pointer() => Ok(Pointer { address, tag }),
            _ => bail!("type %{} should be a pointer", self.ty.id),
        }
    }
}

impl AsRef<[Register]> for Value {
    fn as_ref(&self) -> &[Register] {
        &self.registers
    }
}
