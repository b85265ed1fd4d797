//! `SPV_KHR_cooperative_matrix`, and what SYCL's `joint_matrix` adds with `SPV_INTEL_joint_matrix`.
//!
//! A matrix is dealt out row by row: element `i` is component `i / size` of lane `i % size`, where
//! `size` is that of the sub-group. Each work item's share is a vector, so arithmetic, conversions
//! and access chains need no code of their own.

use spirv::Op;

use super::matrix::{Element, Matrix, Product};
use super::value::Pointer;
use super::{Compiler, Expression, Value};
use crate::engine::code::{Field, Register};
use crate::engine::error::{Result, bail};
use crate::engine::parse::{Operands, Type};
use crate::engine::scalar::{Float, Int, Operation, integer};

const ROW_MAJOR: u64 = 0;
const COLUMN_MAJOR: u64 = 1;
/// Intel's layout, in which the elements of neighbouring rows share a 32-bit word.
const PACKED: u64 = 2;

// The bits of a product's operands. The first four, for A, B, C and the result, mean "signed".
const SATURATING: u32 = 0x10;
const FACTORS_TF32: u32 = 0x20;
const FACTORS_BFLOAT: u32 = 0x40;
const C_BFLOAT: u32 = 0x80;
const RESULT_BFLOAT: u32 = 0x100;

// Opcodes of `SPV_INTEL_joint_matrix`.
const GET_ELEMENT_COORD: u32 = 6440;
const PREFETCH: u32 = 6449;

impl<'a> Compiler<'a> {
    pub(super) fn cooperative_matrix(
        &mut self,
        e: &Expression<'a>,
    ) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::CooperativeMatrixLengthKHR => {
                let ty = self.module().ty(e.operands.word(0)?)?;
                let length = self.share(&ty)?;
                vec![self.out.constant(length as u64)]
            }
            Op::CooperativeMatrixLoadKHR => self.load_matrix(e)?,
            Op::CooperativeMatrixMulAddKHR => self.multiply_cooperatively(e)?,
            _ => return Ok(None),
        }))
    }

    /// Compiles an instruction whose opcode [`Op`] lacks.
    pub(super) fn joint_matrix(&mut self, opcode: u32, operands: Operands<'a>) -> Result<()> {
        match opcode {
            PREFETCH => Ok(()),
            GET_ELEMENT_COORD => {
                let [_, columns] = shape(&self.operand(operands, 2)?.ty)?.map(|it| it as u64);
                let size = u64::from(self.sub_group_size);
                let coordinate = move |index: u64, lane, axis| {
                    let element = index.wrapping_mul(size).wrapping_add(lane);
                    Int::I32.wrap(if axis == 0 {
                        element / columns
                    } else {
                        element % columns
                    })
                };
                let inputs = [
                    vec![self.operand(operands, 3)?.single()?],
                    vec![self.lane()],
                    vec![self.out.constant(0), self.out.constant(1)],
                ];
                let position = self
                    .out
                    .map(&Operation::with_shared_loop(coordinate), &inputs)?;
                let ty = self.module().ty(operands.word(0)?)?;
                self.define(operands.word(1)?, Value::new(ty, position)?)
            }
            _ => bail!("opcode {opcode} is from an extension that is not supported"),
        }
    }

    /// How many elements of a matrix each work item holds.
    fn share(&self, ty: &Type) -> Result<usize> {
        let [rows, columns] = shape(ty)?;
        Ok((rows * columns).div_ceil(self.sub_group_size as usize))
    }

    fn load_matrix(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let base = self.operand(e.operands, 0)?;
        let size = e.ty.scalar()?.size();
        self.require_full_sub_group();
        let mut elements = vec![self.out.constant(0); e.ty.registers];
        for (index, element) in elements[..self.share(&e.ty)?].iter_mut().enumerate() {
            let (pointer, exists) =
                self.element_in_memory(&e.ty, index, &base, e.operands.skip(1))?;
            *element = self.load_if(exists, pointer, size)?;
        }
        Ok(elements)
    }

    pub(super) fn store_matrix(&mut self, operands: Operands<'a>) -> Result<()> {
        let (base, matrix) = (self.operand(operands, 0)?, self.operand(operands, 1)?);
        let size = matrix.ty.scalar()?.size();
        self.require_full_sub_group();
        for (index, &element) in matrix.registers[..self.share(&matrix.ty)?]
            .iter()
            .enumerate()
        {
            let (pointer, exists) =
                self.element_in_memory(&matrix.ty, index, &base, operands.skip(2))?;
            let after = self.out.when(exists);
            self.store_fields(
                pointer,
                &[(Field { offset: 0, size }, element)],
                size as u64,
            );
            self.out.rejoin(after);
        }
        Ok(())
    }

    /// The address of each work item's element `index`, and whether the matrix has that element.
    /// `operands` are the layout and the stride, which counts in units of what `base` points to.
    fn element_in_memory(
        &mut self,
        ty: &Type,
        index: usize,
        base: &Value,
        operands: Operands<'a>,
    ) -> Result<(Pointer, Register)> {
        let ([rows, columns], size) = (shape(ty)?, ty.scalar()?.size());
        let (layout, stride) = (
            self.constant_value(operands, 0)?,
            self.operand(operands, 1)?,
        );
        let rows_per_line = match layout {
            ROW_MAJOR | COLUMN_MAJOR => 1,
            PACKED => (4 / size).max(1),
            _ => bail!("the matrix layout {layout} is not supported"),
        };
        let first = index * self.sub_group_size as usize;
        // The line of memory that holds a lane's element, and the element's index in that line.
        let position = |lane: usize| {
            let (row, column) = ((first + lane) / columns, (first + lane) % columns);
            match layout {
                COLUMN_MAJOR => (column, row),
                _ => (
                    row / rows_per_line,
                    column * rows_per_line + row % rows_per_line,
                ),
            }
        };
        let unit = self.module().pointee(&base.ty)?.size;
        let line = self.by_lane(|lane| position(lane).0 as u64 * unit);
        let in_line = self.by_lane(|lane| position(lane).1 as u64);
        let pointer = self.offset(base.pointer()?, in_line, Int::I64, size as u64);
        let step = integer::multiply_add(Int::I64);
        let address = self
            .out
            .compute(&step, &[line, stride.single()?, pointer.address]);
        let exists = self.by_lane(|lane| u64::from(first + lane < rows * columns));
        self.add_steps(0)?;
        Ok((Pointer { address, ..pointer }, exists))
    }

    fn multiply_cooperatively(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let [a, b, c] = [0, 1, 2].map(|index| self.operand(e.operands, index));
        let (a, b, c) = (a?, b?, c?);
        let ([rows, depth], [_, columns]) = (shape(&a.ty)?, shape(&b.ty)?);
        if [shape(&b.ty)?, shape(&c.ty)?, shape(&e.ty)?]
            != [[depth, columns], [rows, columns], [rows, columns]]
        {
            bail!("the shapes of the matrices don't match");
        }
        let flags = e.operands.word(3).unwrap_or(0);
        if flags >= RESULT_BFLOAT << 1 {
            bail!("the matrix operands {flags:#x} are not supported");
        }
        let element = |ty: &Type, position: u32, bfloat: u32| {
            let declared = Element::of(ty.scalar()?, flags >> position & 1 == 1);
            let element = if flags & bfloat != 0 {
                Element::Float(Float::BFloat16)
            } else if flags & FACTORS_TF32 != 0 && position < 2 {
                Element::Tf32
            } else {
                declared
            };
            let (held, needed) = (declared.bits(), element.bits());
            if held != needed {
                bail!("the matrix operands {flags:#x} need elements of {needed} bits, not {held}");
            }
            Ok(element)
        };
        let size = self.sub_group_size as usize;
        let place = |width: usize| {
            move |row, column| ((row * width + column) / size, (row * width + column) % size)
        };
        let (in_a, in_b) = (
            element(&a.ty, 0, FACTORS_BFLOAT)?,
            element(&b.ty, 1, FACTORS_BFLOAT)?,
        );
        let product = Product {
            rows,
            columns,
            depth,
            a: Matrix {
                element: in_a,
                registers: self.unpack(&a.registers[..self.share(&a.ty)?], in_a, 1),
                place: &place(depth),
            },
            b: Matrix {
                element: in_b,
                registers: self.unpack(&b.registers[..self.share(&b.ty)?], in_b, 1),
                place: &place(columns),
            },
            c: (
                element(&c.ty, 2, C_BFLOAT)?,
                &c.registers[..self.share(&c.ty)?],
            ),
            result: element(&e.ty, 3, RESULT_BFLOAT)?,
            saturates: flags & SATURATING != 0,
        };
        let mut result = self.multiply_matrices(&product)?;
        result.resize(e.ty.registers, self.out.constant(0));
        Ok(result)
    }
}

fn shape(ty: &Type) -> Result<[usize; 2]> {
    match ty.matrix {
        Some(shape) => Ok(shape),
        None => bail!("type %{} should be a cooperative matrix", ty.id),
    }
}
