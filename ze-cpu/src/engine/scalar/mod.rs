//! Arithmetic on the bits of scalars.
//!
//! Every operation is defined for every input. Where SPIR-V leaves a result undefined, as for
//! division by zero, the operation returns an arbitrary value and doesn't trap, as on a GPU.

pub mod convert;
pub mod float;
pub mod integer;
pub mod math;
mod operation;
mod rounding;

use super::error::{Result, bail};

pub use float::Float;
pub use integer::Int;
pub use operation::{Kind, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Int(Int),
    Float(Float),
}

impl Scalar {
    /// The integer type with the same number of bits.
    pub fn storage(self) -> Int {
        match self {
            Self::Int(int) => int,
            Self::Float(float) => Int::new(float.bits()),
        }
    }

    pub fn int(self) -> Result<Int> {
        match self {
            Self::Int(int) => Ok(int),
            Self::Float(_) => bail!("a value should be an integer, but is a float"),
        }
    }

    pub fn float(self) -> Result<Float> {
        match self {
            Self::Float(float) => Ok(float),
            Self::Int(_) => bail!("a value should be a float, but is an integer"),
        }
    }

    /// The size in memory, in bytes.
    pub fn size(self) -> usize {
        self.storage().bits().div_ceil(8).next_power_of_two() as usize
    }
}
