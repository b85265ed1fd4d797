//! Puts cooperative matrices in the form that Intel's compiler takes.

mod conversions;
mod halves;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::{CooperativeMatrixOperands, Op};

pub(crate) use self::halves::MAX_ROWS;
use super::Target;
use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::types::Type;

/// The operands of `OpTypeCooperativeMatrixKHR`.
const ELEMENT: usize = 0;
const ROWS: usize = 2;
const COLUMNS: usize = 3;
const USE: usize = 4;

/// `MatrixAAndBBFloat16ComponentsINTEL` of `SPV_INTEL_joint_matrix`, which says that a product's
/// factors are bfloat16, though their type is a 16-bit integer.
const BFLOAT16_FACTORS: Operand =
    Operand::CooperativeMatrixOperands(CooperativeMatrixOperands::from_bits_retain(0x40));

/// Returns how many bytes of shared memory this adds to the kernel.
pub(super) fn lower(editor: &mut Editor, target: Target) -> Result<u32> {
    let mut globals = editor.module.types_global_values.iter();
    if !globals.any(|it| it.opcode() == Op::TypeCooperativeMatrixKHR) {
        return Ok(0);
    }
    if !target.has_matrix_units {
        return Err(Unsupported("cooperative matrices on this device".into()));
    }
    mark_bfloat16_products(editor)?;
    simplify_accesses(editor)?;
    halves::split(editor)?;
    conversions::through_shared_memory(editor, target)
}

/// Intel's compiler takes no matrices of the bfloat16 type. A later pass makes that an integer.
fn mark_bfloat16_products(editor: &mut Editor) -> Result<()> {
    editor.edit(|editor, product| {
        if product.opcode() == Op::CooperativeMatrixMulAddKHR {
            let is_bfloat = [0, 1].map(|factor| {
                let ty = editor.global(editor.type_of(product.id(factor)));
                ty.is_some_and(|ty| editor.describe(ty.id(ELEMENT)) == Type::BFloat16)
            });
            match is_bfloat {
                [false, false] => {}
                [true, true] => _ = product.operands.splice(3.., [BFLOAT16_FACTORS]),
                _ => return Err(Unsupported("a product of bfloat16 and another type".into())),
            }
        }
        Ok(Edit::Keep)
    })
}

pub(super) fn is_bfloat16_product(instruction: &Instruction) -> bool {
    instruction.operands.last() == Some(&BFLOAT16_FACTORS)
}

/// The position of the stride of a matrix's load or store. The layout comes just before it.
fn stride_position(instruction: &Instruction) -> Option<usize> {
    match instruction.opcode() {
        Op::CooperativeMatrixLoadKHR => Some(2),
        Op::CooperativeMatrixStoreKHR => Some(3),
        _ => None,
    }
}

fn simplify_accesses(editor: &mut Editor) -> Result<()> {
    editor.edit(|editor, instruction| {
        let Some(stride_position) = stride_position(instruction) else {
            return Ok(Edit::Keep);
        };
        // A memory operand after the stride crashes the compiler.
        instruction.operands.truncate(stride_position + 1);

        // The stride counts whatever the pointer points to, which this makes a scalar.
        if let Some((class, ty)) = editor.pointee(instruction.id(0))
            && let (element, len @ 2..) = editor.elements(ty)
        {
            let pointer = editor.pointer_type(class, element);
            let pointer = editor.bitcast(instruction.id(0), pointer);
            let stride = editor.emit_by(Op::IMul, instruction.id(stride_position), len);
            instruction.operands[0] = Operand::IdRef(pointer);
            instruction.operands[stride_position] = Operand::IdRef(stride);
        }
        Ok(Edit::Keep)
    })
}
