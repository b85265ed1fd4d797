//! Calls, which are inlined, and branches.

use std::collections::{HashMap, HashSet};
use std::mem;

use spirv::Op;

use super::builder::Label;
use super::instrument::countable_loops;
use super::link::Symbol;
use super::order::{Step, order};
use super::{Compiler, Expression, Frame, Value};
use crate::engine::code::{Register, Terminator};
use crate::engine::error::{Result, bail};
use crate::engine::limits::MAX_NESTING;
use crate::engine::parse::{Block, Function, Id, Kind, Operands};
use crate::engine::scalar::Scalar;

/// The blocks of one inlined call.
struct Body<'a> {
    blocks: &'a [Block<'a>],
    /// The label that a jump to each block targets. It is the block's start until the block has
    /// been emitted. After that any jump to it goes backward, so it targets the loop's latch.
    labels: Vec<Label>,
    result: &'a [Register],
    after: Label,
}

/// The successors of a block. `blocks` has one entry for each of `cases`, followed by the default.
#[derive(Default)]
struct Targets {
    cases: Vec<u64>,
    blocks: Vec<usize>,
}

impl<'a> Compiler<'a> {
    pub(super) fn call(&mut self, e: &Expression<'a>) -> Result<Value> {
        let (source, id) = (self.frame.source, e.operands.word(0)?);
        if let Some(name) = self.linked.unresolved(source, id)
            && let Some(result) = self.supplied_function(name, e)?
        {
            return Value::new(e.ty.clone(), result);
        }
        let callee = self.linked.resolve(source, id)?;
        let arguments = self.operands(e.operands.skip(1), e.operands.0.len() - 1)?;
        let result = self.out.registers(e.ty.registers);
        self.inline(callee, &arguments, &result)?;
        Value::new(e.ty.clone(), result)
    }

    pub(super) fn inline(
        &mut self,
        callee: Symbol,
        arguments: &[Value],
        result: &[Register],
    ) -> Result<()> {
        let function = self.linked.function(callee)?;
        let name = self.linked.name(callee);
        if self.calls.contains(&callee) {
            bail!("{name} is recursive, which OpenCL forbids");
        }
        if self.calls.len() == MAX_NESTING {
            bail!("calls nest deeper than the limit of {MAX_NESTING}");
        }
        if arguments.len() != function.parameters.len() {
            bail!("{name} is called with the wrong number of arguments");
        }
        self.add_steps(function.size)?;

        let caller = mem::replace(&mut self.frame, Frame::new(callee.source));
        let (line, private_top) = (self.out.line.clone(), self.private_top);
        self.calls.push(callee);
        self.find_escapes(function);
        (self.bind(function, arguments))
            .and_then(|()| self.body(function, result))
            .map_err(|error| error.note("function", &name))?;
        self.calls.pop();
        (self.frame, self.out.line, self.private_top) = (caller, line, private_top);
        Ok(())
    }

    fn bind(&mut self, function: &Function<'a>, arguments: &[Value]) -> Result<()> {
        for (&(ty, id), argument) in function.parameters.iter().zip(arguments) {
            let ty = self.module().ty(ty)?;
            let registers = if self.module().is_by_value(id) {
                let pointee = self.module().pointee(&ty)?;
                let copy = self.private_object(id, pointee.size)?;
                let size = self.out.constant(pointee.size);
                self.copy(copy, argument.pointer()?, size);
                copy.registers()
            } else {
                argument.registers.to_vec()
            };
            self.define(id, Value::new(ty, registers)?)?;
        }
        Ok(())
    }

    fn body(&mut self, function: &Function<'a>, result: &[Register]) -> Result<()> {
        let blocks = &function.blocks[..];
        let targets = self.targets(function)?;
        let successors: Vec<_> = targets.iter().map(|all| all.blocks.clone()).collect();
        for phi in blocks.iter().flat_map(|block| &block.phis) {
            let ty = self.module().ty(phi.operands.word(0)?)?;
            ty.check_value()?;
            self.add_steps(ty.parts)?;
            let registers = self.out.registers(ty.registers);
            self.define(phi.operands.word(1)?, Value::new(ty, registers)?)?;
        }

        let mut starts: Vec<_> = blocks.iter().map(|_| self.out.label()).collect();
        let mut body = Body {
            blocks,
            labels: starts.clone(),
            result,
            after: self.out.label(),
        };
        self.out.end(Terminator::Jump(starts[0]));
        let steps = order(&successors)?;
        let counted = (self.out.checks.barriers).then(|| countable_loops(&steps, &successors));
        let is_counted = |head| counted.as_ref().is_some_and(|it| it.contains(&head));
        for step in steps {
            match step {
                Step::Block(index) => {
                    self.out.begin(starts[index]);
                    if is_counted(index) {
                        starts[index] = self.start_counting()?;
                    }
                    body.labels[index] = self.out.label();
                    self.block(&body, &blocks[index], &targets[index])?;
                }
                Step::Latch(head) => {
                    self.out.begin(body.labels[head]);
                    if is_counted(head) {
                        self.count_iteration()?;
                    }
                    self.out.end(Terminator::Jump(starts[head]));
                }
            }
        }
        self.out.begin(body.after);
        Ok(())
    }

    fn targets(&self, function: &Function<'a>) -> Result<Vec<Targets>> {
        let blocks = &function.blocks;
        let mut wide = HashSet::new();
        if blocks.iter().any(|block| block.terminator.op == Op::Switch) {
            wide = self.wide_values(function);
        }
        let indices: HashMap<Id, usize> = blocks.iter().map(|block| block.label).zip(0..).collect();
        let targets = |block: &Block<'a>| {
            let operands = block.terminator.operands;
            let (cases, labels) = match block.terminator.op {
                Op::Branch => (vec![], vec![operands.word(0)?]),
                Op::BranchConditional => (vec![1], vec![operands.word(1)?, operands.word(2)?]),
                Op::Switch => {
                    let selector = operands.word(0)?;
                    let global = self.module().globals.get(&selector);
                    let is_wide_global =
                        global.is_some_and(|global| self.is_wide(global.operands.0[0]));
                    switch_targets(operands, is_wide_global || wide.contains(&selector))?
                }
                _ => return Ok(Targets::default()),
            };
            let index = |label| match indices.get(label) {
                Some(&index) => Ok(index),
                None => bail!("%{label} is not a block of this function"),
            };
            let blocks = labels.iter().map(index).collect::<Result<_>>()?;
            Ok(Targets { cases, blocks })
        };
        let with_location =
            |block: &Block<'a>| targets(block).map_err(|error| block.terminator.add_to(error));
        blocks.iter().map(with_location).collect()
    }

    /// The ids of a function's integers that are wider than 32 bits. In a switch on one of these,
    /// each case literal takes two words.
    fn wide_values(&self, function: &Function<'a>) -> HashSet<Id> {
        let blocks = function.blocks.iter();
        let results = (blocks.flat_map(|block| block.phis.iter().chain(&block.body)))
            .filter_map(|instruction| instruction.operands.0.first_chunk())
            .map(|&[ty, id]| (ty, id));
        let all = results.chain(function.parameters.iter().copied());
        all.filter_map(|(ty, id)| self.is_wide(ty).then_some(id))
            .collect()
    }

    fn is_wide(&self, ty: Id) -> bool {
        let int = self.module().find_type(ty).map(|ty| &ty.kind);
        matches!(int, Some(Kind::Scalar(Scalar::Int(int))) if int.bits() > 32)
    }

    fn block(&mut self, body: &Body<'_>, block: &Block<'a>, targets: &Targets) -> Result<()> {
        self.out.line = None;
        for &instruction in &block.body {
            self.instruction(instruction).map_err(|error| {
                let error = instruction.add_to(error);
                match &self.out.line {
                    Some(line) => error.note("at", line),
                    None => error,
                }
            })?;
        }
        (self.terminator(body, block, targets)).map_err(|error| block.terminator.add_to(error))
    }

    fn terminator(&mut self, body: &Body<'_>, block: &Block<'a>, targets: &Targets) -> Result<()> {
        match block.terminator.op {
            Op::Unreachable => self.out.end(Terminator::Unreachable),
            Op::Return => self.out.end(Terminator::Jump(body.after)),
            Op::ReturnValue => {
                let value = self.operand(block.terminator.operands, 0)?;
                self.out.assign(body.result, &value.registers)?;
                self.out.end(Terminator::Jump(body.after));
            }
            Op::Branch => self.jump(body, block.label, targets.blocks[0])?,
            _ => self.branch(body, block, targets)?,
        }
        Ok(())
    }

    /// Ends a block that has several successors. An edge that sets phis gets a block of its own.
    fn branch(&mut self, body: &Body<'_>, block: &Block<'a>, targets: &Targets) -> Result<()> {
        let selector = self.operand(block.terminator.operands, 0)?;
        let int = selector.ty.int()?;
        let mut edges = Vec::new();
        let mut label = |&target: &usize| {
            if body.blocks[target].phis.is_empty() {
                return body.labels[target];
            }
            let edge = self.out.label();
            edges.push((edge, target));
            edge
        };
        let labels: Vec<_> = targets.blocks.iter().map(&mut label).collect();
        let cases = targets.cases.iter().map(|&case| int.wrap(case));
        self.out.end(Terminator::Switch {
            selector: selector.single()?,
            cases: cases.zip(labels.iter().copied()).collect(),
            default: labels[targets.cases.len()],
        });
        for (edge, target) in edges {
            self.out.begin(edge);
            self.jump(body, block.label, target)?;
        }
        Ok(())
    }

    /// Assigns the phis of block `to` their values for the edge from `from`, and jumps to that
    /// block.
    fn jump(&mut self, body: &Body<'_>, from: Id, to: usize) -> Result<()> {
        let (mut targets, mut sources) = (Vec::new(), Vec::new());
        for phi in &body.blocks[to].phis {
            self.add_steps(phi.operands.0.len() as u64 / 8)?;
            let (pairs, _) = phi.operands.skip(2).0.as_chunks();
            let Some(&[value, _]) = pairs.iter().find(|[_, parent]| *parent == from) else {
                bail!("{phi} has no value for block %{from}");
            };
            targets.extend(self.operand(phi.operands, 1)?.registers.iter());
            sources.extend(self.value(value)?.registers.iter());
        }
        self.out.assign(&targets, &sources)?;
        self.out.end(Terminator::Jump(body.labels[to]));
        self.add_steps(0)
    }
}

/// The cases of an `OpSwitch`, and their labels followed by the default's.
fn switch_targets(operands: Operands<'_>, wide: bool) -> Result<(Vec<u64>, Vec<Id>)> {
    let width = if wide { 2 } else { 1 };
    let (mut cases, mut labels) = (Vec::new(), Vec::new());
    for case in operands.skip(2).0.chunks(width + 1) {
        labels.push(Operands(case).word(width)?);
        cases.push(Operands(&case[..width]).number()?);
    }
    labels.push(operands.word(1)?);
    Ok((cases, labels))
}
