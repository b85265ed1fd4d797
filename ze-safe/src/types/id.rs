//! Numbers that name objects, work and memory.

use serde::{Deserialize, Serialize};

/// Names an object of a backend. Ids are small and dense, and unique among the live objects of all
/// kinds; one is used again once its `Command::Destroy` has been posted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id(pub u32);

/// A device's place in `Inventory::devices`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceId(pub u32);

/// The moment when a timeline has finished all its work numbered `seq` or lower.
///
/// Numbers rise along a timeline, with gaps. A point never lies beyond the work that was posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// The stream or queue.
    pub timeline: Id,
    /// The sequence number.
    pub seq: u64,
}

/// Bytes of an allocation. The span may be empty, but always lies inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The allocation.
    pub memory: Id,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Span {
    /// The span's bytes, as offsets into its allocation.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.len
    }
}
