//! What a kernel's parameter takes, in a form that one comparison checks.

use ze_spirv::{ParamKind, Type};

/// A parameter, as far as scalars and buffers are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expects {
    Integer(u8),
    Float(u8),
    Buffer { written: bool },
    Other,
}

impl Expects {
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
