//! Collects a kernel's instructions and blocks.

use std::collections::HashMap;
use std::mem;

use crate::engine::code::{Action, Block, BlockId, Exit, Input, Instruction, Line, Register};
use crate::engine::error::{Result, refuse};
use crate::engine::scalar::Operation;

/// A block that can be jumped to before it has a position.
pub type Label = BlockId;

/// What an instruction or block counts for, beside its registers.
const STEPS_EACH: u64 = 4;

pub struct Builder {
    /// The source line of what is emitted next.
    pub line: Option<Line>,
    /// For each register so far, what fills it from outside, if anything.
    registers: Vec<Option<Input>>,
    inputs: HashMap<Input, Register>,
    blocks: Vec<Block>,
    current: Vec<Instruction>,
    positions: Vec<BlockId>,
    identity: Operation,
    steps: u64,
}

impl Builder {
    pub fn new() -> Self {
        Self {
            line: None,
            registers: Vec::new(),
            inputs: HashMap::new(),
            blocks: Vec::new(),
            current: Vec::new(),
            positions: Vec::new(),
            identity: Operation::identity(),
            steps: 0,
        }
    }

    /// The work done since the last call.
    pub fn take_steps(&mut self) -> u64 {
        mem::take(&mut self.steps)
    }

    pub fn register(&mut self) -> Register {
        self.steps += 1;
        self.registers.push(None);
        self.registers.len() as Register - 1
    }

    pub fn registers(&mut self, count: usize) -> Vec<Register> {
        (0..count).map(|_| self.register()).collect()
    }

    pub fn input(&mut self, input: Input) -> Register {
        *self.inputs.entry(input).or_insert_with(|| {
            self.registers.push(Some(input));
            self.registers.len() as Register - 1
        })
    }

    pub fn constant(&mut self, value: u64) -> Register {
        self.input(Input::Constant(value))
    }

    /// A register's value, if it is a constant.
    pub fn known(&self, register: Register) -> Option<u64> {
        match self.registers[register as usize] {
            Some(Input::Constant(value)) => Some(value),
            _ => None,
        }
    }

    fn push(&mut self, action: Action, inputs: &[Register], outputs: &[Register]) {
        self.steps += STEPS_EACH + inputs.len() as u64;
        self.current.push(Instruction {
            action,
            inputs: inputs.into(),
            outputs: outputs.into(),
            line: self.line.clone(),
        });
    }

    /// Emits an instruction, and gives its `outputs` new registers.
    pub fn emit(&mut self, action: Action, inputs: &[Register], outputs: usize) -> Vec<Register> {
        let outputs = self.registers(outputs);
        self.push(action, inputs, &outputs);
        outputs
    }

    /// Applies an operation to one, two or three registers; at once, if they are all constants.
    pub fn compute(&mut self, operation: &Operation, operands: &[Register]) -> Register {
        let inputs = [0, 1, 2].map(|index| *operands.get(index).unwrap_or(&operands[0]));
        if let [Some(a), Some(b), Some(c)] = inputs.map(|input| self.known(input)) {
            self.steps += 1;
            return self.constant(operation.evaluate(a, b, c));
        }
        self.emit(Action::Compute(operation.clone()), &inputs, 1)[0]
    }

    /// Applies an operation to each component. A scalar operand goes with every component.
    pub fn map(
        &mut self,
        operation: &Operation,
        operands: &[impl AsRef<[Register]>],
    ) -> Result<Vec<Register>> {
        let lengths = || operands.iter().map(|operand| operand.as_ref().len());
        let count = lengths().max().unwrap_or(0);
        if lengths().any(|length| length != 1 && length != count) {
            refuse!("the operands have different numbers of components");
        }
        let component = |index: usize| {
            let operands = operands.iter().map(AsRef::as_ref);
            let scalars: Vec<_> = operands.map(|all| all[index % all.len()]).collect();
            self.compute(operation, &scalars)
        };
        Ok((0..count).map(component).collect())
    }

    /// Combines components from left to right.
    pub fn reduce(&mut self, operation: &Operation, operands: &[Register]) -> Result<Register> {
        let operands = operands.iter().copied();
        match operands.reduce(|a, b| self.compute(operation, &[a, b])) {
            Some(result) => Ok(result),
            None => refuse!("an operand has no components"),
        }
    }

    /// Overwrites registers, all as if at once.
    pub fn assign(&mut self, targets: &[Register], sources: &[Register]) -> Result<()> {
        if targets.len() != sources.len() {
            refuse!("a value does not have the type that its use needs");
        }
        let mut sorted = targets.to_vec();
        sorted.sort_unstable();
        let mut moves = Vec::new();
        for (&target, &source) in targets.iter().zip(sources) {
            if target == source {
                continue;
            }
            let overwritten = sorted.binary_search(&source).is_ok();
            let saved = overwritten.then(|| self.copy(source));
            moves.push((target, saved.unwrap_or(source)));
        }
        for (target, source) in moves {
            let action = Action::Compute(self.identity.clone());
            self.push(action, &[source; 3], &[target]);
        }
        Ok(())
    }

    /// A new register that holds what `source` holds now.
    pub fn copy(&mut self, source: Register) -> Register {
        self.compute(&self.identity.clone(), &[source])
    }

    pub fn label(&mut self) -> Label {
        self.positions.push(0);
        self.positions.len() as Label - 1
    }

    /// Makes `label` stand for the block that is emitted next.
    pub fn begin(&mut self, label: Label) {
        self.positions[label as usize] = self.blocks.len() as BlockId;
    }

    /// Ends the current block. The exit's targets are labels.
    pub fn end(&mut self, exit: Exit) {
        self.steps += STEPS_EACH;
        self.blocks.push(Block {
            instructions: mem::take(&mut self.current),
            exit,
            line: self.line.clone(),
        });
    }

    /// Waits here for the whole work-group.
    pub fn barrier(&mut self) {
        let next = self.label();
        self.end(Exit::Barrier(next));
        self.begin(next);
    }

    /// The blocks, with labels resolved, and what fills each register.
    pub fn finish(mut self) -> (Vec<Block>, Vec<Option<Input>>) {
        for block in &mut self.blocks {
            for target in block.exit.targets_mut() {
                *target = self.positions[*target as usize];
            }
        }
        (self.blocks, self.registers)
    }
}
