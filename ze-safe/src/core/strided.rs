//! Finds the exact bytes that a strided copy uses.
//!
//! For ordering and guards, a strided copy counts as using its whole spans, from the first byte of
//! the first row to the last byte of the last. A recovery needs more precision, since the bytes
//! between the rows keep their restore sources and may stay lost. The rows are listed only for a
//! block that has such bytes.

use std::sync::Arc;

use super::list_accesses::combined_accesses;
use super::recorded_list::{RecordedStep, accesses_in_order};
use super::{LockedContext, SubmitKind, TrackedObject};
use crate::protocol::{Access, Mode, Pitch, Step};
use crate::types::Span;

/// A copy with more rows than this counts as using its whole spans in a recovery too. The
/// documentation of `Stream::copy_region` states this limit.
const MAX_ROWS: u64 = 1 << 20;

/// The layout of a copy that skips some bytes of its source or destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StridedCopy {
    from_pitch: Pitch,
    to_pitch: Pitch,
    extent: [u32; 3],
}

impl StridedCopy {
    /// Returns the layout, the source and the destination of a step, if it is such a copy.
    pub(super) fn of(step: &Step<'_>) -> Option<(Self, Span, Span)> {
        let &Step::CopyRegion {
            from,
            from_pitch,
            to,
            to_pitch,
            extent,
        } = step
        else {
            return None;
        };
        let [width, rows, slices] = extent.map(u64::from);
        let rows = rows * slices;
        let copy = Self {
            from_pitch,
            to_pitch,
            extent,
        };
        (rows <= MAX_ROWS && width * rows < from.len.max(to.len)).then_some((copy, from, to))
    }

    /// The rows that the copy reads, followed by those that it overwrites.
    fn rows(self, from: Span, to: Span) -> impl Iterator<Item = Access> {
        let [width, rows, slices] = self.extent.map(u64::from);
        let rows_of = move |whole: Span, pitch: Pitch, mode| {
            (0..rows * slices).map(move |index| {
                let offset = whole.offset
                    + index / rows * u64::from(pitch.slice)
                    + index % rows * u64::from(pitch.row);
                let span = Span {
                    offset,
                    len: width,
                    ..whole
                };
                Access { span, mode }
            })
        };
        rows_of(from, self.from_pitch, Mode::Read).chain(rows_of(
            to,
            self.to_pitch,
            Mode::Overwrite,
        ))
    }
}

impl LockedContext<'_> {
    /// Returns the exact accesses of work that contains a strided copy, or `None` if `accesses`
    /// are precise enough.
    pub(super) fn exact_accesses(
        &mut self,
        kind: SubmitKind,
        accesses: &[Access],
    ) -> Option<Arc<[Access]>> {
        let mut needs_rows = |&Access { span, mode }: &Access| {
            let contents = &self.block(span.allocation).contents;
            contents.lost.first_in(span.range()).is_some()
                || mode != Mode::Read && contents.saved.tracks_writes()
        };
        match (kind, accesses) {
            (SubmitKind::Strided(copy), [from, to]) if accesses.iter().any(&mut needs_rows) => {
                Some(copy.rows(from.span, to.span).collect())
            }
            (SubmitKind::Replay(id), _) if accesses.iter().any(&mut needs_rows) => {
                let Some(TrackedObject::List { list, .. }) = self.get(id) else {
                    return None;
                };
                let exact = || exact_accesses_of_list(&list.steps);
                list.exact_accesses.get_or_init(exact).clone()
            }
            _ => None,
        }
    }
}

fn exact_accesses_of_list(steps: &[Arc<RecordedStep>]) -> Option<Arc<[Access]>> {
    steps.iter().find_map(|it| StridedCopy::of(&it.step))?;
    let in_order = accesses_in_order(steps, |step, accesses| match StridedCopy::of(step) {
        Some((copy, from, to)) => accesses.extend(copy.rows(from, to)),
        None => step.for_each_access(|access| accesses.push(access)),
    });
    Some(combined_accesses(&in_order).into())
}
