//! Maps whose keys are small numbers.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::Error;
use crate::seam::Id;

/// A map from numbers that we or the seam's caller count out, so one multiplication is hash enough.
pub(super) type Table<K, V> = HashMap<K, V, BuildHasherDefault<NumberHasher>>;

#[derive(Default)]
pub(super) struct NumberHasher(u64);

impl Hasher for NumberHasher {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 = (self.0 ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}

/// The error for an id that names no object of the kind that its use needs.
#[cold]
pub(super) fn unknown(kind: &str, Id(id): Id) -> Error {
    bug(format!("the backend has no {kind} numbered {id}"))
}

/// The error for a breach of the seam's contract that is cheap to notice.
#[cold]
pub(super) fn bug(problem: impl Into<String>) -> Error {
    Error::invalid(problem, "this is a bug in `ze-safe`: please report it")
}
