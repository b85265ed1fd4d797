//! Intel's sub-group matrix multiply-accumulate.
//!
//! Each work item holds one column of B, of C and of the result. The columns of A are divided among
//! the work items. In the split form, each sub-group of a pair holds half of the rows of A.

use spirv::{MatrixMultiplyAccumulateOperands as Flags, Op};

use super::matrix::{Element, Matrix, Product};
use super::{Compiler, Expression, Value};
use crate::engine::code::{Action, Collective, Register};
use crate::engine::error::{Result, bail};
use crate::engine::limits::SUB_GROUP_SIZES;
use crate::engine::parse::Type;
use crate::engine::scalar::{Float, Int, Scalar, integer};

impl<'a> Compiler<'a> {
    /// `OpSubgroupMatrixMultiplyAccumulateINTEL`
    pub(super) fn sub_group_multiply(
        &mut self,
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        if e.op != Op::SubgroupMatrixMultiplyAccumulateINTEL {
            return Ok(None);
        }
        let flags = e.operands.word(4).unwrap_or(0);
        self.multiply_with_flags(e, flags).map(Some)
    }

    /// The operands are the depth, A, B and C.
    pub(super) fn multiply_with_flags(
        &mut self,
        e: &Expression<'a>,
        bits: u32,
    ) -> Result<Vec<Register>> {
        let depth = self.constant_value(e.operands, 0)? as u32;
        let Some(flags) = Flags::from_bits(bits) else {
            bail!("the matrix operands {bits:#x} are not supported");
        };
        let [a, b, c] = [1, 2, 3].map(|index| self.operand(e.operands, index)?.ty.scalar());
        let accumulator = |scalar, bfloat| match flags.contains(bfloat) {
            true => Element::Float(Float::BFloat16),
            false => Element::of(scalar, true),
        };
        // Each flag of B is the next bit after the same flag of A.
        let elements = [
            factor(a?, flags),
            factor(b?, Flags::from_bits_truncate(bits >> 1)),
            accumulator(c?, Flags::MATRIX_CB_FLOAT16_INTEL),
            accumulator(e.ty.scalar()?, Flags::MATRIX_RESULT_B_FLOAT16_INTEL),
        ];
        let [a, b, c] = [1, 2, 3].map(|index| self.operand(e.operands, index));
        self.multiply_accumulate(&e.ty, [a?, b?, c?], depth, elements)
    }

    /// The OpenCL C function `intel_sub_group_{a}_{b}_matrix_mad_k{depth}`, or its form with
    /// `_split_matrix_`. Returns `None` if `name` is neither.
    pub(super) fn matrix_function(
        &mut self,
        name: &str,
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        let parse = || {
            let (types, depth) = name
                .strip_prefix("intel_sub_group_")?
                .split_once("_matrix_mad_k")?;
            let (a, b) = types
                .strip_suffix("_split")
                .unwrap_or(types)
                .split_once('_')?;
            Some((named_element(a)?, named_element(b)?, depth.parse().ok()?))
        };
        let Some((a, b, depth)) = parse() else {
            return Ok(None);
        };
        // OpenCL C has no bfloat16 type, so such an accumulator is a `short`.
        let sum = match (a, e.ty.scalar()?) {
            (Element::Float(Float::BFloat16), Scalar::Int(_)) => a,
            (_, scalar) => Element::of(scalar, true),
        };
        let [own_rows, columns, addend] = [0, 1, 2].map(|index| self.operand(e.operands, index));
        let mut rows = own_rows?;
        if name.contains("_split_") {
            rows.registers = self.rows_of_pair(&rows.registers).into();
        }
        self.multiply_accumulate(&e.ty, [rows, columns?, addend?], depth, [a, b, sum, sum])
            .map(Some)
    }

    /// The rows that the first sub-group of a pair holds, followed by those of the second.
    ///
    /// The specification leaves the pairs to the device. This one pairs neighbours.
    fn rows_of_pair(&mut self, own: &[Register]) -> Vec<Register> {
        self.out.emit(Action::CheckFullPair, &[], 0);
        let (lane, size) = (self.lane(), self.out.constant(self.sub_group_size.into()));
        let in_second = self.out.compute(&integer::add(Int::I32), &[lane, size]);
        let mut rows = Vec::new();
        for source in [lane, in_second] {
            for &row in own {
                let shuffle = Action::SubGroupPair(Collective::Shuffle);
                rows.extend(self.out.emit(shuffle, &[row, source], 1));
            }
        }
        rows
    }

    /// `elements` has the element types of A, B and C, and then the result's.
    fn multiply_accumulate(
        &mut self,
        ty: &Type,
        [a, b, c]: [Value; 3],
        depth: u32,
        elements: [Element; 4],
    ) -> Result<Vec<Register>> {
        let (in_a, in_b) = (
            packed_count(&a, elements[0])?,
            packed_count(&b, elements[1])?,
        );
        let (rows, depth, size) = (ty.registers, depth as usize, self.sub_group_size as usize);
        if b.registers.len() * in_b != depth || depth == 0 {
            bail!("matrix B should have {depth} rows");
        }
        if c.registers.len() != rows {
            bail!("matrix C should have {rows} rows, as the result has");
        }
        let fits = |size: usize| match depth >= size {
            true => in_a * size == depth && a.registers.len() == rows,
            false => in_a == 1 && a.registers.len() == (rows * depth).div_ceil(size),
        };
        if !fits(size) {
            self.better_sub_group_size = SUB_GROUP_SIZES.into_iter().find(|&it| fits(it as usize));
            match self.better_sub_group_size {
                Some(better) => {
                    bail!("matrix A is laid out for sub-groups of {better}, not {size}")
                }
                None => bail!("matrix A should have {rows} rows and {depth} columns"),
            }
        }
        let place_in_a = |row, column| {
            let packed = (row * depth + column) / in_a;
            (packed / size * in_a + column % in_a, packed % size)
        };
        let product = Product {
            rows,
            columns: size,
            depth,
            a: Matrix {
                element: elements[0],
                registers: self.unpack(&a.registers, elements[0], in_a as u32),
                place: &place_in_a,
            },
            b: Matrix {
                element: elements[1],
                registers: self.unpack(&b.registers, elements[1], in_b as u32),
                place: &|row, column| (row, column),
            },
            c: (elements[2], &c.registers),
            result: elements[3],
            saturates: false,
        };
        self.multiply_matrices(&product)
    }
}

/// How many elements each component of a matrix operand holds.
fn packed_count(matrix: &Value, element: Element) -> Result<usize> {
    let (bits, each) = (matrix.ty.scalar()?.storage().bits(), element.bits());
    if !bits.is_multiple_of(each) {
        bail!("components of {bits} bits can't hold elements of {each} bits");
    }
    Ok((bits / each) as usize)
}

/// The element type that the flags of matrix A give to an operand whose components are `scalar`.
fn factor(scalar: Scalar, flags: Flags) -> Element {
    let signed = flags.contains(Flags::MATRIX_A_SIGNED_COMPONENTS_INTEL);
    let int = |bits| Element::of(Scalar::Int(Int::new(bits)), signed);
    let packings = [
        (Flags::MATRIX_A_PACKED_INT8_INTEL, int(8)),
        (Flags::MATRIX_A_PACKED_INT4_INTEL, int(4)),
        (Flags::MATRIX_ATF32INTEL, Element::Tf32),
        (
            Flags::MATRIX_A_PACKED_FLOAT16_INTEL,
            Element::Float(Float::Half),
        ),
        (
            Flags::MATRIX_A_PACKED_B_FLOAT16_INTEL,
            Element::Float(Float::BFloat16),
        ),
    ];
    let packing = packings.into_iter().find(|&(flag, _)| flags.contains(flag));
    packing.map_or(Element::of(scalar, signed), |(_, element)| element)
}

fn named_element(name: &str) -> Option<Element> {
    let int = |bits| Element::of(Scalar::Int(Int::new(bits)), name.starts_with('i'));
    Some(match name {
        "i8" | "u8" => int(8),
        "i4" | "u4" => int(4),
        "f16" => Element::Float(Float::Half),
        "bf16" => Element::Float(Float::BFloat16),
        "tf32" => Element::Tf32,
        _ => return None,
    })
}
