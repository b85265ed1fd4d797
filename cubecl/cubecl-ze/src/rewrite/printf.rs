//! Turns Vulkan's debug `printf` into OpenCL's, whose format is an array in constant memory.

use rspirv::spirv::{CLOp, Op, StorageClass::UniformConstant};

use super::editor::{Edit, Editor, Operands, Result, Unsupported, id_operands};

pub(super) fn lower(editor: &mut Editor) -> Result<()> {
    editor.edit(|editor, instruction| {
        if (editor.called_function(instruction, "NonSemantic.DebugPrintf")).is_none() {
            return Ok(Edit::Keep);
        }
        let mut strings = editor.module.debug_string_source.iter();
        let format = strings.find(|it| it.result_id == Some(instruction.id(2)));
        let format = format.ok_or_else(|| Unsupported("a `printf` with no format".into()))?;
        let text = format!("{}\0", format.operands[0].unwrap_literal_string());

        let byte = editor.int_type(8);
        let bytes: Vec<_> = (text.bytes().map(|it| editor.splat(byte, it.into()))).collect();
        let array = editor.array_type(byte, bytes.len() as u32);
        let value = editor.define(Op::ConstantComposite, Some(array), id_operands(&bytes));
        let variable = editor.add_variable(UniformConstant, array, Some(value));
        let (pointer, zero) = (editor.pointer_type(UniformConstant, byte), editor.uint(0));
        let format = editor.emit(Op::InBoundsPtrAccessChain, pointer, &[variable, zero, zero]);

        let int = editor.int_type(32);
        let arguments = [vec![format], instruction.ids_from(3)].concat();
        editor.call(CLOp::printf, int, &arguments);
        Ok(Edit::Remove)
    })
}
