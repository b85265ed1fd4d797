//! Turns pointers to Vulkan's buffers into plain pointers to global memory, and drops the layouts.
//!
//! A Vulkan buffer is a block whose one member is an array with no length. A pointer to either
//! becomes a pointer to the array's first element.

use rspirv::dr::Operand;
use rspirv::spirv::{Decoration, MemoryAccess, Op, StorageClass, Word};

use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::types::Type;

/// The alignment of tensors and of shared memory, in bytes.
pub(crate) const MAX_ALIGNMENT: u32 = 64;

pub(super) fn lower(editor: &mut Editor) -> Result<()> {
    check_strides(editor)?;
    editor.edit(|editor, instruction| {
        match instruction.opcode() {
            Op::InBoundsAccessChain => {
                let base = instruction.id(0);
                match editor
                    .pointee(base)
                    .map(|(_, ty)| (ty, editor.describe(ty)))
                {
                    Some((_, Type::RuntimeArray(_))) => {
                        // OpenCL reads an index as signed, and CubeCL's are unsigned.
                        let index = editor.resize(instruction.id(1), 64);
                        let (op, ty) = (Op::InBoundsPtrAccessChain, instruction.ty());
                        return Ok(Edit::Replace(editor.emit(op, ty, &[base, index])));
                    }
                    Some((ty, Type::Struct(_))) if buffer_element(editor, ty).is_some() => {
                        // This keeps the array's type, by which its elements' users know it.
                        return Ok(Edit::Replace(editor.bitcast(base, instruction.ty())));
                    }
                    _ => {}
                }
            }
            Op::CopyMemory => {
                let (target, source) = (instruction.id(0), instruction.id(1));
                let pointee = editor.pointee(source);
                let (_, ty) = pointee.ok_or_else(|| Unsupported("a copy of a value".into()))?;
                let value = editor.emit(Op::Load, ty, &[source]);
                let operands = vec![Operand::IdRef(target), Operand::IdRef(value)];
                *instruction = rspirv::dr::Instruction::new(Op::Store, None, None, operands);
            }
            Op::Load | Op::Store => {
                if let [.., Operand::MemoryAccess(MemoryAccess::ALIGNED), alignment] =
                    &mut instruction.operands[..]
                {
                    *alignment = alignment.unwrap_literal_bit32().min(MAX_ALIGNMENT).into();
                }
            }
            _ => {}
        }
        Ok(Edit::Keep)
    })?;

    for position in 0..editor.module.types_global_values.len() {
        let id = editor.module.types_global_values[position].result_id;
        if let Some(Type::Pointer(class, ty)) = id.map(|id| editor.describe(id)) {
            let class = match class {
                StorageClass::PhysicalStorageBuffer => StorageClass::CrossWorkgroup,
                other => other,
            };
            let ty = Operand::IdRef(buffer_element(editor, ty).unwrap_or(ty));
            editor.module.types_global_values[position].operands = vec![class.into(), ty];
        }
    }
    // All that remain are those that the earlier passes added.
    editor.module.annotations.retain(|it| {
        use Decoration::{Alignment, BuiltIn, FuncParamAttr};
        let decoration = &it.operands[1];
        matches!(
            decoration,
            Operand::Decoration(Alignment | BuiltIn | FuncParamAttr)
        )
    });
    editor.merge_duplicates();
    Ok(())
}

/// The element type, if `ty` is an array with no length or a block around one.
fn buffer_element(editor: &Editor, ty: Word) -> Option<Word> {
    match editor.describe(ty) {
        Type::RuntimeArray(element) => Some(element),
        Type::Struct(members) if members.len() == 1 => buffer_element(editor, members[0]),
        _ => None,
    }
}

/// Checks that each array has the same layout without its decoration. OpenCL pads a vector of three.
fn check_strides(editor: &Editor) -> Result<()> {
    for annotation in &editor.module.annotations {
        if let [array, Operand::Decoration(Decoration::ArrayStride), stride] =
            &annotation.operands[..]
            && let Type::Array(element, _) | Type::RuntimeArray(element) =
                editor.describe(array.unwrap_id_ref())
        {
            let (stride, size) = (stride.unwrap_literal_bit32(), editor.size_of(element)?);
            if stride != size {
                return Err(Unsupported(format!(
                    "an array with {stride} bytes for each element, where OpenCL has {size}"
                )));
            }
        }
    }
    Ok(())
}
