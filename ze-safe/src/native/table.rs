//! Maps whose keys are small numbers.

use crate::Error;
use crate::seam::Id;

/// A map from numbers that we or the seam's caller count out, so a quick hash will do.
pub(super) type Table<K, V> = rustc_hash::FxHashMap<K, V>;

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
