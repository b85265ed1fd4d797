//! Puts cooperative matrices in the form that Intel's compiler takes.

mod casts;
mod halves;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::Op;

pub(crate) use self::halves::MAX_ROWS;
use super::Target;
use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::types::Type;

/// Returns how many bytes of shared memory this adds to the kernel.
pub(super) fn lower(editor: &mut Editor, target: Target) -> Result<u32> {
    let globals = editor.module.types_global_values.iter();
    let matrices = globals.filter(|it| it.opcode() == Op::TypeCooperativeMatrixKHR);
    let elements = Vec::from_iter(matrices.map(|it| editor.describe(it.id(0))));
    if elements.is_empty() {
        return Ok(0);
    }
    if !target.has_matrix_units {
        return Err(Unsupported("cooperative matrices on this device".into()));
    }
    if elements.contains(&Type::BFloat16) {
        return Err(Unsupported("cooperative matrices of bfloat16".into()));
    }
    simplify_accesses(editor)?;
    halves::split(editor)?;
    casts::through_shared_memory(editor, target)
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
