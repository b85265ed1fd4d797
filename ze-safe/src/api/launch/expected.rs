//! The kind of argument that a kernel's parameter takes, in a form that one comparison can check.

use ze_spirv::{ParamKind, Type};

/// A summary of a parameter, for the fast path that checks scalars and buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpectedArg {
    /// An integer of this many bytes.
    Integer(u8),
    /// A floating-point number of this many bytes.
    Float(u8),
    /// A pointer to global or constant memory, which the kernel may write if `written` is set.
    Buffer { written: bool },
    /// Anything else, which is checked against the full signature.
    Other,
}

impl ExpectedArg {
    pub(crate) fn of(kind: &ParamKind) -> Self {
        match *kind {
            ParamKind::Buffer { written, .. } => Self::Buffer { written },
            ParamKind::Value(ref ty) => Self::value(ty),
            _ => Self::Other,
        }
    }

    pub(super) fn value(ty: &Type) -> Self {
        match *ty {
            Type::Int {
                bits: bits @ (8 | 16 | 32 | 64),
            } => Self::Integer(bits as u8 / 8),
            Type::Float {
                bits: bits @ (16 | 32 | 64),
            } => Self::Float(bits as u8 / 8),
            Type::Bool => Self::Integer(1),
            _ => Self::Other,
        }
    }
}
