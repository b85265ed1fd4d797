//! Commands: the messages that get no reply.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Access, Arguments, Launch, LaunchExtras, Mode, RawFunction, Step};
use crate::report::{Activity, Operation};
use crate::types::{Id, Point, Span};

/// A message to the backend that gets no reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Appends work to a timeline.
    Work(#[serde(borrow)] Work<'a>),
    /// Destroys an object once all the work posted to its context so far has finished. The id can
    /// be reused at once.
    ///
    /// Destroying a module also destroys its kernels, and destroying a context destroys all its
    /// objects. A stream or queue may be destroyed only after a wait for its last work has
    /// returned. If the object's creation failed, the command is ignored.
    Destroy(Id),
    /// Clears the poison of a span, because a new buffer now owns it or the host has overwritten it.
    ClearPoison(Span),
    /// A hint that the core will wait for this stream's next launch. That launch can then signal a
    /// marker itself, which is cheaper than a separate barrier.
    MarkerAtNextLaunch(Id),
    /// Sets the length of a growable allocation, for the work that is posted later. That much memory
    /// must be mapped. The bytes beyond it are no longer poisoned.
    SetLength {
        /// The allocation.
        allocation: Id,
        /// Its length in bytes.
        len: u64,
    },
    /// Creates a recorded list from another. It can't fail, because the driver is given the new steps
    /// only when they are first replayed.
    DeriveList(#[serde(borrow)] Box<DerivedList<'a>>),
}

/// A recorded list that is like `base`, except that `steps` take the place of those in `replaced`.
/// The base list keeps its steps, but the driver's command lists into which it has been recorded
/// now belong to the new list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the type's documentation covers its fields")]
pub struct DerivedList<'a> {
    pub id: Id,
    pub base: Id,
    pub replaced: Range<usize>,
    #[serde(borrow)]
    pub steps: Vec<Step<'a>>,
    /// The accesses of the whole new list.
    pub accesses: Cow<'a, [Access]>,
}

/// One piece of work on a timeline. Work runs in order, and sees all that earlier work wrote.
///
/// Work *fails* if the driver refuses it, if its timeline has failed, or if it reads a poisoned
/// span. Failed work is skipped, but its point is still reached. Work that the driver refuses may
/// have run in part. `Await` and `Mark` take effect even if they fail. The error is stored in two
/// places:
/// - On the timeline, which keeps its first error until an [`Op::ClearError`].
/// - On the spans that the work should have written. They are *poisoned* until other work overwrites
///   them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work<'a> {
    /// The timeline, and the work's sequence number.
    pub at: Point,
    /// Whether the library added this work, as it does to zero a buffer. Internal work runs even on
    /// a timeline that has failed. If it fails, it poisons its spans but doesn't fail the timeline.
    pub internal: bool,
    /// What to do.
    #[serde(borrow)]
    pub op: Op<'a>,
}

/// An operation on a timeline. A queue accepts only `Replay`, `Mark`, `Await` and `ClearError`. A
/// stream accepts all but `Replay`. A copy, fill or upload must cover at least one byte.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "each variant's documentation covers its fields"
)]
pub enum Op<'a> {
    /// Runs one of the operations that a recorded list can also contain.
    Step(#[serde(borrow)] Step<'a>),
    /// Launches a kernel, and creates `timer`, which holds its timestamps.
    Timed {
        #[serde(borrow)]
        launch: Launch<'a>,
        extras: Option<Box<LaunchExtras>>,
        timer: Id,
    },
    /// Overwrites `to` with `bytes`, through the backend's staging memory.
    Upload {
        to: Span,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// Copies `from`, one of the core's staging slots in host memory, to `to`. With
    /// `signals_event`, the copy also serves as a marker.
    UploadFromSlot {
        from: Span,
        to: Span,
        signals_event: bool,
    },
    /// Overwrites `to` with the 64-bit addresses of `targets`.
    StorePointers { to: Span, targets: Cow<'a, [Span]> },
    /// Asks for a marker, which lets the host and other timelines wait for this point without also
    /// waiting for later work. If the last work was a chunk of a transfer that signalled an event,
    /// that event serves as the marker. Another timeline can't always use it (see
    /// `MarkerKind::HostOnly`), and may then wait for later work too.
    Mark,
    /// Makes later work wait until another timeline reaches `point`. With `inherit_failure`, this
    /// fails if that timeline had failed at that point.
    Await { point: Point, inherit_failure: bool },
    /// Lets a failed timeline run work again. Waits for earlier points still return their errors.
    ClearError,
    /// Runs a recorded list. The backend needs a copy of the list for each unfinished replay, so
    /// the caller must limit how many are unfinished.
    Replay(Id),
    /// Calls the user's function in the driver's process. `buffers` holds only buffers and null
    /// pointers. If there is an `output`, the backend stores the bytes that the function returns
    /// under that id, for a `TakeRawOutput` request to fetch.
    Raw {
        function: RawFunction,
        output: Option<Id>,
        #[serde(borrow)]
        buffers: Arguments<'a>,
        #[serde(with = "serde_bytes")]
        data: &'a [u8],
    },
}

impl Launch<'_> {
    /// This launch as an ordinary piece of the user's work at `at`.
    pub(crate) fn to_work(&self, at: Point) -> Work<'_> {
        Work {
            at,
            internal: false,
            op: Op::Step(Step::Launch(self.borrowed())),
        }
    }
}

impl Op<'_> {
    /// Calls `visit` with each span that the operation uses. It visits none for a replay, whose
    /// accesses are given when its list is created.
    ///
    /// The spans that the operation overwrites come last, because it may also read the same bytes
    /// through another argument. A recorded list treats bytes that have been overwritten as not
    /// needing their old contents, so it would otherwise miss that read.
    pub fn for_each_access(&self, mut visit: impl FnMut(Access)) {
        match self {
            Self::Step(step) => step.for_each_access(visit),
            Self::Timed { launch, extras, .. } => launch.for_each_access(extras.as_deref(), visit),
            Self::Raw { buffers, .. } => buffers.accesses().for_each(visit),
            Self::Upload { to, .. } | Self::StorePointers { to, .. } => {
                visit(Access {
                    span: *to,
                    mode: Mode::Overwrite,
                });
            }
            &Self::UploadFromSlot { from, to, .. } => {
                Step::Copy { from, to }.for_each_access(visit)
            }
            Self::Mark | Self::Await { .. } | Self::ClearError | Self::Replay(_) => {}
        }
    }
}

impl Command<'_> {
    /// Whether a backend can submit this command together with its neighbours, as part of a batch.
    #[inline(always)]
    pub fn can_join_batch(&self) -> bool {
        match self {
            Self::Work(work) => matches!(work.op, Op::Step(_)),
            Self::ClearPoison(_) => true,
            Self::Destroy(_)
            | Self::MarkerAtNextLaunch(_)
            | Self::DeriveList(_)
            | Self::SetLength { .. } => false,
        }
    }

    /// The description of this command for crash reports.
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        match self {
            Self::Work(work) => work.activity(),
            Self::Destroy(_) => Activity::of(Operation::Destroy),
            Self::ClearPoison(_) | Self::SetLength { .. } => Activity::of(Operation::Allocate),
            Self::MarkerAtNextLaunch(_) => Activity::of(Operation::Order),
            Self::DeriveList(_) => Activity::of(Operation::Record),
        }
    }
}

impl Work<'_> {
    /// The description of this work for crash reports.
    #[inline(always)]
    pub(crate) fn activity(&self) -> Activity {
        let (operation, subject, bytes) = match &self.op {
            Op::Step(step) => {
                let timeline = Some(self.at.timeline);
                return Activity {
                    timeline,
                    ..step.activity()
                };
            }
            Op::Timed { launch, .. } => return Activity::launch(self.at, launch.kernel()),
            Op::Upload { to, .. }
            | Op::UploadFromSlot { to, .. }
            | Op::StorePointers { to, .. } => (Operation::Upload, None, to.len),
            Op::Mark | Op::Await { .. } | Op::ClearError => (Operation::Order, None, 0),
            Op::Replay(list) => (Operation::Replay, Some(*list), 0),
            Op::Raw { .. } => (Operation::Raw, None, 0),
        };
        Activity {
            operation,
            timeline: Some(self.at.timeline),
            subject,
            bytes,
        }
    }
}
