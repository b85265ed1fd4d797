//! Functions and their blocks.

use spirv::Op;

use super::{Id, Instruction};
use crate::engine::error::{Result, bail};

/// A function. One with no blocks is an import.
#[derive(Debug)]
pub struct Function<'a> {
    /// The type and id of each parameter.
    pub parameters: Vec<(Id, Id)>,
    pub blocks: Vec<Block<'a>>,
    /// Its length in words.
    pub size: u64,
}

#[derive(Debug)]
pub struct Block<'a> {
    pub label: Id,
    pub phis: Vec<Instruction<'a>>,
    pub body: Vec<Instruction<'a>>,
    pub terminator: Instruction<'a>,
}

impl<'a> Function<'a> {
    /// Reads what follows an `OpFunction`, up to its `OpFunctionEnd`.
    pub(super) fn parse(instructions: &mut dyn Iterator<Item = Instruction<'a>>) -> Result<Self> {
        let mut function = Self {
            parameters: Vec::new(),
            blocks: Vec::new(),
            size: 0,
        };
        while let Some(instruction) = instructions.next() {
            let operands = instruction.operands;
            match instruction.op {
                Op::FunctionParameter => {
                    let parameter = (operands.word(0)?, operands.word(1)?);
                    function.parameters.push(parameter);
                    function.size += 3;
                }
                Op::Label => function.parse_block(operands.word(0)?, instructions)?,
                Op::FunctionEnd => return Ok(function),
                Op::Line | Op::NoLine | Op::ExtInst | Op::Nop => {}
                _ => bail!("the instruction {instruction} is outside any block"),
            }
        }
        bail!("the module ends inside a function")
    }

    fn parse_block(
        &mut self,
        label: Id,
        instructions: &mut dyn Iterator<Item = Instruction<'a>>,
    ) -> Result<()> {
        let (mut phis, mut body) = (Vec::new(), Vec::new());
        for instruction in instructions {
            self.size += 1 + instruction.operands.0.len() as u64;
            match instruction.op {
                Op::Phi => phis.push(instruction),
                Op::Branch
                | Op::BranchConditional
                | Op::Switch
                | Op::Return
                | Op::ReturnValue
                | Op::Unreachable => {
                    self.blocks.push(Block {
                        label,
                        phis,
                        body,
                        terminator: instruction,
                    });
                    return Ok(());
                }
                Op::Label | Op::FunctionEnd => break,
                _ => body.push(instruction),
            }
        }
        match body.last() {
            Some(last) => bail!("block %{label} can't end with {last}"),
            None => bail!("block %{label} is empty"),
        }
    }
}
