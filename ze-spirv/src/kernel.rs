use std::fmt;

use crate::Type;

/// An entry point of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The name that the driver knows it by. A SYCL kernel's is mangled.
    pub name: String,
    /// Its parameters, in order.
    pub params: Vec<Param>,
    /// The work-group size that it must be launched with, if the module fixes one.
    pub group_size: Option<[u32; 3]>,
    /// The sub-group size that it must be compiled for, if the module fixes one.
    pub sub_group_size: Option<u32>,
    /// Whether it, or a function that it calls, handles a `double`.
    pub uses_fp64: bool,
}

/// A parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its name, where the module records it.
    pub name: Option<String>,
    /// The kind of argument that it takes.
    pub kind: ParamKind,
    /// Its type as the source spells it, such as `uint*`, where the module records that.
    pub type_name: Option<String>,
}

/// What a parameter takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParamKind {
    /// A pointer to global, constant or generic memory.
    #[non_exhaustive]
    Buffer {
        /// What it points at. Optimisers change this freely, so it is only a hint.
        pointee: Type,
        /// False only if the code shows that the kernel never writes through this pointer.
        ///
        /// A pointer that can't be followed counts as written, and `const` is ignored. This says
        /// nothing of memory reached through pointers that the buffer holds.
        written: bool,
    },
    /// A pointer to work-group memory, whose size the launch gives.
    #[non_exhaustive]
    Local {
        /// What it points at. Optimisers change this freely, so it is only a hint.
        pointee: Type,
    },
    /// A scalar, a vector or a struct, passed by value.
    ///
    /// A module with untyped pointers doesn't record a struct's type, which is then
    /// [`Type::Unknown`].
    Value(Type),
    /// Anything else, with its name: `image`, `sampler`, `pipe` and so on.
    Opaque(String),
}

/// Writes a signature such as `saxpy(f32 a, global const f32* x, global f32* y)`.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.name)?;
        for (position, param) in self.params.iter().enumerate() {
            let separator = if position == 0 { "" } else { ", " };
            write!(f, "{separator}{param}")?;
        }
        f.write_str(")")
    }
}

/// Writes a declaration such as `global const f32* x`.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        match &self.name {
            Some(name) => write!(f, " {name}"),
            None => Ok(()),
        }
    }
}

/// Writes a type such as `global const f32*`, where `const` marks a buffer that is not written.
impl fmt::Display for ParamKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (qualifiers, pointee) = match self {
            Self::Buffer { pointee, written } if *written => ("global", pointee),
            Self::Buffer { pointee, .. } => ("global const", pointee),
            Self::Local { pointee } => ("local", pointee),
            Self::Value(ty) => return ty.fmt(f),
            Self::Opaque(what) => return f.write_str(what),
        };
        match pointee {
            Type::Unknown => write!(f, "{qualifiers} void*"),
            Type::Aggregate { .. } => write!(f, "{qualifiers} ({pointee})*"),
            _ => write!(f, "{qualifiers} {pointee}*"),
        }
    }
}
