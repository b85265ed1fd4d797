//! The table of types. The layout of each is computed when it is declared, from the layouts of its
//! members, so a type that is used many times is never walked again.

use std::collections::{BTreeSet, HashMap};

use spirv::{Op, StorageClass};

use super::Id;
use super::annotations::Decorations;
use super::binary::Instruction;
use crate::Type;
use crate::error::Result;

pub(super) enum Shape {
    Data(Type),
    Pointer {
        storage: Option<StorageClass>,
        /// `None` for an untyped pointer.
        pointee: Option<Id>,
    },
    Opaque(&'static str),
}

/// A struct's members so far, or an array's elements.
#[derive(Clone, Copy)]
struct Layout {
    size: u64,
    align: u64,
    has_pointers: bool,
}

impl Layout {
    fn followed_by(self, member: Self, packed: bool) -> Option<Self> {
        let align = if packed { 1 } else { member.align };
        let offset = self.size.checked_next_multiple_of(align)?;
        Some(Self {
            size: offset.checked_add(member.size)?,
            align: self.align.max(align),
            has_pointers: self.has_pointers || member.has_pointers,
        })
    }

    fn padded(self) -> Option<Type> {
        Some(Type::Aggregate {
            size: self.size.checked_next_multiple_of(self.align)?,
            align: self.align,
            has_pointers: self.has_pointers,
        })
    }
}

/// The latest struct, to which `OpTypeStructContinuedINTEL` adds members.
struct OpenStruct {
    id: Id,
    packed: bool,
    layout: Option<Layout>,
}

#[derive(Default)]
pub(super) struct Types {
    shapes: HashMap<Id, Shape>,
    /// The integer constants that can't be specialised, for array lengths and group sizes.
    integers: HashMap<Id, u64>,
    odd_int_widths: BTreeSet<u32>,
    open_struct: Option<OpenStruct>,
    pub pointer_bytes: u32,
}

impl Types {
    pub fn shape(&self, id: Id) -> Option<&Shape> {
        self.shapes.get(&id)
    }

    /// The type as a value in memory.
    pub fn data(&self, id: Id) -> Type {
        match self.shape(id) {
            Some(Shape::Data(ty)) => ty.clone(),
            Some(Shape::Pointer { .. }) => Type::Pointer,
            Some(Shape::Opaque(_)) | None => Type::Unknown,
        }
    }

    /// What a pointer type points at.
    pub fn pointee(&self, pointer: Id) -> Type {
        match self.shape(pointer) {
            Some(&Shape::Pointer {
                pointee: Some(id), ..
            }) => self.data(id),
            _ => Type::Unknown,
        }
    }

    pub fn integer(&self, id: Id) -> Option<u64> {
        self.integers.get(&id).copied()
    }

    pub fn odd_int_widths(&self) -> Vec<u32> {
        self.odd_int_widths.iter().copied().collect()
    }

    pub fn read_constant(&mut self, instruction: &Instruction) -> Result<()> {
        let ([ty, id], words) = instruction.split()?;
        let value = match (self.data(ty), words) {
            (Type::Int { .. }, []) => 0,
            (Type::Int { .. }, &[low]) => u64::from(low),
            (Type::Int { .. }, &[low, high]) => u64::from(high) << 32 | u64::from(low),
            _ => return Ok(()),
        };
        self.integers.insert(id, value);
        Ok(())
    }

    pub fn read_type(&mut self, instruction: &Instruction, decorations: Decorations) -> Result<()> {
        let ([id], operands) = instruction.split()?;
        let empty = Layout {
            size: 0,
            align: decorations.alignment.map_or(1, u64::from).max(1),
            has_pointers: false,
        };
        let shape = match instruction.op {
            Some(Op::TypeVoid) => Shape::Opaque("void"),
            Some(Op::TypeBool) => Shape::Data(Type::Bool),
            Some(Op::TypeInt | Op::TypeFloat) => Shape::Data(self.number(instruction)?),
            Some(Op::TypeVector) => Shape::Data(self.vector(instruction)?),
            Some(Op::TypeArray) => {
                let [_, element, length] = instruction.first()?;
                let layout = self.array(element, length);
                aggregate(layout.and_then(|layout| empty.followed_by(layout, false)))
            }
            Some(Op::TypeStruct) => {
                let (packed, layout) = (decorations.packed, Some(empty));
                self.open_struct = Some(OpenStruct { id, packed, layout });
                return self.read_members(instruction, operands);
            }
            Some(Op::TypePointer | Op::TypeUntypedPointerKHR | Op::TypeForwardPointer) => {
                let ([_, storage], pointee) = instruction.split()?;
                Shape::Pointer {
                    storage: StorageClass::from_u32(storage),
                    pointee: pointee.first().copied(),
                }
            }
            Some(Op::TypeImage | Op::TypeSampledImage) => Shape::Opaque("image"),
            Some(Op::TypeSampler) => Shape::Opaque("sampler"),
            Some(Op::TypePipe) => Shape::Opaque("pipe"),
            Some(Op::TypeQueue) => Shape::Opaque("queue"),
            Some(Op::TypeEvent | Op::TypeDeviceEvent) => Shape::Opaque("event"),
            _ => return Ok(()),
        };
        self.shapes.insert(id, shape);
        Ok(())
    }

    /// Adds members to the latest struct.
    pub fn read_members(&mut self, instruction: &Instruction, members: &[Id]) -> Result<()> {
        let Some(mut open) = self.open_struct.take() else {
            return Err(instruction.error("follows no struct"));
        };
        open.layout = open.layout.and_then(|start| {
            members.iter().try_fold(start, |layout, &member| {
                layout.followed_by(self.layout(&self.data(member))?, open.packed)
            })
        });
        self.shapes.insert(open.id, aggregate(open.layout));
        self.open_struct = Some(open);
        Ok(())
    }

    fn number(&mut self, instruction: &Instruction) -> Result<Type> {
        let [_, bits] = instruction.first()?;
        if bits == 0 {
            return Err(instruction.error("has a width of zero"));
        }
        if instruction.op == Some(Op::TypeFloat) {
            return Ok(Type::Float { bits });
        }
        if !matches!(bits, 8 | 16 | 32 | 64) {
            self.odd_int_widths.insert(bits);
        }
        Ok(Type::Int { bits })
    }

    fn vector(&self, instruction: &Instruction) -> Result<Type> {
        let [_, element, count] = instruction.first()?;
        let element = Box::new(self.data(element));
        match *element {
            _ if count == 0 => Err(instruction.error("has no elements")),
            Type::Unknown => Ok(Type::Unknown),
            Type::Vector { .. } | Type::Aggregate { .. } => {
                Err(instruction.error("has elements that are not scalars"))
            }
            _ => Ok(Type::Vector { element, count }),
        }
    }

    fn array(&self, element: Id, length: Id) -> Option<Layout> {
        let element = self.layout(&self.data(element))?;
        let size = element.size.checked_mul(self.integer(length)?)?;
        Some(Layout { size, ..element })
    }

    fn layout(&self, ty: &Type) -> Option<Layout> {
        let size = match ty {
            Type::Pointer => u64::from(self.pointer_bytes),
            _ => ty.size()?,
        };
        let (align, has_pointers) = match ty {
            Type::Aggregate {
                align,
                has_pointers,
                ..
            } => (*align, *has_pointers),
            Type::Vector { element, .. } => (size, **element == Type::Pointer),
            _ => (size, *ty == Type::Pointer),
        };
        Some(Layout {
            size,
            align,
            has_pointers,
        })
    }
}

fn aggregate(layout: Option<Layout>) -> Shape {
    Shape::Data(layout.and_then(Layout::padded).unwrap_or(Type::Unknown))
}
