//! Converts a matrix's elements by way of shared memory, in two cases.
//!
//! - A direct conversion of a matrix crashes Intel's compiler.
//! - In planes of 32, that compiler can't load or store an accumulator of `f16` or bfloat16. Such an
//!   accumulator is held in `f32` instead, and rounded when it is stored or converted.
//!
//! A plane stores or loads a whole matrix in its own tile of shared memory, and its units convert a
//! few elements each.

use std::collections::HashMap;

use rspirv::dr::{Instruction, Operand};
use rspirv::spirv::StorageClass::Workgroup;
use rspirv::spirv::{
    BuiltIn, CooperativeMatrixLayout, CooperativeMatrixUse, Decoration, MemorySemantics, Op, Scope,
    Word,
};

use super::{COLUMNS, ELEMENT, ROWS, USE, stride_position};
use crate::rewrite::editor::{Edit, Editor, Operands, Result, Unsupported, id_operands};
use crate::rewrite::pointers::MAX_ALIGNMENT;
use crate::rewrite::types::Type;
use crate::rewrite::{Target, built_ins};

const ROW_MAJOR: u32 = CooperativeMatrixLayout::RowMajorKHR as u32;

/// A matrix type.
#[derive(Clone, Copy)]
struct Matrix {
    /// The type of its elements in the kernel and in memory.
    element: Word,
    /// The type of its elements in the matrix units.
    held_as: Word,
    columns: u32,
    len: u32,
}

impl Matrix {
    fn is_widened(&self) -> bool {
        self.element != self.held_as
    }
}

/// Returns how many bytes of shared memory this adds to the kernel.
pub(super) fn through_shared_memory(editor: &mut Editor, target: Target) -> Result<u32> {
    let matrices = describe_matrices(editor)?;
    let mut tiles = Tiles {
        planes: target.units().div_ceil(target.plane_size),
        plane_size: target.plane_size,
        arrays: HashMap::new(),
        bytes: 0,
    };
    editor.edit(|editor, instruction| {
        let operand = |position| matrices[&editor.type_of(instruction.id(position))];
        let result = instruction.result_type.and_then(|ty| matrices.get(&ty));
        let name = instruction.class.opname;
        let (tile, result) = match (instruction.opcode(), result) {
            (Op::CooperativeMatrixStoreKHR, _) if operand(1).is_widened() => {
                let matrix = operand(1);
                let tile = tiles.store(editor, matrix, instruction.id(1))?;
                tiles.for_each_element(editor, matrix, |editor, index| {
                    let value = load_element(editor, matrix, tile, index);
                    let address = address_in_memory(editor, matrix, instruction, index)?;
                    emit_void(editor, Op::Store, &[address, value]);
                    Ok(())
                })?;
                return Ok(Edit::Remove);
            }
            (Op::CompositeConstruct, Some(&matrix)) => {
                let value = convert(editor, instruction.id(0), matrix.held_as);
                instruction.operands[0] = Operand::IdRef(value);
                return Ok(Edit::Keep);
            }
            (Op::CooperativeMatrixLoadKHR, Some(&matrix)) if matrix.is_widened() => {
                let tile = tiles.fill(editor, matrix, |editor, index| {
                    let address = address_in_memory(editor, matrix, instruction, index)?;
                    Ok(editor.emit(Op::Load, matrix.element, &[address]))
                })?;
                (tile, matrix)
            }
            (op, Some(&to)) if name.contains("Convert") && !name.ends_with("NV") => {
                let from = operand(0);
                let source = tiles.store(editor, from, instruction.id(0))?;
                let tile = tiles.fill(editor, to, |editor, index| {
                    let value = load_element(editor, from, source, index);
                    Ok(editor.emit(op, to.element, &[value]))
                })?;
                (tile, to)
            }
            _ => return Ok(Edit::Keep),
        };
        let operands = [tile, editor.uint(ROW_MAJOR), editor.uint(result.columns)];
        let loaded = editor.emit(Op::CooperativeMatrixLoadKHR, instruction.ty(), &operands);
        Ok(Edit::Replace(loaded))
    })?;
    widen_types(editor, &matrices)?;
    Ok(tiles.bytes)
}

fn describe_matrices(editor: &mut Editor) -> Result<HashMap<Word, Matrix>> {
    let float = editor.float_type(32);
    let globals = editor.module.types_global_values.iter();
    let describe = |ty: &Instruction| {
        let (element, columns) = (ty.id(ELEMENT), editor.constant(ty.id(COLUMNS))?);
        let is_widened = matches!(editor.describe(element), Type::Float(16) | Type::BFloat16)
            && editor.constant(ty.id(USE))? == CooperativeMatrixUse::MatrixAccumulatorKHR as u32;
        let matrix = Matrix {
            element,
            held_as: if is_widened { float } else { element },
            columns,
            len: editor.constant(ty.id(ROWS))? * columns,
        };
        Ok((ty.result(), matrix))
    };
    let types = globals.filter(|it| it.opcode() == Op::TypeCooperativeMatrixKHR);
    types.map(describe).collect()
}

fn widen_types(editor: &mut Editor, matrices: &HashMap<Word, Matrix>) -> Result<()> {
    let is_widened = |ty: Option<Word>| matrices.get(&ty?).filter(|it| it.is_widened());
    let float = editor.new_id();
    let globals = &mut editor.module.types_global_values;
    for global in globals.iter_mut() {
        if is_widened(global.result_id).is_some() {
            global.operands[ELEMENT] = Operand::IdRef(float);
        } else if global.opcode() == Op::ConstantComposite
            && is_widened(global.result_type).is_some()
        {
            return Err(Unsupported("a constant accumulator of 16 bits".into()));
        }
    }
    // The module's own `f32` may come after the matrices. It is merged into this one.
    let float = Instruction::new(Op::TypeFloat, None, Some(float), vec![32u32.into()]);
    globals.insert(0, float);
    editor.merge_duplicates();
    Ok(())
}

/// The shared memory through which matrices pass. A tile holds one matrix, row after row.
struct Tiles {
    planes: u32,
    plane_size: u32,
    /// An array with a tile for each plane, by its purpose, and the type and number of its elements.
    arrays: HashMap<(Purpose, Word, u32), Word>,
    bytes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Store,
    Load,
}

impl Tiles {
    /// Returns a pointer to a tile, into which the plane has stored `value`.
    fn store(&mut self, editor: &mut Editor, matrix: Matrix, value: Word) -> Result<Word> {
        let tile = self.tile(editor, Purpose::Store, matrix)?;
        let (layout, stride) = (editor.uint(ROW_MAJOR), editor.uint(matrix.columns));
        let operands = [tile, value, layout, stride];
        emit_void(editor, Op::CooperativeMatrixStoreKHR, &operands);
        synchronise_plane(editor);
        Ok(tile)
    }

    /// Returns a pointer to a tile, which holds what `element` gives for each index.
    fn fill(
        &mut self,
        editor: &mut Editor,
        matrix: Matrix,
        mut element: impl FnMut(&mut Editor, Word) -> Result<Word>,
    ) -> Result<Word> {
        let tile = self.tile(editor, Purpose::Load, matrix)?;
        // Other units may still be loading the tile's last matrix.
        synchronise_plane(editor);
        self.for_each_element(editor, matrix, |editor, index| {
            let value = element(editor, index)?;
            let value = convert(editor, value, matrix.held_as);
            let address = offset(editor, tile, index);
            emit_void(editor, Op::Store, &[address, value]);
            Ok(())
        })?;
        Ok(tile)
    }

    /// Shares the indices of a matrix's elements among the units, and then waits for them all.
    fn for_each_element(
        &self,
        editor: &mut Editor,
        matrix: Matrix,
        mut visit: impl FnMut(&mut Editor, Word) -> Result<()>,
    ) -> Result<()> {
        let uint = editor.int_type(32);
        let unit = built_ins::load(editor, BuiltIn::SubgroupLocalInvocationId, uint);
        for step in (0..matrix.len).step_by(self.plane_size as usize) {
            let index = editor.emit_by(Op::IAdd, unit, step);
            visit(editor, index)?;
        }
        synchronise_plane(editor);
        Ok(())
    }

    fn tile(&mut self, editor: &mut Editor, purpose: Purpose, matrix: Matrix) -> Result<Word> {
        let (element, len) = (matrix.held_as, self.planes * matrix.len);
        let bytes = len * editor.size_of(element)?;
        let array = self.arrays.entry((purpose, element, len));
        let array = *array.or_insert_with(|| {
            self.bytes += bytes;
            let array = editor.array_type(element, len);
            let array = editor.add_variable(Workgroup, array, None);
            editor.decorate(array, Decoration::Alignment, MAX_ALIGNMENT.into());
            array
        });
        let uint = editor.int_type(32);
        let plane = built_ins::load(editor, BuiltIn::SubgroupId, uint);
        let start = editor.emit_by(Op::IMul, plane, matrix.len);
        let pointer = editor.pointer_type(Workgroup, element);
        Ok(editor.emit(Op::InBoundsAccessChain, pointer, &[array, start]))
    }
}

fn load_element(editor: &mut Editor, matrix: Matrix, tile: Word, index: Word) -> Word {
    let address = offset(editor, tile, index);
    let value = editor.emit(Op::Load, matrix.held_as, &[address]);
    convert(editor, value, matrix.element)
}

/// Where a matrix's load or store has the element of this index.
fn address_in_memory(
    editor: &mut Editor,
    matrix: Matrix,
    access: &Instruction,
    index: Word,
) -> Result<Word> {
    let stride = stride_position(access).expect("it is a load or a store");
    let row = editor.emit_by(Op::UDiv, index, matrix.columns);
    let column = editor.emit_by(Op::UMod, index, matrix.columns);
    let (line, in_line) = match editor.constant(access.id(stride - 1))? {
        ROW_MAJOR => (row, column),
        _ => (column, row),
    };
    let [line, stride] = [line, access.id(stride)].map(|it| editor.resize(it, 64));
    let start = editor.emit(Op::IMul, editor.type_of(line), &[line, stride]);
    let start = offset(editor, access.id(0), start);
    // The stride counts what the pointer points to, which need not be the matrix's element.
    let (class, _) = editor.pointee(start).expect("it is a pointer");
    let pointer = editor.pointer_type(class, matrix.element);
    let start = editor.bitcast(start, pointer);
    Ok(offset(editor, start, in_line))
}

fn offset(editor: &mut Editor, pointer: Word, index: Word) -> Word {
    let ty = editor.type_of(pointer);
    editor.emit(Op::InBoundsPtrAccessChain, ty, &[pointer, index])
}

/// Converts a float, unless it already has the type.
fn convert(editor: &mut Editor, value: Word, ty: Word) -> Word {
    match editor.type_of(value) == ty {
        true => value,
        false => editor.emit(Op::FConvert, ty, &[value]),
    }
}

fn synchronise_plane(editor: &mut Editor) {
    let scope = editor.uint(Scope::Subgroup as u32);
    let semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    let semantics = editor.uint(semantics.bits());
    emit_void(editor, Op::ControlBarrier, &[scope, scope, semantics]);
}

fn emit_void(editor: &mut Editor, op: Op, operands: &[Word]) {
    editor.push(Instruction::new(op, None, None, id_operands(operands)));
}
