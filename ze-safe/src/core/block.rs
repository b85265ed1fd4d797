//! Blocks: the driver's allocations, each with its last uses and the state of its contents.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::claims::OutdatedGuard;
use super::growable::Reservation;
use super::host_access::GuardState;
use super::pool::SizeClass;
use super::saved::SavedContents;
use crate::protocol::{Access, Descriptor, Mode, SharedPages};
use crate::types::{BufferLabel, Error, Id, Point, RangeMap, Result, Span};

/// One allocation of the driver. It belongs to one buffer, is unused in the pool, or is a staging slot.
#[derive(Debug)]
pub(crate) struct Block {
    pub(super) class: SizeClass,
    pub(super) origin: Origin,
    pub(super) uses: LastUses,
    /// The block's memory, if it is a worker's host memory that the application has mapped. For a
    /// staging slot this is always `None`, because `SlotMemory` holds the mapping.
    pub(super) pages: Option<Arc<SharedPages>>,
    /// The state of the buffer that owns the block. It is reset when the block returns to the pool.
    pub(super) contents: Contents,
}

/// How a block was allocated. Only a block from the pool is used for another buffer.
#[derive(Debug)]
pub(super) enum Origin {
    Pool,
    /// The block is the range of addresses that is reserved for a growable buffer.
    Growable(Reservation),
    /// The block was allocated for export, and this is the descriptor of its dma-buf. A recovery
    /// allocates a new dma-buf.
    Exportable(Descriptor),
    /// The block was imported from the dma-buf with this descriptor, and begins at its first byte.
    /// A recovery imports the same dma-buf again.
    Imported(Descriptor),
}

/// The last work that used a block. Hazards are tracked for the whole block rather than for ranges.
/// This may order more work than necessary, but it keeps the cost of a submission constant.
#[derive(Debug, Default)]
pub(super) struct LastUses {
    writer: Option<Point>,
    /// The last reader on each timeline since the writer, sorted by the timeline's id.
    readers: Vec<Point>,
}

/// The state of a buffer's bytes.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// The buffer's size in bytes, which is at most the block's capacity. It is zero while the
    /// block is in the pool.
    pub(super) len: u64,
    /// Whether the buffer still has to be zeroed. Zeroing is deferred until the first use, which
    /// provides a stream to do it on, and which may overwrite the whole buffer anyway.
    pub(super) needs_zeroing: bool,
    /// The offset at which the deferred zeroing starts. It is 0 unless the buffer has grown.
    pub(super) zero_from: u64,
    /// The ranges that can't be read until they are overwritten.
    pub(super) lost: RangeMap<LossReason>,
    pub(super) saved: SavedContents,
    pub(super) label: BufferLabel,
    /// The state of access from the host. It exists while the buffer has a guard or a mirror.
    pub(super) guard_state: Option<Box<GuardState>>,
    /// The live write guards that point to an earlier session's memory. Each is keyed
    /// by its guard's token, the number that identifies the guard's claim.
    pub(super) outdated_guards: BTreeMap<u64, OutdatedGuard>,
}

/// Whether the host or the device makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accessor {
    /// The host, through a guard.
    Guard,
    /// The device.
    Work,
}

/// Why a range of bytes is lost.
#[derive(Clone, Debug)]
pub(crate) enum LossReason {
    /// The driver was restarted.
    Restart,
    /// A write guard was alive during a recovery, so its writes never reached the buffer.
    OutdatedGuard,
    /// A write in several chunks has started, but has not reached these bytes.
    UnfinishedWrite,
    /// The restore source failed during a recovery, with this message.
    RestoreFailed(String),
    /// The bytes lie beyond the end of a growable buffer. They can't be overwritten either.
    BeyondEnd,
}

/// The span that covers `range` of a block.
pub(super) fn span_of(allocation: Id, range: Range<u64>) -> Span {
    Span {
        allocation,
        offset: range.start,
        len: range.end - range.start,
    }
}

impl Block {
    /// A block that has no owner, and has never been used.
    pub(super) fn new(class: SizeClass, pages: Option<Arc<SharedPages>>) -> Box<Self> {
        Box::new(Self {
            class,
            origin: Origin::Pool,
            uses: LastUses::default(),
            pages,
            contents: Contents::default(),
        })
    }

    /// Whether work on `timeline` can use the block without any check or internal work. Submitting
    /// it then changes only the block's [`LastUses`].
    #[inline(always)]
    pub(super) fn needs_no_preparation(&self, timeline: Id, mode: Mode) -> bool {
        let contents = &self.contents;
        contents.guard_state.is_none()
            && contents.lost.is_empty()
            && !contents.needs_zeroing
            && (mode == Mode::Read || !contents.saved.tracks_writes())
            && !self.uses.has_hazard_on_other_timeline(timeline, mode)
    }
}

impl LastUses {
    /// The points that a new use in `mode` has to wait for.
    #[inline]
    pub(super) fn hazards(&self, mode: Mode) -> impl Iterator<Item = Point> {
        let readers = if mode == Mode::Read {
            &[]
        } else {
            self.readers.as_slice()
        };
        self.writer.iter().chain(readers).copied()
    }

    /// Forgets the last write if it is the one at `point`, which the host has waited for. Later
    /// reads on other timelines then need no preparation.
    pub(super) fn forget_write(&mut self, point: Point) {
        self.writer.take_if(|it| *it == point);
    }

    /// Whether any of the [`hazards`](Self::hazards) is on a timeline other than `timeline`.
    #[inline]
    fn has_hazard_on_other_timeline(&self, timeline: Id, mode: Mode) -> bool {
        let is_on_other_timeline = |point: &Point| point.timeline != timeline;
        self.writer.as_ref().is_some_and(is_on_other_timeline)
            || mode != Mode::Read && self.readers.iter().any(is_on_other_timeline)
    }

    /// Records a use at `at`. The work must have been ordered after its hazards, since a write
    /// replaces them.
    #[inline]
    pub(super) fn note(&mut self, mode: Mode, at: Point) {
        if mode != Mode::Read {
            self.writer = Some(at);
            self.readers.clear();
            return;
        }
        match self.readers.as_mut_slice() {
            [] => self.readers.push(at),
            [only] if only.timeline == at.timeline => *only = at,
            _ => self.note_among_readers(at),
        }
    }

    #[inline(never)]
    #[cold]
    fn note_among_readers(&mut self, at: Point) {
        let id = |point: &Point| point.timeline.0;
        match self.readers.binary_search_by_key(&id(&at), id) {
            Ok(index) => self.readers[index] = at,
            Err(index) => self.readers.insert(index, at),
        }
    }
}

impl Contents {
    /// Forgets everything about a buffer that has been dropped. The maps are usually empty, and
    /// replacing them anyway would slow down each drop.
    pub(super) fn reset(&mut self) {
        let Self {
            len,
            needs_zeroing,
            zero_from,
            lost,
            saved,
            label,
            guard_state,
            outdated_guards,
        } = self;
        (*len, *needs_zeroing, *zero_from) = (0, false, 0);
        (*label, *guard_state) = (BufferLabel::default(), None);
        if !(lost.is_empty() && saved.is_empty() && outdated_guards.is_empty()) {
            *self = Self::default();
        }
    }

    /// Returns an error if the access would race with a guard.
    #[inline]
    pub(super) fn check_guards(
        &self,
        Access { span, mode }: Access,
        accessor: Accessor,
    ) -> Result<()> {
        match &self.guard_state {
            Some(host) => host.check(span.range(), mode, accessor, &self.label),
            None => Ok(()),
        }
    }

    /// Returns an error if the access would read lost bytes, or reach beyond the end of a growable
    /// buffer.
    #[inline]
    pub(super) fn check_lost(&self, Access { span, mode }: Access) -> Result<()> {
        // This shortcut never skips a growable buffer's bounds check: the bytes beyond its end
        // count as lost, so its `lost` is never empty.
        if self.lost.is_empty() {
            return Ok(());
        }
        // A span that ends at `TO_END` reaches to the current end of a growable buffer.
        let range = match span.range().end {
            Span::TO_END => span.offset..self.len,
            _ => span.range(),
        };
        if range.end > self.len {
            return Err(LossReason::BeyondEnd.error(&range, self));
        }
        if mode != Mode::Overwrite
            && !range.is_empty()
            && let Some((range, loss)) = self.lost.first_in(range)
        {
            return Err(loss.error(&range, self));
        }
        Ok(())
    }

    /// Records that the device is going to write to a span.
    #[inline]
    pub(super) fn note_write(&mut self, Access { span, mode }: Access) {
        if mode == Mode::Overwrite && !self.lost.is_empty() {
            self.lost.remove(span.range());
        }
        if let Some(host) = &mut self.guard_state {
            host.mark_mirror_stale(span.range());
        }
    }
}

impl LossReason {
    #[cold]
    pub(super) fn error(&self, range: &Range<u64>, contents: &Contents) -> Error {
        let Contents { label, len, .. } = contents;
        let what = format!("bytes {range:?} of {label} of {len} bytes");
        let (reason, help) = match self {
            Self::Restart => (
                format!("{what} were lost when the driver was restarted"),
                "overwrite them with `write`, `fill`, `copy` or a launch that takes `Overwrite`; to get \
                 contents back after a restart, use `checkpoint`, `write_file`, `write_with` or \
                 `mark_as_scratch`",
            ),
            Self::OutdatedGuard => (
                format!(
                    "{what} were under a `write` guard when the driver was restarted, so the guard's writes were lost"
                ),
                "drop that guard, and write them again",
            ),
            Self::UnfinishedWrite => (
                format!(
                    "a write to {what} has not been finished: it was cancelled, failed, or is still being submitted"
                ),
                "write them again",
            ),
            Self::RestoreFailed(message) => (
                format!("{what} could not be reloaded after a restart: {message}"),
                "write them again",
            ),
            Self::BeyondEnd => {
                return Error::invalid(
                    format!(
                        "bytes {range:?} reach beyond the end of {label}, which has shrunk to {len} bytes"
                    ),
                    "grow it again with `resize`, or take a new slice, and use that in any list or \
                     pointer table",
                );
            }
        };
        Error::ContentsLost {
            reason,
            help: help.into(),
        }
    }
}
