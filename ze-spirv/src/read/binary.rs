//! The physical layout: words, the header, and the bounds of each instruction.

use std::fmt;

use spirv::{MAGIC_NUMBER, Op};

use super::{Id, foreign};
use crate::error::{Error, ErrorKind, Result};

const MAX_BYTES: usize = 1 << 30;
const HEADER_WORDS: usize = 5;

/// Copies a module into words of this machine's byte order.
pub(super) fn words(bytes: &[u8]) -> Result<Vec<u32>> {
    let starts_like = |magic: [u8; 4]| bytes.iter().zip(magic).all(|(&a, b)| a == b);
    let decode = if bytes.is_empty() {
        return Err(Error::new(
            ErrorKind::Empty,
            "expected a SPIR-V module, but the input is empty",
            "check that the step which compiles the kernel succeeded",
        ));
    } else if starts_like(MAGIC_NUMBER.to_le_bytes()) {
        u32::from_le_bytes
    } else if starts_like(MAGIC_NUMBER.to_be_bytes()) {
        u32::from_be_bytes
    } else {
        return Err(foreign::identify(bytes));
    };

    let length = bytes.len();
    if length > MAX_BYTES {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("the SPIR-V module has {length} bytes, and the limit is 1 GiB"),
            "split it into several modules",
        ));
    }
    match bytes.as_chunks() {
        (words, []) => Ok(words.iter().copied().map(decode).collect()),
        _ => Err(Error::truncated(format!(
            "its length, {length}, is not a multiple of 4 bytes"
        ))),
    }
}

pub(super) struct Header {
    pub version: (u8, u8),
    /// Every id is below this. No allocation is sized by it, since a tiny file can claim any bound.
    pub bound: Id,
}

impl Header {
    pub fn read(words: &[u32]) -> Result<Self> {
        let Some(&[_magic, version, _generator, bound, _schema]) = words.first_chunk() else {
            return Err(Error::truncated("it ends inside its header"));
        };
        match version.to_be_bytes() {
            [0, 1, minor @ 0..=6, 0] => Ok(Self {
                version: (1, minor),
                bound,
            }),
            [0, major, minor, 0] => Err(Error::new(
                ErrorKind::UnsupportedVersion,
                format!("the module is SPIR-V {major}.{minor}, and only 1.0 to 1.6 are known"),
                "ask the compiler for an older version, as with `llvm-spirv --spirv-max-version=1.2`",
            )),
            _ => Err(Error::malformed(format!("{version:#x} is not a version"))),
        }
    }
}

/// The instructions after the header. Ends after the first error.
pub(super) fn instructions(words: &[u32]) -> impl Iterator<Item = Result<Instruction<'_>>> {
    let mut position = HEADER_WORDS;
    std::iter::from_fn(move || {
        let first = *words.get(position)?;
        let (start, offset) = (position, position * 4);
        let end = start + (first >> 16) as usize;
        position = words.len();

        Some(if first == MAGIC_NUMBER {
            Err(Error::new(
                ErrorKind::Malformed,
                format!("a second SPIR-V module starts at byte {offset}"),
                "load the modules one by one, or join them with `spirv-link`",
            ))
        } else if end == start {
            Err(Error::malformed(format!(
                "the instruction at byte {offset} has a length of zero"
            )))
        } else if let Some(operands) = words.get(start + 1..end) {
            position = end;
            Ok(Instruction {
                op: Op::from_u32(first & 0xffff),
                operands,
                offset,
            })
        } else {
            Err(Error::truncated(format!(
                "it ends inside the instruction at byte {offset}"
            )))
        })
    })
}

pub(super) struct Instruction<'a> {
    /// `None` for an opcode that the `spirv` crate doesn't list.
    pub op: Option<Op>,
    /// Every word after the opcode, so the result's type and id come first if there are any.
    pub operands: &'a [u32],
    offset: usize,
}

impl<'a> Instruction<'a> {
    /// The first `N` operands, and the rest.
    pub fn split<const N: usize>(&self) -> Result<([u32; N], &'a [u32])> {
        match self.operands.split_first_chunk() {
            Some((first, rest)) => Ok((*first, rest)),
            None => Err(self.error("has too few operands")),
        }
    }

    /// The first `N` operands.
    pub fn first<const N: usize>(&self) -> Result<[u32; N]> {
        Ok(self.split()?.0)
    }

    /// The bytes of the string that starts at an operand, and the operands after it.
    pub fn bytes(&self, position: usize) -> Result<(Vec<u8>, &'a [u32])> {
        let words = self.operands.get(position..).unwrap_or_default();
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        match words.get(bytes.len() / 4 + 1..) {
            Some(rest) => Ok((bytes, rest)),
            None => Err(self.error("has a string with no end")),
        }
    }

    /// The string that starts at an operand, with any invalid UTF-8 replaced.
    pub fn text(&self, position: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(position)?.0).into_owned())
    }

    /// An error that names this instruction and its place.
    pub fn error(&self, fault: impl fmt::Display) -> Error {
        let offset = self.offset;
        Error::malformed(match self.op {
            Some(op) => format!("the Op{op:?} at byte {offset} {fault}"),
            None => format!("the instruction at byte {offset} {fault}"),
        })
    }
}
