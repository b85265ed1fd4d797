//! A launch's arguments, packed so that neither side of the seam allocates for them.

use std::borrow::Cow;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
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

const BUFFER: u8 = 0;
const INDIRECT: u8 = 1;
const NULL: u8 = 2;
const LOCAL: u8 = 3;
const VALUE: u8 = 4;

/// Packs arguments, on the stack unless there are very many.
#[derive(Debug, Default)]
pub struct ArgumentWriter(SmallVec<[u8; 1024]>);

impl ArgumentWriter {
    /// Adds an argument. A value is shorter than 4 GiB.
    #[inline]
    pub fn push(&mut self, argument: Argument<'_>) {
        match argument {
            Argument::Buffer(access) => self.push_access(BUFFER, access),
            Argument::Indirect(access) => self.push_access(INDIRECT, access),
            Argument::Null => self.0.push(NULL),
            Argument::Local(bytes) => self.push_word(LOCAL, bytes),
            Argument::Value(bytes) => {
                self.push_word(VALUE, bytes.len() as u32);
                self.0.extend_from_slice(bytes);
            }
        }
    }

    /// The arguments so far.
    pub fn finish(&self) -> Arguments<'_> {
        Arguments(Cow::Borrowed(&self.0))
    }

    #[inline]
    fn push_word(&mut self, tag: u8, word: u32) {
        let [a, b, c, d] = word.to_ne_bytes();
        self.0.extend_from_slice(&[tag, a, b, c, d]);
    }

    #[inline]
    fn push_access(&mut self, tag: u8, Access { span, mode }: Access) {
        self.push_word(tag, span.memory.0);
        self.0.extend_from_slice(bytes_of(&[span.offset, span.len]));
        self.0.push(u8::from(mode != Mode::Read));
    }
}

/// Packed arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arguments<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

impl Arguments<'_> {
    /// The arguments, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Argument<'_>> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            Some(match take::<u8>(&mut rest)? {
                BUFFER => Argument::Buffer(take_access(&mut rest)?),
                INDIRECT => Argument::Indirect(take_access(&mut rest)?),
                NULL => Argument::Null,
                LOCAL => Argument::Local(take(&mut rest)?),
                _ => {
                    let len = take::<u32>(&mut rest)? as usize;
                    Argument::Value(rest.split_off(..len)?)
                }
            })
        })
    }

    /// The memory that the arguments reach.
    #[inline]
    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        self.iter().filter_map(|argument| match argument {
            Argument::Buffer(access) | Argument::Indirect(access) => Some(access),
            _ => None,
        })
    }

    pub(super) fn into_owned(self) -> Arguments<'static> {
        Arguments(self.0.into_owned().into())
    }
}

#[inline]
fn take<T: Pod>(rest: &mut &[u8]) -> Option<T> {
    rest.split_off(..size_of::<T>()).map(pod_read_unaligned)
}

#[inline]
fn take_access(rest: &mut &[u8]) -> Option<Access> {
    let span = Span {
        memory: Id(take(rest)?),
        offset: take(rest)?,
        len: take(rest)?,
    };
    let mode = if take::<u8>(rest)? == 0 {
        Mode::Read
    } else {
        Mode::Update
    };
    Some(Access { span, mode })
}
