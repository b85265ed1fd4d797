use std::fmt;

/// The type of a value, in as much detail as passing one needs.
///
/// SPIR-V for kernels has no signedness, so `int` and `uint` are the same type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A truth value.
    Bool,
    /// An integer.
    Int {
        /// Its width, which an extension allows to be any number.
        bits: u32,
    },
    /// A floating-point number.
    Float {
        /// Its width.
        bits: u32,
    },
    /// A vector, such as `float4`.
    Vector {
        /// The type of each element, which is a scalar or a pointer.
        element: Box<Type>,
        /// The number of elements.
        count: u32,
    },
    /// A pointer.
    Pointer,
    /// A struct, a union or an array.
    #[non_exhaustive]
    Aggregate {
        /// Its size in bytes, with padding.
        size: u64,
        /// Its alignment in bytes.
        align: u64,
        /// Whether it holds a pointer, at any depth.
        has_pointers: bool,
    },
    /// A type with no known layout: `void`, an opaque type, the target of an untyped pointer, or an
    /// array whose length is a specialisation constant.
    Unknown,
}

impl Type {
    /// The size in bytes, as OpenCL C's `sizeof` gives it on a 64-bit device.
    ///
    /// A vector of three has the size of a vector of four, and a `Bool` takes one byte.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Bool => Some(1),
            Self::Int { bits } | Self::Float { bits } => {
                Some(u64::from(bits.div_ceil(8)).next_power_of_two())
            }
            Self::Vector { element, count } => {
                let room = u64::from(*count).next_power_of_two();
                element.size()?.checked_mul(room)
            }
            Self::Pointer => Some(8),
            Self::Aggregate { size, .. } => Some(*size),
            Self::Unknown => None,
        }
    }
}

/// Writes `i32`, `f32x4`, `struct of 24 bytes` and the like.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Int { bits } => write!(f, "i{bits}"),
            Self::Float { bits } => write!(f, "f{bits}"),
            Self::Vector { element, count } => write!(f, "{element}x{count}"),
            Self::Pointer => f.write_str("pointer"),
            Self::Aggregate { size: 1, .. } => f.write_str("struct of 1 byte"),
            Self::Aggregate { size, .. } => write!(f, "struct of {size} bytes"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}
