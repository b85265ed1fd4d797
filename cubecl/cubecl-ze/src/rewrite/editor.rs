//! What the passes share: looking up a module's values, and replacing its instructions.

use std::collections::HashMap;
use std::mem;

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{CLOp, Decoration, Op, StorageClass, Word};

/// Names something in a kernel that can't be rewritten.
#[derive(Debug, thiserror::Error)]
#[error("cubecl-ze doesn't support {0}")]
pub(crate) struct Unsupported(pub String);

pub(super) type Result<T> = std::result::Result<T, Unsupported>;

/// What a pass does with an instruction. Whatever the pass has emitted for it comes first.
pub(super) enum Edit {
    Keep,
    Remove,
    /// Removes the instruction, and makes its users take this value instead.
    Replace(Word),
}

/// All of a type's or a constant's instruction but its id.
type Definition = (Op, Option<Word>, Vec<Operand>);

pub(super) struct Editor {
    /// The module, which has exactly one function.
    pub module: Module,
    /// The position of each type, constant and global variable in `types_global_values`.
    globals: HashMap<Word, usize>,
    definitions: HashMap<Definition, Word>,
    value_types: HashMap<Word, Word>,
    /// The instructions so far of the block that is being edited.
    emitted: Vec<Instruction>,
    next_id: Word,
}

/// The operands of an instruction, by position.
pub(super) trait Operands {
    fn opcode(&self) -> Op;
    /// The id that an operand holds.
    fn id(&self, position: usize) -> Word;
    /// The ids among the operands from `position` on.
    fn ids_from(&self, position: usize) -> Vec<Word>;
    fn result(&self) -> Word;
    fn ty(&self) -> Word;
}

impl Operands for Instruction {
    fn opcode(&self) -> Op {
        self.class.opcode
    }

    fn id(&self, position: usize) -> Word {
        let id = self.operands[position].id_ref_any();
        id.expect("the grammar makes this operand an id")
    }

    fn ids_from(&self, position: usize) -> Vec<Word> {
        let operands = self.operands.iter().skip(position);
        operands.filter_map(Operand::id_ref_any).collect()
    }

    fn result(&self) -> Word {
        self.result_id.expect("the grammar gives it a result")
    }

    fn ty(&self) -> Word {
        self.result_type.expect("the grammar gives it a type")
    }
}

pub(super) fn id_operands(ids: &[Word]) -> Vec<Operand> {
    ids.iter().copied().map(Operand::IdRef).collect()
}

impl Editor {
    pub fn new(module: Module) -> Result<Self> {
        if module.functions.len() != 1 {
            return Err(Unsupported("a kernel with several functions".into()));
        }
        let ids = module.all_inst_iter().filter_map(|it| it.result_id);
        let mut editor = Self {
            next_id: ids.max().unwrap_or(0) + 1,
            module,
            globals: HashMap::new(),
            definitions: HashMap::new(),
            value_types: HashMap::new(),
            emitted: Vec::new(),
        };
        editor.index();
        Ok(editor)
    }

    fn index(&mut self) {
        self.globals.clear();
        self.definitions.clear();
        for (position, global) in self.module.types_global_values.iter().enumerate() {
            if let Some(id) = global.result_id {
                self.globals.insert(id, position);
                self.definitions.entry(definition(global)).or_insert(id);
            }
        }
        let values = self.module.all_inst_iter();
        self.value_types = values
            .filter_map(|it| it.result_id.zip(it.result_type))
            .collect();
    }

    /// Merges the types and constants that have become equal, after a pass has changed some.
    pub fn merge_duplicates(&mut self) {
        let mut replacements = HashMap::new();
        let mut seen = HashMap::new();
        self.module.types_global_values.retain_mut(|global| {
            substitute(global, &replacements);
            let Some(id) = global.result_id.filter(|_| global.opcode() != Op::Variable) else {
                return true;
            };
            let first = *seen.entry(definition(global)).or_insert(id);
            if first != id {
                replacements.insert(id, first);
            }
            first == id
        });
        for instruction in self.module.all_inst_iter_mut() {
            substitute(instruction, &replacements);
        }
        self.index();
    }

    /// Calls `pass` on each instruction of the kernel, in order.
    pub fn edit(
        &mut self,
        mut pass: impl FnMut(&mut Self, &mut Instruction) -> Result<Edit>,
    ) -> Result<()> {
        let mut replacements = HashMap::new();
        let mut blocks = mem::take(&mut self.module.functions[0].blocks);
        for block in &mut blocks {
            for mut instruction in mem::take(&mut block.instructions) {
                substitute(&mut instruction, &replacements);
                match pass(self, &mut instruction)? {
                    Edit::Keep => self.emitted.push(instruction),
                    Edit::Remove => {}
                    Edit::Replace(value) => _ = replacements.insert(instruction.result(), value),
                }
            }
            block.instructions = mem::take(&mut self.emitted);
        }
        // Only a phi can use a value that is defined later.
        let instructions = blocks.iter_mut().flat_map(|it| &mut it.instructions);
        for phi in instructions.filter(|it| it.opcode() == Op::Phi) {
            substitute(phi, &replacements);
        }
        self.module.functions[0].blocks = blocks;
        Ok(())
    }

    pub fn new_id(&mut self) -> Word {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Makes an instruction with a new result, without placing it.
    pub fn new_value(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Instruction {
        let id = self.new_id();
        self.value_types.insert(id, ty);
        Instruction::new(op, Some(ty), Some(id), operands)
    }

    /// Adds an instruction before the one that is being edited.
    pub fn push(&mut self, instruction: Instruction) {
        self.value_types
            .extend(instruction.result_id.zip(instruction.result_type));
        self.emitted.push(instruction);
    }

    /// Like [`push`](Self::push), but makes the instruction, and returns its result.
    pub fn emit_with(&mut self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        let instruction = self.new_value(op, ty, operands);
        let id = instruction.result();
        self.emitted.push(instruction);
        id
    }

    /// [`emit_with`](Self::emit_with), for an instruction whose operands are all ids.
    pub fn emit(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        self.emit_with(op, ty, id_operands(operands))
    }

    /// Emits a call of a function of `OpenCL.std`.
    pub fn call(&mut self, function: CLOp, ty: Word, arguments: &[Word]) -> Word {
        const NAME: &str = "OpenCL.std";
        let set = self.import(NAME).unwrap_or_else(|| {
            let id = self.new_id();
            let import = Instruction::new(Op::ExtInstImport, None, Some(id), vec![NAME.into()]);
            self.module.ext_inst_imports.push(import);
            id
        });
        let function = Operand::LiteralExtInstInteger(function as u32);
        let operands = [vec![Operand::IdRef(set), function], id_operands(arguments)];
        self.emit_with(Op::ExtInst, ty, operands.concat())
    }

    /// The id of an extended instruction set, if the module imports it.
    pub fn import(&self, name: &str) -> Option<Word> {
        let mut imports = self.module.ext_inst_imports.iter();
        let import = imports.find(|it| it.operands[0].unwrap_literal_string() == name)?;
        import.result_id
    }

    /// The number of the function that `instruction` calls, if that is in the named set.
    pub fn called_function(&self, instruction: &Instruction, set: &str) -> Option<u32> {
        (instruction.opcode() == Op::ExtInst && self.import(set) == Some(instruction.id(0)))
            .then(|| instruction.operands[1].unwrap_literal_ext_inst_integer())
    }

    /// Returns the id of a type or constant, which it adds unless the module has it.
    pub fn define(&mut self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let definition = (op, ty, operands);
        if let Some(&id) = self.definitions.get(&definition) {
            return id;
        }
        let id = self.add_global(op, ty, definition.2.clone());
        self.definitions.insert(definition, id);
        id
    }

    pub fn add_variable(&mut self, class: StorageClass, ty: Word, initial: Option<Word>) -> Word {
        let pointer = self.pointer_type(class, ty);
        let mut operands = vec![class.into()];
        operands.extend(initial.map(Operand::IdRef));
        self.add_global(Op::Variable, Some(pointer), operands)
    }

    fn add_global(&mut self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let id = self.new_id();
        let globals = &mut self.module.types_global_values;
        self.globals.insert(id, globals.len());
        globals.push(Instruction::new(op, ty, Some(id), operands));
        self.value_types.extend(ty.map(|ty| (id, ty)));
        id
    }

    /// The instruction that defines a type, a constant or a global variable.
    pub fn global(&self, id: Word) -> Option<&Instruction> {
        Some(&self.module.types_global_values[*self.globals.get(&id)?])
    }

    pub fn type_of(&self, value: Word) -> Word {
        self.value_types[&value]
    }

    /// Like [`type_of`](Self::type_of), for an id that may be a label or a type.
    pub fn try_type_of(&self, id: Word) -> Option<Word> {
        self.value_types.get(&id).copied()
    }

    pub fn decorate(&mut self, id: Word, decoration: Decoration, value: Operand) {
        let operands = vec![Operand::IdRef(id), decoration.into(), value];
        let instruction = Instruction::new(Op::Decorate, None, None, operands);
        self.module.annotations.push(instruction);
    }

    /// The value of a decoration of `id`, or of one of its members.
    pub fn decoration(&self, id: Word, member: Option<u32>, which: Decoration) -> Option<&Operand> {
        let mut key = vec![Operand::IdRef(id)];
        key.extend(member.map(Operand::LiteralBit32));
        key.push(which.into());
        let mut annotations = self.module.annotations.iter();
        annotations.find_map(|it| it.operands.strip_prefix(&key[..])?.first())
    }
}

fn definition(global: &Instruction) -> Definition {
    (global.opcode(), global.result_type, global.operands.clone())
}

fn substitute(instruction: &mut Instruction, replacements: &HashMap<Word, Word>) {
    if replacements.is_empty() {
        return;
    }
    let operands = instruction.operands.iter_mut();
    let ids = operands.filter_map(Operand::id_ref_any_mut);
    for id in ids.chain(&mut instruction.result_type) {
        *id = replacements.get(id).copied().unwrap_or(*id);
    }
}
