//! The Rust type of each parameter.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use ze_spirv::{Param, ParamKind, Type};

/// How a launcher takes one argument.
pub struct Binding {
    pub ty: TokenStream,
    /// An expression that makes an `Arg` of it.
    pub arg: TokenStream,
}

/// Binds a parameter to `name`. Returns `None` if `ze-safe` can't pass that kind of argument.
pub fn bind(param: &Param, name: &Ident) -> Option<Binding> {
    let typed = quote!(::ze_safe::typed);
    let source = param.type_name.as_deref();
    let (ty, arg) = match &param.kind {
        ParamKind::Buffer { pointee, .. } => {
            let element = Declared::pointee(pointee, source);
            (
                quote!(impl #typed::Pointer<#element>),
                quote!(#typed::Pointer::<#element>::to_arg(&#name)),
            )
        }
        ParamKind::Local { pointee, .. } => {
            let element = Declared::pointee(pointee, source);
            (
                quote!(#typed::Local<impl #typed::Fits<#element>>),
                quote!(#name.to_arg::<#element>()),
            )
        }
        ParamKind::Value(Type::Bool) => (
            quote!(::core::primitive::bool),
            quote!(::ze_safe::Arg::from(#name)),
        ),
        ParamKind::Value(ty) => match Declared::value(ty, source)? {
            value if value.is_exact() => (quote!(#value), quote!(::ze_safe::Arg::from(#name))),
            value => (
                quote!(impl #typed::Fits<#value>),
                quote!(#typed::Fits::<#value>::to_arg(&#name)),
            ),
        },
        _ => return None,
    };
    Some(Binding { ty, arg })
}

/// A type, in as much detail as the module gives.
#[derive(Clone, Debug, PartialEq)]
enum Declared {
    Number(Kind, u32),
    Vector(Kind, u32, u32),
    Struct(u64),
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Float,
    Signed,
    Unsigned,
    EitherSign,
}

impl Declared {
    /// The type of a parameter that is passed by value. The driver uses the SPIR-V type, so the
    /// source's type only adds whether it is signed.
    fn value(ty: &Type, source: Option<&str>) -> Option<Self> {
        let declared = Self::of_spirv(ty)?;
        let signed = source
            .and_then(Self::of_source)
            .filter(|it| it.clone().without_sign() == declared);
        Some(signed.unwrap_or(declared))
    }

    /// The type that a pointer parameter points at. The source's type is preferred, because a
    /// compiler with opaque pointers infers the SPIR-V type from how the pointer is used. If it
    /// can't, it writes `char`, as it does for `void`.
    fn pointee(ty: &Type, source: Option<&str>) -> Self {
        let source = source.and_then(|name| name.strip_suffix('*'));
        let declared = source.and_then(Self::of_source).or_else(|| match ty {
            Type::Pointer => Some(Self::Number(Kind::EitherSign, 64)),
            // A struct of pointers accepts any buffer, so that a `PointerTable` can be passed.
            Type::Int { bits: 8 }
            | Type::Aggregate {
                has_pointers: true, ..
            } => None,
            _ => Self::of_spirv(ty),
        });
        match declared {
            Some(Self::Vector(kind, bits, 3)) => Self::Vector(kind, bits, 4),
            declared => declared.unwrap_or(Self::Void),
        }
    }

    fn of_spirv(ty: &Type) -> Option<Self> {
        match *ty {
            Type::Int {
                bits: bits @ (8 | 16 | 32 | 64),
            } => Some(Self::Number(Kind::EitherSign, bits)),
            Type::Float {
                bits: bits @ (16 | 32 | 64),
            } => Some(Self::Number(Kind::Float, bits)),
            Type::Vector { ref element, count } => Self::of_spirv(element)?.vector_of(count),
            Type::Aggregate { size, .. } => Some(Self::Struct(size)),
            _ => None,
        }
    }

    /// Parses a built-in type of OpenCL C, such as `uint4`. Returns `None` for a typedef.
    fn of_source(name: &str) -> Option<Self> {
        let (scalar, count) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let number = match scalar {
            "void" if count.is_empty() => return Some(Self::Void),
            "char" => Self::Number(Kind::Signed, 8),
            "uchar" => Self::Number(Kind::Unsigned, 8),
            "short" => Self::Number(Kind::Signed, 16),
            "ushort" => Self::Number(Kind::Unsigned, 16),
            "int" => Self::Number(Kind::Signed, 32),
            "uint" => Self::Number(Kind::Unsigned, 32),
            "long" => Self::Number(Kind::Signed, 64),
            "ulong" => Self::Number(Kind::Unsigned, 64),
            "half" => Self::Number(Kind::Float, 16),
            "float" => Self::Number(Kind::Float, 32),
            "double" => Self::Number(Kind::Float, 64),
            _ => return None,
        };
        match count {
            "" => Some(number),
            count => number.vector_of(count.parse().ok()?),
        }
    }

    fn vector_of(self, count: u32) -> Option<Self> {
        match (self, count) {
            (Self::Number(kind, bits), 2 | 3 | 4 | 8 | 16) => Some(Self::Vector(kind, bits, count)),
            _ => None,
        }
    }

    fn without_sign(mut self) -> Self {
        if let Self::Number(kind, _) | Self::Vector(kind, ..) = &mut self
            && *kind != Kind::Float
        {
            *kind = Kind::EitherSign;
        }
        self
    }

    /// Whether exactly one Rust type matches it, which the launcher can then name.
    fn is_exact(&self) -> bool {
        matches!(self, Self::Number(kind, _) | Self::Vector(kind, ..) if *kind != Kind::EitherSign)
    }
}

impl ToTokens for Declared {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let primitive = |letter, bits| {
            let name = format_ident!("{letter}{bits}");
            quote!(::core::primitive::#name)
        };
        tokens.extend(match *self {
            Self::Number(Kind::Float, 16) => quote!(::ze_safe::typed::f16),
            Self::Number(Kind::Float, bits) => primitive('f', bits),
            Self::Number(Kind::Signed, bits) => primitive('i', bits),
            Self::Number(Kind::Unsigned, bits) => primitive('u', bits),
            Self::Number(Kind::EitherSign, bits) => {
                let bits = Literal::u32_unsuffixed(bits);
                quote!(::ze_safe::typed::Int<#bits>)
            }
            Self::Vector(kind, bits, count) => {
                let (element, count) = (Self::Number(kind, bits), Literal::u32_unsuffixed(count));
                quote!([#element; #count])
            }
            Self::Struct(size) => {
                let size = Literal::u64_unsuffixed(size);
                quote!(::ze_safe::typed::Struct<#size>)
            }
            Self::Void => quote!(::ze_safe::typed::Void),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::Declared::{Number, Vector, Void};
    use super::*;

    const INT: Type = Type::Int { bits: 32 };
    const BYTE: Type = Type::Int { bits: 8 };

    #[test]
    fn the_source_overrules_a_pointee_that_an_optimiser_changed() {
        assert_eq!(
            Declared::pointee(&INT, Some("float*")),
            Number(Kind::Float, 32)
        );
        assert_eq!(
            Declared::pointee(&BYTE, Some("uint3*")),
            Vector(Kind::Unsigned, 32, 4)
        );
        assert_eq!(Declared::pointee(&INT, Some("void*")), Void);
    }

    #[test]
    fn a_pointer_to_bytes_takes_anything_unless_the_source_says_bytes() {
        assert_eq!(Declared::pointee(&BYTE, None), Void);
        assert_eq!(Declared::pointee(&BYTE, Some("Particle*")), Void);
        assert_eq!(
            Declared::pointee(&BYTE, Some("uchar*")),
            Number(Kind::Unsigned, 8)
        );
    }

    #[test]
    fn the_source_gives_a_value_only_its_sign() {
        assert_eq!(
            Declared::value(&INT, Some("uint")),
            Some(Number(Kind::Unsigned, 32))
        );
        for other in ["float", "ulong", "uint32", "count_t", ""] {
            assert_eq!(
                Declared::value(&INT, Some(other)),
                Some(Number(Kind::EitherSign, 32))
            );
        }
    }

    #[test]
    fn a_value_that_rust_has_no_type_for_is_not_bound() {
        assert_eq!(Declared::value(&Type::Int { bits: 24 }, None), None);
        assert_eq!(Declared::value(&Type::Unknown, Some("int")), None);
    }
}
