//! Reading and making types and constants, and the conversions that several passes emit.

use rspirv::dr::Operand;
use rspirv::spirv::{Decoration, FPEncoding, Op, StorageClass, Word};

use super::editor::{Editor, Operands, Result, Unsupported, id_operands};

/// A type. Each `Word` is the id of another type, and each number is a width in bits or a length.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Bool,
    Int(u32),
    Float(u32),
    BFloat16,
    Vector(Word, u32),
    Array(Word, u32),
    RuntimeArray(Word),
    Struct(Vec<Word>),
    Pointer(StorageClass, Word),
    Matrix,
    Other,
}

impl Editor {
    pub fn describe(&self, ty: Word) -> Type {
        let Some(ty) = self.global(ty) else {
            return Type::Other;
        };
        let number = |position: usize| ty.operands[position].unwrap_literal_bit32();
        match ty.opcode() {
            Op::TypeBool => Type::Bool,
            Op::TypeInt => Type::Int(number(0)),
            Op::TypeFloat => match ty.operands.get(1) {
                None => Type::Float(number(0)),
                Some(Operand::FPEncoding(FPEncoding::BFloat16KHR)) => Type::BFloat16,
                Some(_) => Type::Other,
            },
            Op::TypeVector => Type::Vector(ty.id(0), number(1)),
            Op::TypeArray => match self.constant(ty.id(1)) {
                Ok(len) => Type::Array(ty.id(0), len),
                Err(_) => Type::Other,
            },
            Op::TypeRuntimeArray => Type::RuntimeArray(ty.id(0)),
            Op::TypeStruct => Type::Struct(ty.ids_from(0)),
            Op::TypePointer => Type::Pointer(ty.operands[0].unwrap_storage_class(), ty.id(1)),
            Op::TypeCooperativeMatrixKHR => Type::Matrix,
            _ => Type::Other,
        }
    }

    /// The element type and length of a vector type. Any other type is its own single element.
    pub fn elements(&self, ty: Word) -> (Word, u32) {
        match self.describe(ty) {
            Type::Vector(element, len) => (element, len),
            _ => (ty, 1),
        }
    }

    /// Describes a scalar type, or the elements of a vector type.
    pub fn scalar(&self, ty: Word) -> Type {
        self.describe(self.elements(ty).0)
    }

    /// The storage class of a pointer, and the type that it points to.
    pub fn pointee(&self, value: Word) -> Option<(StorageClass, Word)> {
        match self.describe(self.try_type_of(value)?) {
            Type::Pointer(class, ty) => Some((class, ty)),
            _ => None,
        }
    }

    /// The size of a type in bytes, by OpenCL's rules.
    pub fn size_of(&self, ty: Word) -> Result<u32> {
        match self.describe(ty) {
            Type::Bool => Ok(1),
            Type::BFloat16 => Ok(2),
            Type::Int(bits) | Type::Float(bits) => Ok(bits / 8),
            Type::Vector(element, len) => Ok(self.size_of(element)? * len.next_power_of_two()),
            Type::Array(element, len) => Ok(self.size_of(element)?.saturating_mul(len)),
            _ => Err(Unsupported(format!("{} in memory", self.name_of(ty)))),
        }
    }

    /// The offset in bytes that Vulkan's layout gives a member of a struct.
    pub fn offset_of(&self, ty: Word, member: u32) -> Result<u32> {
        let offset = self.decoration(ty, Some(member), Decoration::Offset);
        let offset = offset.ok_or_else(|| Unsupported("a block with no layout".into()))?;
        Ok(offset.unwrap_literal_bit32())
    }

    fn name_of(&self, ty: Word) -> String {
        let name = self.global(ty).map_or("Type", |it| it.class.opname);
        format!("an `Op{name}`")
    }

    /// The value of an integer constant that fits 32 bits.
    pub fn constant(&self, id: Word) -> Result<u32> {
        let value = match self.global(id).map(|it| (it.opcode(), &it.operands[..])) {
            Some((Op::Constant, [Operand::LiteralBit32(value)])) => Some(*value),
            Some((Op::Constant, [Operand::LiteralBit64(value)])) => u32::try_from(*value).ok(),
            Some((Op::ConstantNull, _)) => Some(0),
            _ => None,
        };
        value.ok_or_else(|| Unsupported("a variable where it expects a 32-bit constant".into()))
    }

    pub fn bool_type(&mut self) -> Word {
        self.define(Op::TypeBool, None, Vec::new())
    }

    pub fn int_type(&mut self, bits: u32) -> Word {
        self.define(Op::TypeInt, None, vec![bits.into(), 0u32.into()])
    }

    pub fn float_type(&mut self, bits: u32) -> Word {
        self.define(Op::TypeFloat, None, vec![bits.into()])
    }

    /// A vector type, or `element` itself if `len` is 1.
    pub fn vector_type(&mut self, element: Word, len: u32) -> Word {
        if len == 1 {
            return element;
        }
        let operands = vec![Operand::IdRef(element), len.into()];
        self.define(Op::TypeVector, None, operands)
    }

    /// The type that has as many elements as `ty`, but of the type `element`.
    pub fn with_element(&mut self, ty: Word, element: Word) -> Word {
        self.vector_type(element, self.elements(ty).1)
    }

    pub fn array_type(&mut self, element: Word, len: u32) -> Word {
        let len = self.uint(len);
        self.define(Op::TypeArray, None, id_operands(&[element, len]))
    }

    pub fn pointer_type(&mut self, class: StorageClass, ty: Word) -> Word {
        let operands = vec![class.into(), Operand::IdRef(ty)];
        self.define(Op::TypePointer, None, operands)
    }

    /// A constant of a scalar or vector type, each of whose elements has the given bits.
    pub fn splat(&mut self, ty: Word, bits: u32) -> Word {
        let literal = match self.describe(ty) {
            Type::Vector(element, len) => {
                let elements = vec![self.splat(element, bits); len as usize];
                return self.define(Op::ConstantComposite, Some(ty), id_operands(&elements));
            }
            Type::Int(64) | Type::Float(64) => Operand::LiteralBit64(bits.into()),
            _ => Operand::LiteralBit32(bits),
        };
        self.define(Op::Constant, Some(ty), vec![literal])
    }

    /// A 32-bit constant.
    pub fn uint(&mut self, value: u32) -> Word {
        let ty = self.int_type(32);
        self.splat(ty, value)
    }

    /// Emits `left op right` for an integer `left` and a constant `right`.
    pub fn emit_by(&mut self, op: Op, left: Word, right: u32) -> Word {
        let ty = self.type_of(left);
        let right = self.splat(ty, right);
        self.emit(op, ty, &[left, right])
    }

    /// Emits a comparison, whose result has as many elements as its operands.
    pub fn compare(&mut self, op: Op, left: Word, right: Word) -> Word {
        let bool = self.bool_type();
        let ty = self.with_element(self.type_of(left), bool);
        self.emit(op, ty, &[left, right])
    }

    /// Zero-extends or truncates an integer, or each element of a vector of them.
    pub fn resize(&mut self, value: Word, bits: u32) -> Word {
        let (from, int) = (self.type_of(value), self.int_type(bits));
        match self.with_element(from, int) {
            to if to == from => value,
            to => self.emit(Op::UConvert, to, &[value]),
        }
    }

    /// Reinterprets a value or a pointer, unless it already has the type.
    pub fn bitcast(&mut self, value: Word, ty: Word) -> Word {
        match self.type_of(value) == ty {
            true => value,
            false => self.emit(Op::Bitcast, ty, &[value]),
        }
    }

    /// Takes a vector apart. A scalar is its own single element.
    pub fn split(&mut self, value: Word) -> Vec<Word> {
        let (element, len) = self.elements(self.type_of(value));
        if len == 1 {
            return vec![value];
        }
        let extract = |index: u32| vec![Operand::IdRef(value), index.into()];
        (0..len)
            .map(|index| self.emit_with(Op::CompositeExtract, element, extract(index)))
            .collect()
    }

    /// The reverse of [`split`](Self::split).
    pub fn join(&mut self, ty: Word, elements: &[Word]) -> Word {
        match elements {
            [scalar] => *scalar,
            _ => self.emit(Op::CompositeConstruct, ty, elements),
        }
    }
}
