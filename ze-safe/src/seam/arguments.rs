//! A launch's arguments, packed so that neither side of the seam allocates for them.
//!
//! An argument is a cell of three words, and is read as it was written, a word at a time: a load
//! that straddles two recent stores would wait for both. The first word holds a tag and a number.
//! A value starts at the second, and runs on through as many more cells as it needs.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Access, Id, Mode, Span};

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument<'a> {
    /// A pointer to the start of a span, which is read or updated.
    Buffer(Access),
    /// Memory that the kernel reaches through a stored pointer. It takes no position, and the
    /// launch needs the indirect-access flags.
    Indirect(Access),
    /// A null pointer.
    Null,
    /// Bytes of local memory.
    Local(u32),
    /// A scalar, vector or struct.
    Value(&'a [u8]),
}

type Cell = [u64; 3];
const CELL: usize = size_of::<Cell>();
const WORD: usize = size_of::<u64>();

const BUFFER: u8 = 0;
const INDIRECT: u8 = 1;
const NULL: u8 = 2;
const LOCAL: u8 = 3;
const VALUE: u8 = 4;
/// Beside the tag of an access that isn't only a read.
const UPDATES: u64 = 1 << 8;

/// Packs arguments, on the stack unless there are very many.
#[derive(Debug, Default)]
pub struct ArgumentWriter(SmallVec<[Cell; 64]>);

impl ArgumentWriter {
    /// Adds an argument. A value is shorter than 4 GiB.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument<'_>) {
        match argument {
            Argument::Buffer(access) => self.push_access(BUFFER, access),
            Argument::Indirect(access) => self.push_access(INDIRECT, access),
            Argument::Null => self.0.push([head(NULL, 0), 0, 0]),
            Argument::Local(bytes) => self.0.push([head(LOCAL, bytes), 0, 0]),
            Argument::Value(bytes) => self.push_value(bytes),
        }
    }

    /// Adds a value that is the first `size` bytes of `word`, as that lies in memory.
    #[inline(always)]
    pub fn push_scalar(&mut self, word: u64, size: u8) {
        self.0.push([head(VALUE, size.into()), word, 0]);
    }

    /// The arguments so far.
    #[inline]
    pub fn finish(&self) -> Arguments<'_> {
        Arguments(Cow::Borrowed(cast_slice(&self.0)))
    }

    fn push_value(&mut self, bytes: &[u8]) {
        let first = self.0.len();
        let cells = (WORD + bytes.len()).div_ceil(CELL);
        self.0.resize(first + cells, [0; 3]);
        self.0[first][0] = head(VALUE, bytes.len() as u32);
        cast_slice_mut(&mut self.0[first..])[WORD..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline(always)]
    fn push_access(&mut self, tag: u8, Access { span, mode }: Access) {
        let updates = if mode == Mode::Read { 0 } else { UPDATES };
        let head = head(tag, span.memory.0) | updates;
        self.0.push([head, span.offset, span.len]);
    }
}

#[inline(always)]
fn head(tag: u8, number: u32) -> u64 {
    u64::from(number) << 32 | u64::from(tag)
}

/// Packed arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arguments<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

impl Arguments<'_> {
    /// The arguments, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Argument<'_>> + Clone {
        let mut rest = &*self.0;
        std::iter::from_fn(
            #[inline(always)]
            move || take(&mut rest),
        )
    }

    /// The memory that the arguments reach.
    #[inline]
    pub fn accesses(&self) -> impl Iterator<Item = Access> + Clone {
        self.iter().filter_map(|argument| match argument {
            Argument::Buffer(access) | Argument::Indirect(access) => Some(access),
            _ => None,
        })
    }

    /// The same arguments, with no copy.
    #[inline]
    pub fn borrowed(&self) -> Arguments<'_> {
        Arguments(Cow::Borrowed(&self.0))
    }

    pub(super) fn into_owned(self) -> Arguments<'static> {
        Arguments(self.0.into_owned().into())
    }
}

#[inline(always)]
fn take<'a>(rest: &mut &'a [u8]) -> Option<Argument<'a>> {
    let from_here = *rest;
    let [head, offset, len]: Cell = pod_read_unaligned(rest.split_off(..CELL)?);
    let number = (head >> 32) as u32;
    let access = Access {
        span: Span {
            memory: Id(number),
            offset,
            len,
        },
        mode: match head & UPDATES {
            0 => Mode::Read,
            _ => Mode::Update,
        },
    };
    Some(match head as u8 {
        BUFFER => Argument::Buffer(access),
        INDIRECT => Argument::Indirect(access),
        NULL => Argument::Null,
        LOCAL => Argument::Local(number),
        _ => {
            let end = WORD + number as usize;
            if end > CELL {
                *rest = from_here.get(end.next_multiple_of(CELL)..)?;
            }
            Argument::Value(from_here.get(WORD..end)?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_any_length_comes_back_between_its_neighbours() {
        let span = Span {
            memory: Id(u32::MAX),
            offset: 1 << 40,
            len: 3,
        };
        let access = |mode| Access { span, mode };
        let bytes: Vec<u8> = (1..=100).collect();
        for len in 0..bytes.len() {
            let given = [
                Argument::Buffer(access(Mode::Read)),
                Argument::Value(&bytes[..len]),
                Argument::Indirect(access(Mode::Update)),
                Argument::Null,
                Argument::Local(7),
            ];
            let mut writer = ArgumentWriter::default();
            given.into_iter().for_each(|it| writer.push(it));
            assert!(writer.finish().iter().eq(given), "{len}");
        }
    }
}
