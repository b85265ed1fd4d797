//! Merges a kernel's shared variables into one array of bytes.
//!
//! CubeCL gives each variable an offset, and reuses the space of one that has been freed. Vulkan
//! expresses that with blocks that alias each other, which OpenCL lacks.

use std::collections::HashMap;

use rspirv::spirv::{Decoration, Op, StorageClass::Workgroup};

use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::pointers::MAX_ALIGNMENT;
use super::types::Type;

/// Returns the array's size in bytes.
pub(super) fn merge(editor: &mut Editor) -> Result<u32> {
    let mut offsets = HashMap::new();
    let mut size = 0;
    for global in &editor.module.types_global_values {
        let Some((Workgroup, block)) = global.result_id.and_then(|id| editor.pointee(id)) else {
            continue;
        };
        let Type::Struct(members) = editor.describe(block) else {
            return Err(Unsupported("shared memory outside a block".into()));
        };
        let offset = editor.offset_of(block, 0)?;
        size = size.max(offset.saturating_add(editor.size_of(members[0])?));
        offsets.insert(global.result(), offset);
    }
    if offsets.is_empty() {
        return Ok(0);
    }

    let byte = editor.int_type(8);
    let byte_pointer = editor.pointer_type(Workgroup, byte);
    let array = editor.array_type(byte, size.max(1));
    let memory = editor.add_variable(Workgroup, array, None);
    editor.decorate(memory, Decoration::Alignment, MAX_ALIGNMENT.into());

    // A block is only ever used to get a pointer to its one member.
    editor.edit(|editor, instruction| {
        let is_chain = instruction.opcode() == Op::InBoundsAccessChain;
        let Some(&offset) = is_chain.then(|| offsets.get(&instruction.id(0))).flatten() else {
            return Ok(Edit::Keep);
        };
        let offset = editor.uint(offset);
        let start = editor.emit(Op::InBoundsAccessChain, byte_pointer, &[memory, offset]);
        Ok(Edit::Replace(editor.bitcast(start, instruction.ty())))
    })?;
    Ok(size)
}
