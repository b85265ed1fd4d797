//! One argument of a launch.

use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;
use ze_spirv::Type;

use super::ExpectedArg;
use crate::api::buffer::{AsView, View};
use crate::api::{Buffer, GrowableBuffer, PointerTable};
use crate::types::Span;

/// One argument of a launch. A tuple of anything that converts to it is an argument list, and so is
/// a `Vec<Arg>` built at run time.
///
/// | OpenCL C | Rust |
/// |---|---|
/// | `int`, `uint`, `float`, `half`, … | `i32` or `u32`, `f32`, `half::f16`, … |
/// | `ushort` that holds a bfloat16 | `half::bf16` |
/// | `float4`, `int3`, … | `[f32; 4]`, `[i32; 3]`, … |
/// | `global T*`, `constant T*` | `&Buffer<_, _>`, `Option<&Buffer<_, _>>`, [`Overwrite`](crate::Overwrite), `&GrowableBuffer<_>`, `&PointerTable`, [`Arg::null`] |
/// | `local T*` | [`Arg::local`] |
/// | a struct | [`Arg::structure`], [`Arg::bytes`] |
///
/// SPIR-V doesn't record whether an integer is signed, so either sign is accepted. A buffer's
/// element type is not checked against the pointer's, but a slice has to be aligned for the scalars
/// that the pointer points to.
#[derive(Clone, Debug)]
#[doc(alias = "zeKernelSetArgumentValue")]
#[must_use]
pub struct Arg<'a>(pub(super) Value<'a>);

#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    Buffer(&'a View),
    /// A buffer whose every byte the kernel writes.
    Overwritten(&'a View),
    Table(&'a PointerTable),
    Null,
    Local(usize),
    /// A scalar's type, and its little-endian bytes at the start of a `u64`.
    Scalar(ScalarType, u64),
    /// A vector's element type, number of elements and bytes. A vector of three elements is padded
    /// to four.
    Vector(ScalarType, u32, SmallVec<[u8; 128]>),
    Struct(&'a [u8]),
}

/// The kind and size of a scalar.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScalarType {
    name: &'static str,
    float: bool,
    pub(super) size: u8,
}

impl ScalarType {
    pub(super) fn fits(self, ty: &Type) -> bool {
        ExpectedArg::value(ty) == self.expected()
    }

    #[inline(always)]
    pub(super) fn expected(self) -> ExpectedArg {
        match self.float {
            true => ExpectedArg::Float(self.size),
            false => ExpectedArg::Integer(self.size),
        }
    }
}

impl<'a> Arg<'a> {
    /// A null pointer.
    pub const fn null() -> Self {
        Self(Value::Null)
    }

    /// Local memory for `len` elements in each group.
    pub const fn local<T>(len: usize) -> Self {
        Self(Value::Local(len.saturating_mul(size_of::<T>())))
    }

    /// A struct, passed by value. Only its size is checked, so give it `#[repr(C)]` and the
    /// kernel's fields.
    pub fn structure<T: Pod>(value: &'a T) -> Self {
        Self::bytes(bytemuck::bytes_of(value))
    }

    /// The bytes of a struct, passed by value.
    pub const fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Struct(bytes))
    }

    /// Returns the argument's zero-extended bits, if it is a scalar that matches `ty`.
    pub(crate) fn scalar_bits(&self, ty: &Type) -> Option<u64> {
        match self.0 {
            Value::Scalar(number, word) if number.fits(ty) => Some(u64::from_le(word)),
            _ => None,
        }
    }
}

impl<'a, T, M> From<&'a Buffer<T, M>> for Arg<'a> {
    #[inline]
    fn from(buffer: &'a Buffer<T, M>) -> Self {
        Self(Value::Buffer(buffer.view()))
    }
}

impl<'a, T, M> From<Option<&'a Buffer<T, M>>> for Arg<'a> {
    #[inline]
    fn from(buffer: Option<&'a Buffer<T, M>>) -> Self {
        buffer.map_or(Self::null(), Self::from)
    }
}

impl<'a, T> From<&'a GrowableBuffer<T>> for Arg<'a> {
    #[inline]
    fn from(buffer: &'a GrowableBuffer<T>) -> Self {
        Self(Value::Buffer(buffer.view_for_kernels()))
    }
}

impl<'a> From<&'a PointerTable> for Arg<'a> {
    fn from(table: &'a PointerTable) -> Self {
        Self(Value::Table(table))
    }
}

/// Converts the value of a `bool` specialisation constant.
impl From<bool> for Arg<'_> {
    fn from(value: bool) -> Self {
        u8::from(value).into()
    }
}

macro_rules! numbers {
    (float: $float:literal, $($ty:ty),*) => {$(
        const _: () = {
            const SCALAR_TYPE: ScalarType = ScalarType { name: stringify!($ty), float: $float, size: size_of::<$ty>() as u8 };

            impl From<$ty> for Arg<'_> {
                #[inline]
                fn from(value: $ty) -> Self {
                    let mut bytes = [0; 8];
                    bytes[..size_of::<$ty>()].copy_from_slice(&value.to_le_bytes());
                    Self(Value::Scalar(SCALAR_TYPE, u64::from_ne_bytes(bytes)))
                }
            }

            impl<const N: usize> From<[$ty; N]> for Arg<'_> {
                fn from(elements: [$ty; N]) -> Self {
                    const { assert!(matches!(N, 2 | 3 | 4 | 8 | 16), "a vector has 2, 3, 4, 8 or 16 elements") };
                    let mut bytes = SmallVec::from_slice(bytemuck::cast_slice(&elements));
                    bytes.resize(N.next_power_of_two() * size_of::<$ty>(), 0);
                    Self(Value::Vector(SCALAR_TYPE, N as u32, bytes))
                }
            }
        };
    )*};
}

numbers!(float: false, i8, u8, i16, u16, i32, u32, i64, u64, isize, usize);
numbers!(float: true, f32, f64);
#[cfg(feature = "half")]
numbers!(float: false, half::bf16);
#[cfg(feature = "half")]
numbers!(float: true, half::f16);

/// Describes the argument in the words that error messages use.
impl fmt::Display for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Buffer(view) if view.bytes == Span::TO_END => write!(f, "{}", view.label()),
            Value::Buffer(view) => write!(f, "{} of {} bytes", view.label(), view.bytes),
            Value::Overwritten(view) => write!(f, "{} to overwrite", view.label()),
            Value::Table(table) => write!(f, "a table of {} pointers", table.len()),
            Value::Null => f.write_str("a null pointer"),
            Value::Local(bytes) => write!(f, "{bytes} bytes of local memory"),
            Value::Scalar(number, _) => f.write_str(number.name),
            Value::Vector(number, count, _) => write!(f, "[{}; {count}]", number.name),
            Value::Struct(bytes) => write!(f, "a struct of {} bytes", bytes.len()),
        }
    }
}
