//! A launch's arguments, packed so that neither the core nor the backend allocates for them.
//!
//! Each argument is a *cell* of three 64-bit words. The first word is the header. Its low byte is a
//! tag, and its high 32 bits are a payload: an allocation's id or a size in bytes. For a buffer,
//! the other two words are the span's offset and length. A value's bytes start at the second word,
//! and continue through as many more cells as they need.
//!
//! Cells are both written and read one word at a time. A wider load that spans two recent stores
//! would stall, because the CPU can't forward both to it.

use std::borrow::Cow;
use std::hint::cold_path;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use super::{Access, Mode};
use crate::types::{Id, Span};

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument<'a> {
    /// A pointer to the start of a span, which the kernel reads, updates or overwrites.
    Buffer(Access),
    /// Memory that the kernel accesses without an argument that points to it: the target of a
    /// pointer table, or its module's program-scope variables. It corresponds to no parameter, and
    /// the launch needs the driver's indirect-access flags.
    Indirect(Access),
    /// A null pointer.
    Null,
    /// This many bytes of local memory.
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
/// The bit in a header that is set for [`Mode::Update`]: the kernel may read the span, and may
/// write any part of it.
const UPDATES: u64 = 1 << 8;
/// The bit in a header that is set if the kernel writes all of the span, and doesn't read it first.
const OVERWRITES: u64 = 1 << 9;

/// Packs arguments, on the stack unless there are very many.
#[derive(Debug, Default)]
pub struct ArgumentWriter {
    on_stack: ArrayVec<Cell, 64>,
    /// All the cells, once `on_stack` is full.
    on_heap: Vec<Cell>,
}

impl ArgumentWriter {
    /// Adds an argument. A value must be shorter than 4 GiB.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument<'_>) {
        match argument {
            Argument::Buffer(access) => self.push_access(BUFFER, access),
            Argument::Indirect(access) => self.push_access(INDIRECT, access),
            Argument::Null => self.push_cell([header(NULL, 0), 0, 0]),
            Argument::Local(bytes) => self.push_cell([header(LOCAL, bytes), 0, 0]),
            Argument::Value(bytes) => self.push_value(bytes),
        }
    }

    /// Adds a value that consists of the first `size` bytes of `word`, in memory order.
    #[inline(always)]
    pub fn push_scalar(&mut self, word: u64, size: u8) {
        self.push_cell([header(VALUE, size.into()), word, 0]);
    }

    /// The arguments so far.
    #[inline]
    pub fn finish(&self) -> Arguments<'_> {
        Arguments(Cow::Borrowed(match self.on_heap.is_empty() {
            true => cast_slice(&self.on_stack),
            false => cast_slice(&self.on_heap),
        }))
    }

    #[inline(always)]
    fn push_cell(&mut self, cell: Cell) {
        if self.on_stack.try_push(cell).is_err() {
            self.push_on_heap(cell[0], cell[1], cell[2]);
        }
    }

    /// The words are separate arguments so that they stay in registers.
    #[cold]
    fn push_on_heap(&mut self, header: u64, first: u64, second: u64) {
        if self.on_heap.is_empty() {
            self.on_heap.extend(&self.on_stack);
        }
        self.on_heap.push([header, first, second]);
    }

    fn push_value(&mut self, bytes: &[u8]) {
        let tag = if cells_for(bytes.len()) == 1 {
            VALUE
        } else {
            LONG_VALUE
        };
        let (start, rest) = bytes.split_at(bytes.len().min(CELL - WORD));
        let mut first = [header(tag, bytes.len() as u32), 0, 0];
        cast_slice_mut(&mut first[1..])[..start.len()].copy_from_slice(start);
        self.push_cell(first);
        for part in rest.chunks(CELL) {
            let mut cell = Cell::default();
            cast_slice_mut(&mut cell)[..part.len()].copy_from_slice(part);
            self.push_cell(cell);
        }
    }

    #[inline(always)]
    fn push_access(&mut self, tag: u8, Access { span, mode }: Access) {
        let mode = match mode {
            Mode::Read => 0,
            Mode::Update => UPDATES,
            Mode::Overwrite => OVERWRITES,
        };
        let header = header(tag, span.allocation.0) | mode;
        self.push_cell([header, span.offset, span.len]);
    }
}

#[inline(always)]
fn header(tag: u8, payload: u32) -> u64 {
    u64::from(payload) << 32 | u64::from(tag)
}

#[inline(always)]
fn payload(header: u64) -> u32 {
    (header >> 32) as u32
}

#[inline(always)]
fn cells_for(value_len: usize) -> usize {
    (WORD + value_len).div_ceil(CELL)
}

/// Packed arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arguments<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

impl Arguments<'_> {
    /// The arguments, in order.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = PackedArgument<'_>> + Clone {
        let (mut rest, _) = self.0.as_chunks::<CELL>();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let header = word(rest.first()?, 0);
                let cells = match header as u8 {
                    LONG_VALUE => {
                        cold_path();
                        cells_for(payload(header) as usize)
                    }
                    _ => 1,
                };
                rest.split_off(..cells).map(PackedArgument)
            },
        )
    }

    /// The arguments, if there are `count` cells. For a kernel with that many parameters, each
    /// argument is then one cell, and none is [indirect](Argument::Indirect).
    #[inline(always)]
    pub(crate) fn if_one_cell_each(
        &self,
        count: usize,
    ) -> Option<impl Iterator<Item = PackedArgument<'_>>> {
        let (cells, _) = self.0.get(..count * CELL)?.as_chunks::<CELL>();
        let pack = |cell| PackedArgument(std::slice::from_ref(cell));
        (self.0.len() == count * CELL).then(|| cells.iter().map(pack))
    }

    /// The memory that the kernel accesses through these arguments.
    #[inline(always)]
    pub fn accesses(&self) -> impl Iterator<Item = Access> + Clone {
        self.iter().filter_map(PackedArgument::access)
    }

    /// Borrows the arguments without copying them.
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
        let header = word(&self.0[0], 0);
        match header as u8 {
            BUFFER => Argument::Buffer(self.as_access()),
            INDIRECT => Argument::Indirect(self.as_access()),
            NULL => Argument::Null,
            LOCAL => Argument::Local(payload(header)),
            _ => Argument::Value(&self.0.as_flattened()[WORD..][..payload(header) as usize]),
        }
    }

    /// Stores this argument as a parameter's current value. Returns `true` if it may differ from
    /// the previous value, so that it has to be set in the driver.
    #[inline(always)]
    pub(crate) fn update_binding(self, BoundArgument(bound): &mut BoundArgument) -> bool {
        let cell @ [header, first, second] = self.first_cell();
        if bound[1] == first && bound[0] == header && bound[2] == second {
            // Only a long value's first cell is stored, so it always counts as changed.
            return header as u8 == LONG_VALUE;
        }
        *bound = cell;
        true
    }

    #[inline(always)]
    fn first_cell(self) -> Cell {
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
        let [header, offset, len] = self.first_cell();
        Access {
            span: Span {
                allocation: Id(payload(header)),
                offset,
                len,
            },
            mode: match header & (UPDATES | OVERWRITES) {
                0 => Mode::Read,
                UPDATES => Mode::Update,
                _ => Mode::Overwrite,
            },
        }
    }
}

/// The first cell of the argument that a kernel's parameter was last set to.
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
    fn a_value_of_any_length_is_unpacked_intact_among_other_arguments() {
        let span = Span {
            allocation: Id(u32::MAX),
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
                Argument::Buffer(access(Mode::Overwrite)),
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
    fn a_change_in_any_byte_of_a_value_is_detected() {
        let is_change = |value: &[u8], bound: &mut BoundArgument| {
            let mut writer = ArgumentWriter::default();
            writer.push(Argument::Value(value));
            writer.finish().iter().all(|it| it.update_binding(bound))
        };
        for len in 1..=3 * CELL {
            let (mut value, mut bound) = (vec![0; len], BoundArgument::UNKNOWN);
            assert!(is_change(&value, &mut bound));
            for index in 0..len {
                value[index] = 1;
                assert!(is_change(&value, &mut bound), "byte {index} of {len}");
            }
        }
    }
}
