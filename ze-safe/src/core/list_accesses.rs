//! Computes the memory accesses of a recorded command list.

use std::collections::HashMap;

use super::block::span_of;
use crate::protocol::{Access, Mode};
use crate::types::{Id, RangeMap, Span};

/// Combines the accesses of all the steps, as if they were one piece of work. Each byte appears
/// once, with a mode that covers all its uses. The cost of submitting a replay then depends on the
/// list's buffers, and not on its number of steps.
pub(super) fn combined_accesses(in_order: &[Access]) -> Vec<Access> {
    /// Bytes whose old contents are read, and bytes that are written.
    #[derive(Default)]
    struct BlockUse {
        read: RangeMap<()>,
        written: RangeMap<()>,
        /// The bytes that are in either.
        used: RangeMap<()>,
        /// The end of the last span that has a fixed length.
        fixed_end: u64,
        /// How kernels that get all of a growable buffer use the bytes from `fixed_end` to the
        /// buffer's end. Those are kept apart from the fixed spans, which have to be checked
        /// against the buffer's length.
        to_end: Option<Mode>,
    }
    let mut uses = HashMap::<Id, BlockUse>::new();
    for Access { span, .. } in in_order.iter().filter(|it| it.span.len != Span::TO_END) {
        let fixed_end = &mut uses.entry(span.allocation).or_default().fixed_end;
        *fixed_end = span.range().end.max(*fixed_end);
    }
    for &Access { mut span, mode } in in_order {
        let BlockUse {
            read,
            written,
            used,
            fixed_end,
            to_end,
        } = uses.entry(span.allocation).or_default();
        if span.len == Span::TO_END {
            // A write takes precedence over a read.
            *to_end = to_end.filter(|&it| it != Mode::Read).or(Some(mode));
            span.len = *fixed_end;
        }
        if mode != Mode::Overwrite {
            // Bytes that an earlier step has used are either in `read` already, or no longer
            // have their old contents.
            used.gaps(span.range()).for_each(|range| read.add(range));
        }
        used.add(span.range());
        if mode != Mode::Read {
            written.add(span.range());
        }
    }
    let mut accesses = Vec::new();
    for (
        memory,
        BlockUse {
            read,
            written,
            fixed_end,
            to_end,
            ..
        },
    ) in uses
    {
        let mut push = |range, mode| {
            let span = span_of(memory, range);
            accesses.push(Access { span, mode });
        };
        if let Some(mode) = to_end {
            push(fixed_end..Span::TO_END, mode);
        }
        for (range, ()) in read.parts(0..u64::MAX) {
            written
                .parts(range.clone())
                .for_each(|(part, ())| push(part, Mode::Update));
            written.gaps(range).for_each(|part| push(part, Mode::Read));
        }
        for (range, ()) in written.parts(0..u64::MAX) {
            read.gaps(range)
                .for_each(|part| push(part, Mode::Overwrite));
        }
    }
    accesses
}
