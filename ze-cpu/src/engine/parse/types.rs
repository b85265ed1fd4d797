//! Types, with OpenCL C's layout.

use std::rc::Rc;

use spirv::StorageClass;

use super::Id;
use crate::engine::code::Field;
use crate::engine::error::{Result, bail, unsupported};
use crate::engine::limits::{MAX_NESTING, MAX_TYPE_SIZE, MAX_VALUE_PARTS, SUB_GROUP_SIZES};
use crate::engine::scalar::{Float, Int, Scalar};

#[derive(Debug)]
pub struct Type {
    pub id: Id,
    pub kind: Kind,
    pub size: u64,
    pub align: u64,
    /// How many registers a value takes.
    pub registers: usize,
    /// The number of members at every depth, plus one for the type itself. It measures what a value
    /// of this type costs to compile.
    pub parts: u64,
    /// The rows and columns, if this is a cooperative matrix. Its kind is then the vector of one
    /// work item's elements.
    pub matrix: Option<[usize; 2]>,
    depth: usize,
}

#[derive(Debug)]
pub enum Kind {
    /// Void, a function or an opaque struct.
    Void,
    /// A number. A boolean is an integer of one bit.
    Scalar(Scalar),
    /// A pointer. Its pointee type is looked up in the module, because it may be declared later.
    Pointer(StorageClass),
    Vector(Rc<Type>, u64),
    Array(Rc<Type>, u64),
    Struct(Vec<Member>),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub ty: Rc<Type>,
    pub offset: u64,
    pub first_register: usize,
}

impl Type {
    fn leaf(id: Id, kind: Kind, size: u64, registers: usize) -> Self {
        Self {
            id,
            kind,
            size,
            align: size.max(1),
            registers,
            parts: 1,
            matrix: None,
            depth: 0,
        }
    }

    pub(super) fn void(id: Id) -> Self {
        Self::leaf(id, Kind::Void, 0, 0)
    }

    pub(super) fn number(id: Id, scalar: Scalar) -> Self {
        Self::leaf(id, Kind::Scalar(scalar), scalar.size() as u64, 1)
    }

    pub(super) fn pointer(id: Id, class: StorageClass) -> Self {
        Self::leaf(id, Kind::Pointer(class), 8, 2)
    }

    pub(super) fn vector(id: Id, element: Rc<Self>, count: u64) -> Result<Self> {
        if !matches!(element.kind, Kind::Scalar(_)) || !(1..MAX_VALUE_PARTS).contains(&count) {
            unsupported!("a vector must have 1 to {} numbers", MAX_VALUE_PARTS - 1);
        }
        let size = element.size * count.next_power_of_two();
        Ok(Self {
            parts: count + 1,
            ..Self::leaf(id, Kind::Vector(element, count), size, count as usize)
        })
    }

    /// Each kernel has its own sub-group size, so a work item gets room for its share of the matrix
    /// in the smallest sub-group.
    pub(super) fn matrix(id: Id, element: Rc<Self>, [rows, columns]: [u64; 2]) -> Result<Self> {
        let count = (rows.saturating_mul(columns)).div_ceil(SUB_GROUP_SIZES[0].into());
        Ok(Self {
            matrix: Some([rows as usize, columns as usize]),
            align: element.align,
            ..Self::vector(id, element, count)?
        })
    }

    pub(super) fn array(id: Id, element: Rc<Self>, count: u64) -> Result<Self> {
        Self {
            id,
            size: element.size.saturating_mul(count),
            align: element.align,
            registers: element.registers.saturating_mul(count as usize),
            parts: element.parts.saturating_mul(count).saturating_add(1),
            matrix: None,
            depth: element.depth + 1,
            kind: Kind::Array(element, count),
        }
        .within_limits()
    }

    pub(super) fn structure(id: Id, types: Vec<Rc<Self>>, packed: bool) -> Result<Self> {
        let mut whole = Self::void(id);
        let mut members = Vec::new();
        for ty in types {
            let align = if packed { 1 } else { ty.align };
            let offset = whole.size.next_multiple_of(align);
            let first_register = whole.registers;
            whole.size = offset + ty.size;
            whole.align = whole.align.max(align);
            whole.registers += ty.registers;
            whole.parts = whole.parts.saturating_add(ty.parts);
            whole.depth = whole.depth.max(ty.depth + 1);
            members.push(Member {
                ty,
                offset,
                first_register,
            });
        }
        whole.size = whole.size.next_multiple_of(whole.align);
        whole.kind = Kind::Struct(members);
        whole.within_limits()
    }

    fn within_limits(self) -> Result<Self> {
        if self.size > MAX_TYPE_SIZE {
            bail!("a type is larger than the limit of {MAX_TYPE_SIZE} bytes");
        }
        if self.depth > MAX_NESTING {
            bail!("types nest deeper than the limit of {MAX_NESTING}");
        }
        Ok(self)
    }

    /// Checks that a value of this type is small enough for registers.
    pub fn check_value(&self) -> Result<()> {
        if self.parts > MAX_VALUE_PARTS {
            bail!("a value has more than the limit of {MAX_VALUE_PARTS} members");
        }
        Ok(())
    }

    /// The type of a number, or of a vector's elements.
    pub fn scalar(&self) -> Result<Scalar> {
        match &self.kind {
            Kind::Scalar(scalar) => Ok(*scalar),
            Kind::Vector(element, _) => element.scalar(),
            _ => bail!("type %{} should be a number or a vector", self.id),
        }
    }

    pub fn int(&self) -> Result<Int> {
        match self.scalar()? {
            Scalar::Int(int) => Ok(int),
            Scalar::Float(_) => bail!("type %{} should be an integer", self.id),
        }
    }

    pub fn float(&self) -> Result<Float> {
        match self.scalar()? {
            Scalar::Float(float) => Ok(float),
            Scalar::Int(_) => bail!("type %{} should be a float", self.id),
        }
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self.kind, Kind::Pointer(_))
    }

    pub fn member(&self, index: u64) -> Result<Member> {
        match &self.kind {
            Kind::Vector(element, count) | Kind::Array(element, count) if index < *count => {
                Ok(Member {
                    ty: element.clone(),
                    offset: element.size * index,
                    first_register: element.registers * index as usize,
                })
            }
            Kind::Struct(members) if index < members.len() as u64 => {
                Ok(members[index as usize].clone())
            }
            _ => bail!("type %{} has no member {index}", self.id),
        }
    }

    /// The scalars and pointers that a value consists of, in order, each with its position in
    /// memory.
    pub fn leaves(&self) -> Result<Vec<(Field, &Self)>> {
        self.check_value()?;
        let mut leaves = Vec::new();
        self.collect_leaves(0, &mut leaves);
        Ok(leaves)
    }

    fn collect_leaves<'a>(&'a self, offset: u64, leaves: &mut Vec<(Field, &'a Self)>) {
        match &self.kind {
            Kind::Void => {}
            Kind::Scalar(_) | Kind::Pointer(_) => {
                let (offset, size) = (offset as usize, self.size as usize);
                leaves.push((Field { offset, size }, self));
            }
            Kind::Vector(element, count) | Kind::Array(element, count) => {
                for index in 0..*count {
                    element.collect_leaves(offset + index * element.size, leaves);
                }
            }
            Kind::Struct(members) => {
                for member in members {
                    member.ty.collect_leaves(offset + member.offset, leaves);
                }
            }
        }
    }
}
