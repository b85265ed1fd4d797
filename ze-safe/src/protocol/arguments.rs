//! A launch's arguments, packed so that neither side of the seam allocates for them.
//!
//! An argument is a cell of three words, and is read as it was written, a word at a time: a load
//! that straddles two recent stores would wait for both. The first word holds a tag and a number.
//! A value starts at the second, and runs on through as many more cells as it needs.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Access, Mode};
use crate::types::{Id, Span};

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
/// A value that takes more than one cell.
const LONG_VALUE: u8 = 5;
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
        let cells = cells_for(bytes.len());
        let tag = if cells == 1 { VALUE } else { LONG_VALUE };
        self.0.resize(first + cells, [0; 3]);
        self.0[first][0] = head(tag, bytes.len() as u32);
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

#[inline(always)]
fn number(head: u64) -> u32 {
    (head >> 32) as u32
}

#[inline(always)]
fn cells_for(value_len: usize) -> usize {
    (WORD + value_len).div_ceil(CELL)
}

/// Packed arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arguments<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

impl Arguments<'_> {
    /// The arguments, in order.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = PackedArgument<'_>> + Clone {
        let (mut rest, _) = self.0.as_chunks::<CELL>();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let head = word(rest.first()?, 0);
                let cells = match head as u8 {
                    LONG_VALUE => cells_for(number(head) as usize),
                    _ => 1,
                };
                rest.split_off(..cells).map(PackedArgument)
            },
        )
    }

    /// There are no more arguments than this.
    #[inline(always)]
    pub(crate) fn max_count(&self) -> usize {
        self.0.len() / CELL
    }

    /// The memory that the arguments reach.
    #[inline(always)]
    pub fn accesses(&self) -> impl Iterator<Item = Access> + Clone {
        self.iter().filter_map(PackedArgument::access)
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

/// The cells of one argument, of which there is at least one.
#[derive(Clone, Copy, Debug)]
pub struct PackedArgument<'a>(&'a [[u8; CELL]]);

impl<'a> PackedArgument<'a> {
    /// The argument.
    #[inline(always)]
    pub fn unpack(self) -> Argument<'a> {
        let head = word(&self.0[0], 0);
        match head as u8 {
            BUFFER => Argument::Buffer(self.as_access()),
            INDIRECT => Argument::Indirect(self.as_access()),
            NULL => Argument::Null,
            LOCAL => Argument::Local(number(head)),
            _ => Argument::Value(&self.0.as_flattened()[WORD..][..number(head) as usize]),
        }
    }

    /// Notes that a parameter is set to this argument, and tells whether that may be a change.
    #[inline(always)]
    pub(crate) fn update_binding(self, BoundArgument(bound): &mut BoundArgument) -> bool {
        let cell @ [head, first, second] = self.start();
        if bound[1] == first && bound[0] == head && bound[2] == second {
            // A long value is not worth comparing to its end.
            return head as u8 == LONG_VALUE;
        }
        *bound = cell;
        true
    }

    #[inline(always)]
    fn start(self) -> Cell {
        let cell = &self.0[0];
        [word(cell, 0), word(cell, 1), word(cell, 2)]
    }

    /// The memory, if this is an [`Argument::Indirect`].
    #[inline(always)]
    pub(crate) fn indirect(self) -> Option<Access> {
        (word(&self.0[0], 0) as u8 == INDIRECT).then(|| self.as_access())
    }

    #[inline(always)]
    fn access(self) -> Option<Access> {
        matches!(word(&self.0[0], 0) as u8, BUFFER | INDIRECT).then(|| self.as_access())
    }

    #[inline(always)]
    fn as_access(self) -> Access {
        let [head, offset, len] = self.start();
        Access {
            span: Span {
                memory: Id(number(head)),
                offset,
                len,
            },
            mode: match head & UPDATES {
                0 => Mode::Read,
                _ => Mode::Update,
            },
        }
    }
}

/// What a parameter was last set to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BoundArgument(Cell);

impl BoundArgument {
    /// Differs from every argument.
    pub(crate) const UNKNOWN: Self = Self([u64::MAX; 3]);
}

#[inline(always)]
fn word(cell: &[u8; CELL], index: usize) -> u64 {
    pod_read_unaligned(&cell[index * WORD..][..WORD])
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
            assert!(
                writer.finish().iter().map(PackedArgument::unpack).eq(given),
                "{len}"
            );
        }
    }

    #[test]
    fn a_change_in_any_byte_of_a_value_is_a_change() {
        let replaces = |value: &[u8], bound: &mut BoundArgument| {
            let mut writer = ArgumentWriter::default();
            writer.push(Argument::Value(value));
            writer.finish().iter().all(|it| it.update_binding(bound))
        };
        for len in 1..=3 * CELL {
            let (mut value, mut bound) = (vec![0; len], BoundArgument::UNKNOWN);
            assert!(replaces(&value, &mut bound));
            for index in 0..len {
                value[index] = 1;
                assert!(replaces(&value, &mut bound), "byte {index} of {len}");
            }
        }
    }
}
