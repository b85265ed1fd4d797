//! Work of our own that goes before the user's: waits for other timelines, and zeroing.

use smallvec::SmallVec;

use super::LockedContext;
use super::submit::Accesses;
use crate::protocol::{Access, Command, Mode, Op, Step, Work};
use crate::types::{Id, Point, Span};

impl LockedContext<'_> {
    /// Orders new work after the other timelines' uses of its memory.
    pub(super) fn order_after_others(&mut self, timeline: Id, accesses: &[Access]) {
        for access in accesses {
            let hazards = self.block(access.span.memory).uses.hazards(access.mode);
            let foreign: SmallVec<[Point; 4]> =
                hazards.filter(|it| it.timeline != timeline).collect();
            for point in foreign {
                self.order_after(timeline, point);
            }
        }
    }

    fn order_after(&mut self, timeline: Id, point: Point) {
        if !self.is_reached(point) && self.timeline(timeline).note_reached(point) {
            self.housekeep(
                timeline,
                Op::Await {
                    point,
                    inherit_failure: false,
                },
            );
        }
    }

    /// Posts work of our own, which changes nothing that the user can see.
    pub(super) fn housekeep(&mut self, timeline: Id, op: Op<'_>) -> Point {
        let mut accesses = Accesses::new();
        op.for_each_access(|access| accesses.push(access));
        self.order_after_others(timeline, &accesses);
        let at = self.next_point(timeline);
        for access in &accesses {
            self.block(access.span.memory).uses.note(access.mode, at);
        }
        // A failure sticks to the memory, and comes out of the work that uses it.
        let internal = true;
        let work = Command::Work(Work { at, internal, op });
        let _ = self.hand_over(at, None, |session, _| session.post(&work));
        at
    }

    #[cold]
    pub(super) fn zero_unless_overwritten(&mut self, timeline: Id, accesses: &[Access]) {
        for access in accesses
            .iter()
            .filter(|access| access.mode != Mode::Overwrite)
        {
            self.zero(timeline, access.span.memory);
        }
        for access in accesses {
            let contents = &mut self.block(access.span.memory).contents;
            contents.needs_zeroing &= access.span.len < contents.len;
        }
        for access in accesses {
            self.zero(timeline, access.span.memory);
        }
    }

    /// Zeroes a block for work on `timeline`, unless that has been done.
    pub(super) fn zero(&mut self, timeline: Id, memory: Id) {
        let contents = &mut self.block(memory).contents;
        if std::mem::take(&mut contents.needs_zeroing) {
            let to = Span {
                memory,
                offset: 0,
                len: contents.len,
            };
            let stream = self.stream_for(timeline);
            self.housekeep(
                stream,
                Op::Step(Step::Fill {
                    to,
                    pattern: [0].as_slice().into(),
                }),
            );
        }
    }
}
