//! Collects a kernel's instructions and blocks.

use std::collections::HashMap;
use std::mem;

use crate::engine::Checks;
use crate::engine::code::{
    Action, Block, BlockId, Check, Input, Instruction, Line, Register, Terminator, UNTAGGED,
};
use crate::engine::error::{Result, bail};
use crate::engine::memory::POISON;
use crate::engine::scalar::{Int, Operation};

/// A block that can be jumped to before it has a position.
pub type Label = BlockId;

/// The compile steps that an instruction or a block costs, in addition to one for each register.
const STEPS_EACH: u64 = 4;

pub struct Builder {
    /// The source line of what is emitted next.
    pub line: Option<Line>,
    pub checks: Checks,
    /// The iteration count of each loop that the next instruction is in, if barriers are checked.
    pub loop_counters: Vec<Register>,
    /// The widths of registers, if uninitialised bits are checked.
    widths: HashMap<Register, Int>,
    /// For each register so far, the constant, argument or id that it holds, if it is an input.
    registers: Vec<Option<Input>>,
    inputs: HashMap<Input, Register>,
    blocks: Vec<Block>,
    current: Vec<Instruction>,
    positions: Vec<BlockId>,
    identity: Operation,
    steps: u64,
}

impl Builder {
    pub fn new(checks: Checks) -> Self {
        Self {
            line: None,
            checks,
            loop_counters: Vec::new(),
            widths: HashMap::new(),
            registers: Vec::new(),
            inputs: HashMap::new(),
            blocks: Vec::new(),
            current: Vec::new(),
            positions: Vec::new(),
            identity: Operation::identity(),
            steps: 0,
        }
    }

    /// Returns the compile steps used since the last call.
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

    /// A value of type `int` that nothing has set. `tag` is that of its variable, if it has one.
    pub fn uninitialised(&mut self, int: Int, tag: u64) -> Register {
        match self.checks.uninitialised {
            true => self.input(Input::Uninitialised {
                bits: int.mask(),
                tag,
            }),
            false => self.constant(int.wrap(POISON)),
        }
    }

    /// The tag of a pointer that nothing has set, which is `UNTAGGED`. The check for races tells it
    /// apart, since no write through such a pointer can succeed.
    pub fn unset_tag(&mut self) -> Register {
        match self.checks.races {
            true => self.input(Input::Uninitialised {
                bits: 0,
                tag: UNTAGGED,
            }),
            false => self.constant(UNTAGGED),
        }
    }

    /// The number that the next new register gets.
    pub fn next_register(&self) -> Register {
        self.registers.len() as Register
    }

    pub fn set_width(&mut self, register: Register, width: Int) {
        self.widths.insert(register, width);
    }

    /// A register's value, if it is a constant.
    pub fn constant_value(&self, register: Register) -> Option<u64> {
        match self.registers[register as usize] {
            Some(Input::Constant(value)) => Some(value),
            Some(Input::Uninitialised { bits, .. }) => Some(POISON & bits),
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
            site: 0,
            width: Int::I64,
        });
    }

    /// Emits an instruction that writes `outputs` new registers, and returns those registers.
    pub fn emit(&mut self, action: Action, inputs: &[Register], outputs: usize) -> Vec<Register> {
        let outputs = self.registers(outputs);
        self.push(action, inputs, &outputs);
        outputs
    }

    /// Applies an operation to one, two or three registers. If all of them are constants, the
    /// result is folded into a constant.
    pub fn compute(&mut self, operation: &Operation, operands: &[Register]) -> Register {
        let inputs = [0, 1, 2].map(|index| *operands.get(index).unwrap_or(&operands[0]));
        if let [
            Some(Input::Constant(a)),
            Some(Input::Constant(b)),
            Some(Input::Constant(c)),
        ] = inputs.map(|input| self.registers[input as usize])
        {
            self.steps += 1;
            return self.constant(operation.evaluate(a, b, c));
        }
        self.emit(Action::Compute(operation.clone()), &inputs, 1)[0]
    }

    /// Applies an operation to each component. A scalar operand is broadcast to all components.
    pub fn map(
        &mut self,
        operation: &Operation,
        operands: &[impl AsRef<[Register]>],
    ) -> Result<Vec<Register>> {
        let lengths = || operands.iter().map(|operand| operand.as_ref().len());
        let count = lengths().max().unwrap_or(0);
        if lengths().any(|length| length != 1 && length != count) {
            bail!("the operands have different numbers of components");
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
            None => bail!("an operand has no components"),
        }
    }

    /// Copies `sources` to `targets` as one parallel move: every source is read before any target
    /// is written.
    pub fn assign(&mut self, targets: &[Register], sources: &[Register]) -> Result<()> {
        if targets.len() != sources.len() {
            bail!("a value does not have the type that its use needs");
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

    /// Binds `label` to the block that is emitted next.
    pub fn begin(&mut self, label: Label) {
        self.positions[label as usize] = self.blocks.len() as BlockId;
    }

    /// Ends the current block. The terminator's targets are labels.
    pub fn end(&mut self, terminator: Terminator) {
        self.steps += STEPS_EACH;
        self.blocks.push(Block {
            instructions: mem::take(&mut self.current),
            terminator,
            line: self.line.clone(),
        });
    }

    /// Begins instructions that only the work items whose `condition` is not zero run. Returns the
    /// label to pass to [`Self::rejoin`].
    pub fn when(&mut self, condition: Register) -> Label {
        let (then, after) = (self.label(), self.label());
        self.end(Terminator::Switch {
            selector: condition,
            cases: [(0, after)].into(),
            default: then,
        });
        self.begin(then);
        after
    }

    /// Ends the current block with a jump to `after`, and begins that.
    pub fn rejoin(&mut self, after: Label) {
        self.end(Terminator::Jump(after));
        self.begin(after);
    }

    /// Waits here for the whole work-group.
    pub fn barrier(&mut self) {
        if !self.loop_counters.is_empty() {
            let counters = self.loop_counters.clone();
            self.push(Action::Check(Check::SameIteration), &counters, &[]);
        }
        let next = self.label();
        self.end(Terminator::Barrier(next));
        self.begin(next);
    }

    /// Returns the blocks with their labels resolved, and for each register the input that it
    /// holds, if any.
    pub fn finish(mut self) -> (Vec<Block>, Vec<Option<Input>>) {
        for block in &mut self.blocks {
            for target in block.terminator.targets_mut() {
                *target = self.positions[*target as usize];
            }
            for instruction in &mut block.instructions {
                let width = instruction
                    .outputs
                    .first()
                    .and_then(|it| self.widths.get(it));
                instruction.width = width.copied().unwrap_or(Int::I64);
            }
        }
        (self.blocks, self.registers)
    }
}
