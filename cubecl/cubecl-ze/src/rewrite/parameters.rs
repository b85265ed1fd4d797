//! Turns the push constants into parameters of the kernel.
//!
//! In Vulkan the kernel reads a pointer to each of its buffers, and then one to a further buffer,
//! the *info*. That starts with a part of fixed size, which holds the scalar arguments and the
//! buffers' lengths, and ends with the tensors' shapes and strides. Here the two parts are passed
//! by value, so that a launch needs no buffer for them. They are separate parameters because only
//! the second is indexed by variables, which may keep it from staying in registers.

use std::collections::HashMap;

use rspirv::dr::Operand;
use rspirv::spirv::StorageClass::{Function, PushConstant};
use rspirv::spirv::{Decoration, FunctionParameterAttribute, Op, Word};

use super::editor::{Edit, Editor, Operands, Result, Unsupported, id_operands};
use super::types::Type;

/// The parameters that follow the buffers, with their sizes in 64-bit words. One whose size is 0 is
/// left out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Parameters {
    pub scalar_words: usize,
    pub shape_words: usize,
}

const WORD_BYTES: u32 = 8;

pub(super) fn declare(editor: &mut Editor, buffers: usize, shapes: usize) -> Result<Parameters> {
    let mut globals = editor.module.types_global_values.iter();
    let block = globals.find_map(|it| match editor.pointee(it.result_id?)? {
        (PushConstant, block) => Some((it.result(), editor.describe(block))),
        _ => None,
    });
    let Some((constants, Type::Struct(members))) = block else {
        return Err(Unsupported("a kernel with no push constants".into()));
    };
    let add_buffer = |&ty: &Word| add_parameter(editor, ty);
    let buffer_parameters: Vec<Word> = members[..buffers].iter().map(add_buffer).collect();
    let mut info = match members.get(buffers).map(|&it| editor.describe(it)) {
        Some(Type::Pointer(_, block)) => Some(Info::new(editor, block, shapes)?),
        _ => None,
    };

    // The member that each pointer into the push constants stands for.
    let mut pointers = HashMap::new();
    let mut info_pointer = None;
    editor.edit(|editor, instruction| match instruction.opcode() {
        Op::InBoundsAccessChain if instruction.id(0) == constants => {
            let member = editor.constant(instruction.id(1))?;
            pointers.insert(instruction.result(), member as usize);
            Ok(Edit::Remove)
        }
        Op::InBoundsAccessChain if Some(instruction.id(0)) == info_pointer => {
            let info = info.as_mut().expect("a pointer to it was loaded");
            let member = editor.constant(instruction.id(1))?;
            let pointer = info.pointer_to(editor, member, instruction.id(2))?;
            Ok(Edit::Replace(pointer))
        }
        Op::Load => Ok(match pointers.get(&instruction.id(0)) {
            None => Edit::Keep,
            Some(&member) if member < buffers => Edit::Replace(buffer_parameters[member]),
            Some(_) => {
                info_pointer = instruction.result_id;
                Edit::Remove
            }
        }),
        _ => Ok(Edit::Keep),
    })?;

    let function = &editor.module.functions[0];
    let returned = function.def.iter().map(Operands::ty);
    let types: Vec<Word> = (returned.chain(function.parameters.iter().map(Operands::ty))).collect();
    let signature = editor.define(Op::TypeFunction, None, id_operands(&types));
    if let Some(definition) = &mut editor.module.functions[0].def {
        definition.operands[1] = Operand::IdRef(signature);
    }
    Ok(info.map_or_else(Parameters::default, |info| Parameters {
        scalar_words: info.scalar_words as usize,
        shape_words: info.shapes.map_or(0, |_| info.shape_words as usize),
    }))
}

struct Info {
    /// Vulkan's type for the info, a struct of arrays. Only the last may have no fixed length.
    block: Word,
    members: Vec<Word>,
    scalars: Word,
    scalar_words: u32,
    /// The parameter for the shapes and strides, which is added when it is first read.
    shapes: Option<Word>,
    shape_words: u32,
}

impl Info {
    fn new(editor: &mut Editor, block: Word, shape_words: usize) -> Result<Self> {
        let Type::Struct(members) = editor.describe(block) else {
            return Err(Unsupported("kernel metadata outside a block".into()));
        };
        let mut end = WORD_BYTES;
        for (member, &ty) in (0..).zip(&members) {
            if let Type::Array(..) = editor.describe(ty) {
                end = end.max(editor.offset_of(block, member)? + editor.size_of(ty)?);
            }
        }
        let (word, scalar_words) = (editor.int_type(64), end.div_ceil(WORD_BYTES));
        Ok(Self {
            block,
            members,
            scalars: add_array_parameter(editor, word, scalar_words),
            scalar_words,
            shapes: None,
            shape_words: shape_words.max(1) as u32,
        })
    }

    /// Emits a pointer to element `index` of a member.
    fn pointer_to(&mut self, editor: &mut Editor, member: u32, index: Word) -> Result<Word> {
        let zero = editor.uint(0);
        match editor.describe(self.members[member as usize]) {
            Type::RuntimeArray(element) => {
                let len = self.shape_words * WORD_BYTES / editor.size_of(element)?;
                let add = || add_array_parameter(editor, element, len);
                let shapes = *self.shapes.get_or_insert_with(add);
                let pointer = editor.pointer_type(Function, element);
                Ok(editor.emit(Op::InBoundsAccessChain, pointer, &[shapes, zero, index]))
            }
            Type::Array(element, _) => {
                let word = editor.int_type(64);
                let word_pointer = editor.pointer_type(Function, word);
                let first = editor.uint(editor.offset_of(self.block, member)? / WORD_BYTES);
                let path = [self.scalars, zero, first];
                let start = editor.emit(Op::InBoundsAccessChain, word_pointer, &path);
                let pointer = editor.pointer_type(Function, element);
                let start = editor.bitcast(start, pointer);
                Ok(editor.emit(Op::InBoundsPtrAccessChain, pointer, &[start, index]))
            }
            _ => Err(Unsupported("kernel metadata outside an array".into())),
        }
    }
}

pub(super) fn add_parameter(editor: &mut Editor, ty: Word) -> Word {
    let parameter = editor.new_value(Op::FunctionParameter, ty, Vec::new());
    let id = parameter.result();
    editor.module.functions[0].parameters.push(parameter);
    id
}

/// Adds a struct that holds one array, passed by value as clang would pass it.
fn add_array_parameter(editor: &mut Editor, element: Word, len: u32) -> Word {
    let array = editor.array_type(element, len);
    let wrapper = editor.define(Op::TypeStruct, None, id_operands(&[array]));
    let pointer = editor.pointer_type(Function, wrapper);
    let parameter = add_parameter(editor, pointer);
    let by_value = FunctionParameterAttribute::ByVal.into();
    editor.decorate(parameter, Decoration::FuncParamAttr, by_value);
    parameter
}
