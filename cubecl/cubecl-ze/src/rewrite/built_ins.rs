//! Replaces Vulkan's struct of 32-bit built-ins with OpenCL's separate variables.
//!
//! A cube becomes a work-group of one dimension, and a unit computes its position from its index
//! there. CubeCL expects a plane to hold units with consecutive indices, and OpenCL leaves the
//! layout of sub-groups in several dimensions to the compiler.
//!
//! An indirect launch loads its cube count from the buffer that holds it. To fill in the built-in,
//! Intel's driver for a B580 would patch the launch command and jump to it. That jump leaves the
//! ring into which the driver has copied the commands, and the GPU never gets back.

use std::collections::HashMap;

use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Decoration, FunctionParameterAttribute, Op, StorageClass, Word};

use super::editor::{Edit, Editor, Operands, Result, Unsupported};
use super::{Target, parameters};

pub(super) fn lower(editor: &mut Editor, target: Target) -> Result<()> {
    let (cube_dim, plane_size) = (target.cube_dim, target.plane_size);
    let count = target.is_indirect.then(|| add_count_parameter(editor));
    // The built-in and the axis that each pointer into the struct stands for.
    let mut pointers = HashMap::new();
    editor.edit(|editor, instruction| match instruction.opcode() {
        Op::InBoundsAccessChain => {
            let Some((StorageClass::Input, block)) = editor.pointee(instruction.id(0)) else {
                return Ok(Edit::Keep);
            };
            let member = editor.constant(instruction.id(1))?;
            let built_in = editor.decoration(block, Some(member), Decoration::BuiltIn);
            let built_in = built_in.ok_or_else(|| Unsupported("an input variable".into()))?;
            let axis = match instruction.ids_from(2).first() {
                Some(&axis) => editor.constant(axis)?,
                None => 0,
            };
            pointers.insert(instruction.result(), (built_in.unwrap_built_in(), axis));
            Ok(Edit::Remove)
        }
        Op::Load => {
            let Some(&(built_in, axis)) = pointers.get(&instruction.id(0)) else {
                return Ok(Edit::Keep);
            };
            Ok(Edit::Replace(match built_in {
                BuiltIn::NumWorkgroups if let Some(count) = count => {
                    let (ty, axis) = (editor.type_of(count), editor.uint(axis));
                    let pointer = editor.emit(Op::InBoundsPtrAccessChain, ty, &[count, axis]);
                    editor.emit(Op::Load, instruction.ty(), &[pointer])
                }
                BuiltIn::NumWorkgroups | BuiltIn::WorkgroupId => load_axis(editor, built_in, axis),
                BuiltIn::LocalInvocationIndex => load_axis(editor, BuiltIn::LocalInvocationId, 0),
                BuiltIn::LocalInvocationId => position_in_cube(editor, cube_dim, axis),
                BuiltIn::GlobalInvocationId => {
                    let cube = load_axis(editor, BuiltIn::WorkgroupId, axis);
                    let start = editor.emit_by(Op::IMul, cube, cube_dim[axis as usize]);
                    let position = position_in_cube(editor, cube_dim, axis);
                    editor.emit(Op::IAdd, instruction.ty(), &[start, position])
                }
                // OpenCL's built-in of this name is smaller in a sub-group that isn't full.
                BuiltIn::SubgroupSize => editor.uint(plane_size),
                BuiltIn::SubgroupId | BuiltIn::SubgroupLocalInvocationId => {
                    load(editor, built_in, instruction.ty())
                }
                other => return Err(Unsupported(format!("the built-in `{other:?}`"))),
            }))
        }
        _ => Ok(Edit::Keep),
    })
}

fn add_count_parameter(editor: &mut Editor) -> Word {
    let uint = editor.int_type(32);
    let pointer = editor.pointer_type(StorageClass::CrossWorkgroup, uint);
    let parameter = parameters::add_parameter(editor, pointer);
    let read_only = FunctionParameterAttribute::NoWrite.into();
    editor.decorate(parameter, Decoration::FuncParamAttr, read_only);
    parameter
}

fn position_in_cube(editor: &mut Editor, cube_dim: [u32; 3], axis: u32) -> Word {
    let index = load_axis(editor, BuiltIn::LocalInvocationId, 0);
    let stride = cube_dim[..axis as usize].iter().product();
    let steps = editor.emit_by(Op::UDiv, index, stride);
    editor.emit_by(Op::UMod, steps, cube_dim[axis as usize])
}

/// Loads one axis of a built-in that OpenCL declares as three `size_t`s.
fn load_axis(editor: &mut Editor, built_in: BuiltIn, axis: u32) -> Word {
    let size = editor.int_type(64);
    let sizes = editor.vector_type(size, 3);
    let vector = Operand::IdRef(load(editor, built_in, sizes));
    let value = editor.emit_with(Op::CompositeExtract, size, vec![vector, axis.into()]);
    editor.resize(value, 32)
}

/// Loads a built-in, and declares its variable on first use.
pub(super) fn load(editor: &mut Editor, built_in: BuiltIn, ty: Word) -> Word {
    let decoration = [Decoration::BuiltIn.into(), built_in.into()];
    let mut annotations = editor.module.annotations.iter();
    let declared = annotations.find(|it| it.operands[1..] == decoration);
    let variable = declared.map(|it| it.id(0)).unwrap_or_else(|| {
        let variable = editor.add_variable(StorageClass::Input, ty, None);
        editor.decorate(variable, Decoration::BuiltIn, built_in.into());
        variable
    });
    editor.emit(Op::Load, ty, &[variable])
}
