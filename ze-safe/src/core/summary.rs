//! The memory that a recorded list uses.

use std::collections::HashMap;

use crate::protocol::{Access, Mode, Step};
use crate::types::{Id, RangeMap, Span};

/// What the steps do to memory, taken as one piece of work: each byte appears once, with the mode
/// that its uses add up to. A replay's cost then depends on its buffers, not on its length.
pub(crate) fn combined_accesses(steps: &[Step<'_>]) -> Vec<Access> {
    /// Bytes whose old contents are read, and bytes that are written.
    #[derive(Default)]
    struct Use {
        read: RangeMap<()>,
        written: RangeMap<()>,
    }
    let mut uses = HashMap::<Id, Use>::new();
    for step in steps {
        step.for_each_access(|Access { span, mode }| {
            let Use { read, written } = uses.entry(span.memory).or_default();
            if mode != Mode::Overwrite {
                // An update that came before is among `read` already.
                written.gaps(span.range()).for_each(|range| read.add(range));
            }
            if mode != Mode::Read {
                written.add(span.range());
            }
        });
    }
    let mut accesses = Vec::new();
    for (memory, Use { read, written }) in uses {
        let mut push = |range: std::ops::Range<u64>, mode| {
            accesses.push(Access {
                span: Span {
                    memory,
                    offset: range.start,
                    len: range.end - range.start,
                },
                mode,
            });
        };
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
