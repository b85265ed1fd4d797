//! Internal work that is posted before the user's work: waits for other timelines, and the zeroing
//! of new buffers.

use smallvec::SmallVec;

use super::LockedContext;
use super::block::span_of;
use super::submit::Accesses;
use crate::protocol::{Access, Command, Mode, Op, Step, Work};
use crate::types::{Id, Point};

impl LockedContext<'_> {
    /// Orders new work after the other timelines' uses of its memory.
    pub(super) fn order_after_others(&mut self, timeline: Id, accesses: &[Access]) {
        for access in accesses {
            let hazards = self.block(access.span.allocation).uses.hazards(access.mode);
            let on_other_timelines: SmallVec<[Point; 4]> =
                hazards.filter(|it| it.timeline != timeline).collect();
            for point in on_other_timelines {
                // No wait is needed if the point is synchronized, or an earlier wait covers it.
                if self.is_synchronized(point) {
                    self.block(access.span.allocation).uses.forget_write(point);
                } else if self.timeline(timeline).note_wait(point) {
                    let wait = Op::Await {
                        point,
                        inherit_failure: false,
                    };
                    let at = self.post_internal(timeline, wait);
                    self.note_dependency(at, point);
                }
            }
        }
    }

    /// Orders and posts internal work. Unlike the user's work, it is not checked against guards or
    /// lost bytes.
    pub(super) fn post_internal(&mut self, timeline: Id, op: Op<'_>) -> Point {
        let mut accesses = Accesses::new();
        op.for_each_access(|access| accesses.push(access));
        self.order_after_others(timeline, &accesses);
        let at = self.next_point(timeline);
        for access in &accesses {
            self.block(access.span.allocation)
                .uses
                .note(access.mode, at);
        }
        // The result is ignored: a failure poisons the memory, so the work that uses it reports it.
        let internal = true;
        let work = Command::Work(Work { at, internal, op });
        let _ = self.record_and_post(at, None, false, |session, _| session.post(&work));
        at
    }

    /// Zeroes the new buffers that work is about to use, except those that it overwrites entirely
    /// without reading them.
    #[cold]
    pub(super) fn zero_unless_overwritten(&mut self, timeline: Id, accesses: &[Access]) {
        // First zero the buffers that the work reads. Then skip those that it overwrites entirely,
        // and zero the rest.
        for access in accesses
            .iter()
            .filter(|access| access.mode != Mode::Overwrite)
        {
            self.zero(timeline, access.span.allocation);
        }
        for access in accesses {
            let contents = &mut self.block(access.span.allocation).contents;
            contents.needs_zeroing &= access.span.len < contents.len;
        }
        for access in accesses {
            self.zero(timeline, access.span.allocation);
        }
    }

    /// Zeroes a block before work on `timeline` uses it, if it still needs zeroing.
    pub(super) fn zero(&mut self, timeline: Id, allocation: Id) {
        let contents = &mut self.block(allocation).contents;
        if std::mem::take(&mut contents.needs_zeroing) {
            let to = span_of(allocation, contents.zero_from..contents.len);
            let pattern = [0].as_slice().into();
            let stream = self.stream_for_internal_work(timeline, allocation);
            self.post_internal(stream, Op::Step(Step::Fill { to, pattern }));
        }
    }
}
