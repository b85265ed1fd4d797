//! Splits a SPIR-V binary into words and instructions.

use std::fmt;

use spirv::Op;

use crate::engine::BuildError;
use crate::engine::error::{Result, bail};

const HEADER_WORDS: usize = 5;
/// Opcodes from this one on belong to extensions, so a valid module can have one that is unknown.
const FIRST_EXTENSION_OPCODE: u32 = 4096;

/// Checks a module's header, and gives its words in this machine's byte order.
pub fn words(bytes: &[u8]) -> Result<Vec<u32>> {
    let (chunks, remainder) = bytes.as_chunks();
    let mut words: Vec<u32> = chunks.iter().copied().map(u32::from_le_bytes).collect();
    if words.first() == Some(&spirv::MAGIC_NUMBER.swap_bytes()) {
        words.iter_mut().for_each(|word| *word = word.swap_bytes());
    }
    if words.first() != Some(&spirv::MAGIC_NUMBER) {
        bail!("the module does not start with SPIR-V's magic number");
    }
    if words.len() < HEADER_WORDS || !remainder.is_empty() {
        bail!("the module is cut short after {} bytes", bytes.len());
    }
    let [_, major, minor, _] = words[1].to_be_bytes();
    if major != 1 || minor > 6 {
        bail!("the module is SPIR-V {major}.{minor}, but this device runs only 1.0 to 1.6");
    }
    Ok(words)
}

/// Splits the words after the header into instructions.
pub fn instructions(words: &[u32]) -> Result<Vec<Instruction<'_>>> {
    let mut instructions = Vec::new();
    let mut position = HEADER_WORDS;
    while let Some(first) = words.get(position) {
        let (length, opcode) = ((first >> 16) as usize, first & 0xFFFF);
        let (op, unknown_opcode) = match Op::from_u32(opcode) {
            Some(op) => (op, None),
            None if opcode >= FIRST_EXTENSION_OPCODE => (Op::Nop, Some(opcode)),
            None => bail!("unknown opcode {opcode} at word {position}"),
        };
        let Some(operands) = words.get(position + 1..position + length) else {
            bail!("opcode {opcode} at word {position} has an impossible length, {length}");
        };
        instructions.push(Instruction {
            op,
            unknown_opcode,
            operands: Operands(operands),
            position,
        });
        position += length;
    }
    Ok(instructions)
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    pub op: Op,
    /// The opcode, if it is from an extension that [`Op`] lacks. `op` is then `Nop`.
    pub unknown_opcode: Option<u32>,
    /// All the words after the opcode, including the result's type and id.
    pub operands: Operands<'a>,
    position: usize,
}

impl Instruction<'_> {
    /// Adds this instruction's opcode and position to an error.
    pub fn add_to(&self, error: BuildError) -> BuildError {
        error.note("instruction", self)
    }
}

impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unknown_opcode {
            Some(opcode) => write!(f, "opcode {opcode} at word {}", self.position),
            None => write!(f, "Op{:?} at word {}", self.op, self.position),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Operands<'a>(pub &'a [u32]);

impl Operands<'_> {
    pub fn word(self, index: usize) -> Result<u32> {
        match self.0.get(index) {
            Some(&word) => Ok(word),
            None => bail!("an operand is missing"),
        }
    }

    /// The operands from `index` on.
    pub fn skip(self, index: usize) -> Self {
        Self(self.0.get(index..).unwrap_or_default())
    }

    /// Reads a literal number that takes one or two words.
    pub fn number(self) -> Result<u64> {
        let high = self.0.get(1).copied().unwrap_or(0);
        Ok(u64::from(high) << 32 | u64::from(self.word(0)?))
    }

    /// The string that the operands start with.
    pub fn string(self) -> String {
        let bytes = self.0.iter().flat_map(|word| word.to_le_bytes());
        let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Decodes an operand whose type is an enumeration.
    pub fn choice<T>(self, index: usize, decode: fn(u32) -> Option<T>) -> Result<T> {
        let word = self.word(index)?;
        match decode(word) {
            Some(choice) => Ok(choice),
            None => bail!("an operand has the unknown value {word}"),
        }
    }
}
