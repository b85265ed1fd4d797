//! Identifiers for objects, devices, points on timelines and ranges of memory.

use serde::{Deserialize, Serialize};

/// Identifies an object in a backend. Ids are small and dense, and unique among the live objects of
/// all kinds. An id can be reused once its `Command::Destroy` has been posted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id(pub u32);

/// A device's index in `Inventory::devices`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceId(pub u32);

/// A position on a timeline, which is a stream or a queue. It is reached when the timeline has
/// finished all its work with a sequence number of `seq` or lower.
///
/// Sequence numbers increase along a timeline, but may have gaps. A point never lies beyond the
/// work that has been posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// The stream or queue.
    pub timeline: Id,
    /// The sequence number.
    pub seq: u64,
}

/// A range of bytes in an allocation. It may be empty. It lies inside the allocation when work that
/// uses it is posted. A growable allocation may shrink after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The allocation's id.
    pub allocation: Id,
    /// The offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Span {
    /// The length of a span that covers all of a growable allocation, however long that is at the
    /// time. Only a kernel's arguments and the targets of a pointer table have such spans.
    pub const TO_END: u64 = 1 << 63;

    /// The span's bytes, as offsets into its allocation.
    pub fn range(&self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.len
    }
}
