//! Translates the memory semantics of barriers and atomics to OpenCL's memory model.

use rspirv::dr::Operand;
use rspirv::spirv::{MemorySemantics as Semantics, Op};

use super::editor::{Edit, Editor, Operands, Result};

pub(super) fn lower(editor: &mut Editor) -> Result<()> {
    editor.edit(|editor, instruction| {
        let is_barrier = instruction.opcode() == Op::ControlBarrier;
        let positions = match instruction.opcode() {
            Op::AtomicCompareExchange => 2..4,
            _ if is_barrier || instruction.class.opname.starts_with("Atomic") => 2..3,
            _ => return Ok(Edit::Keep),
        };
        for position in positions {
            let vulkan = Semantics::from_bits_retain(editor.constant(instruction.id(position))?);
            // In OpenCL every release makes writes available, and every acquire makes them visible.
            let mut opencl = vulkan
                - (Semantics::UNIFORM_MEMORY | Semantics::MAKE_AVAILABLE | Semantics::MAKE_VISIBLE);
            // Kernels that were written for CUDA expect `sync_cube` to order global memory too.
            if is_barrier || vulkan.contains(Semantics::UNIFORM_MEMORY) {
                opencl |= Semantics::CROSS_WORKGROUP_MEMORY;
            }
            let opencl = editor.uint(opencl.bits());
            instruction.operands[position] = Operand::IdMemorySemantics(opencl);
        }
        Ok(Edit::Keep)
    })
}
