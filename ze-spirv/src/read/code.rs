//! The functions: their parameters, their calls, and the features that their code uses.

use std::collections::{HashMap, HashSet};

use spirv::{Op, OpenclStd100Op};

use super::Id;
use super::binary::Instruction;
use super::declarations::{Declarations, InstructionSet};
use super::graph::Graph;
use super::writes::Writes;
use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Function {
    pub id: Id,
    pub params: Vec<Id>,
    pub param_types: Vec<Id>,
    /// False for a declaration, whose code is in another module.
    pub has_body: bool,
    /// A function that this one passes exactly its own parameters to, as a wrapper does.
    pub wraps: Option<Id>,
}

struct Call<'a> {
    caller: Id,
    callee: Id,
    result: Id,
    arguments: &'a [Id],
}

/// The functions while they are being read.
#[derive(Default)]
pub(super) struct Code<'a> {
    current: Option<Function>,
    functions: HashMap<Id, Function>,
    calls: Vec<Call<'a>>,
    uses_fp64: HashSet<Id>,
    writes: Writes,
}

/// The results of analysing all the functions.
pub(super) struct Analysis {
    pub functions: HashMap<Id, Function>,
    /// The functions that handle a `double`, themselves or through calls.
    pub uses_fp64: HashSet<Id>,
    /// The pointers that may be written through.
    pub written: HashSet<Id>,
}

impl<'a> Code<'a> {
    /// Whether the next instruction belongs to a function.
    pub fn owns(&self, instruction: &Instruction) -> bool {
        self.current.is_some() || instruction.op == Some(Op::Function)
    }

    pub fn read(&mut self, instruction: &Instruction<'a>, module: &mut Declarations) -> Result<()> {
        let Some(function) = &mut self.current else {
            let [_, id, _, _] = instruction.first()?;
            module.define(instruction, id)?;
            self.current.insert(Function::default()).id = id;
            return Ok(());
        };

        let ids = without_literals(instruction);
        if ids.iter().any(|id| module.doubles.contains(id)) {
            self.uses_fp64.insert(function.id);
        }
        module.note_locals(function.id, ids);
        // Some translators declare only `Float16Buffer` for code that computes with `half`.
        module.requirements.fp16 |= ids.first().is_some_and(|ty| module.halves.contains(ty));

        match instruction.op {
            Some(Op::Function) => return Err(instruction.error("is inside another function")),
            Some(Op::FunctionParameter) if function.has_body => {
                return Err(instruction.error("comes after its function's first block"));
            }
            Some(Op::FunctionParameter) => {
                let [ty, id] = instruction.first()?;
                module.define(instruction, id)?;
                function.params.push(id);
                function.param_types.push(ty);
            }
            Some(Op::Label) => function.has_body = true,
            Some(Op::FunctionEnd) => {
                function.has_body &= !module.annotations.decorations(function.id).imported;
                self.functions.insert(function.id, std::mem::take(function));
                self.current = None;
            }
            Some(Op::FunctionCall) => {
                let ([_, result, callee], arguments) = instruction.split()?;
                if arguments == function.params {
                    function.wraps.get_or_insert(callee);
                }
                module.memory.connect(function.id, callee);
                self.calls.push(Call {
                    caller: function.id,
                    callee,
                    result,
                    arguments,
                });
            }
            Some(Op::Variable | Op::UntypedVariableKHR) => {
                let ([_, id, _storage], rest) = instruction.split()?;
                module.define(instruction, id)?;
                let bytes = module.variable_type(instruction)?.size();
                module.memory.add_private(function.id, bytes.unwrap_or(0));
                self.writes.variable(id, rest);
            }
            Some(Op::ExtInst | Op::ExtInstWithForwardRefsKHR) => {
                let ([_, _, set, number], arguments) = instruction.split()?;
                match module.instruction_sets.get(&set) {
                    Some(InstructionSet::NonSemantic) => {}
                    Some(InstructionSet::OpenCl) => {
                        let op = OpenclStd100Op::from_u32(number);
                        module.requirements.printf |= op == Some(OpenclStd100Op::printf);
                        let values = without_trailing_literal(op, arguments);
                        if values.iter().any(|id| module.doubles.contains(id)) {
                            self.uses_fp64.insert(function.id);
                        }
                        module.note_locals(function.id, values);
                        self.writes.library_call(op, values);
                    }
                    None => self.writes.escape(arguments),
                }
            }
            op => self.writes.instruction(op, ids, function.id, &module.types),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Analysis> {
        if self.current.is_some() {
            return Err(Error::truncated("it ends inside a function"));
        }
        let mut call_graph = Graph::default();
        for call in self.calls {
            let Some(callee) = self.functions.get(&call.callee) else {
                let how = format!("function %{} is called but never defined", call.callee);
                return Err(Error::truncated(how));
            };
            call_graph.connect(call.caller, callee.id);
            if callee.has_body && callee.params.len() == call.arguments.len() {
                self.writes
                    .call(callee.id, &callee.params, call.arguments, call.result);
            } else {
                self.writes.escape(call.arguments);
            }
        }
        Ok(Analysis {
            functions: self.functions,
            uses_fp64: call_graph.reaching(self.uses_fp64),
            written: self.writes.finish(),
        })
    }
}

/// The operands up to the first literal, after which only literals, labels and scopes follow.
///
/// A literal that is left in can be mistaken for the id with the same number. That is safe, because
/// it only adds a use that doesn't exist. So this lists only the instructions whose literals can be
/// large.
fn without_literals<'a>(instruction: &Instruction<'a>) -> &'a [Id] {
    let count = match instruction.op {
        Some(Op::Line | Op::LoopMerge | Op::SelectionMerge | Op::LoopControlINTEL) => 0,
        Some(Op::LifetimeStart | Op::LifetimeStop) => 0,
        Some(Op::BranchConditional | Op::Switch) => 1,
        Some(Op::Store | Op::CopyMemory | Op::Variable | Op::UntypedVariableKHR) => 2,
        Some(Op::ExtInst | Op::ExtInstWithForwardRefsKHR) => 2,
        Some(Op::Load | Op::CopyMemorySized | Op::CompositeExtract) => 3,
        Some(Op::GenericCastToPtrExplicit) => 3,
        Some(Op::CompositeInsert | Op::VectorShuffle) => 4,
        _ => usize::MAX,
    };
    let operands = instruction.operands;
    operands.get(..count).unwrap_or(operands)
}

/// The arguments of an OpenCL library call, without a vector's length or a rounding mode.
fn without_trailing_literal(op: Option<OpenclStd100Op>, arguments: &[Id]) -> &[Id] {
    use OpenclStd100Op::*;
    let count = match op {
        Some(vloadn | vload_halfn | vloada_halfn) => 2,
        Some(vstore_half_r | vstore_halfn_r | vstorea_halfn_r) => 3,
        _ => usize::MAX,
    };
    arguments.get(..count).unwrap_or(arguments)
}
