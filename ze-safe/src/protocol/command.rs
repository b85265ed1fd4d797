//! Commands: the messages that get no reply.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Arguments, RawFunction};
use crate::report::{Activity, Operation};
use crate::types::{Advice, Id, Point, Span};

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
    /// A hint that a wait for the next launch on this stream will follow at once. The backend can then
    /// make that launch a marker, which saves submitting one.
    MarkNextLaunch(Id),
    /// Sets the length of a growable allocation, for the work that is posted later. That much memory
    /// must be mapped. The bytes beyond it are no longer poisoned.
    SetLength {
        /// The allocation.
        memory: Id,
        /// Its length in bytes.
        len: u64,
    },
    /// Creates a recorded list from another. It can't fail, because the driver is given the new steps
    /// only when they are first replayed.
    DeriveList(#[serde(borrow)] Box<DerivedList<'a>>),
}

/// A recorded list that is like `base`, except that `steps` take the place of those in `replaced`.
/// The base keeps its own steps, but gives the driver's copies of itself to the new list.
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
/// span. It is then skipped, but its point is still reached. The error is stored in two places:
/// - The timeline has failed with its first error, until an [`Op::ClearError`].
/// - The spans that the work should have written are *poisoned*, until other work overwrites them.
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
    /// Overwrites `to` with `from`, which is host memory that the core has filled. With
    /// `is_marker`, the copy itself signals an event, so that a `Mark` after it costs nothing.
    UploadFrom {
        from: Span,
        to: Span,
        is_marker: bool,
    },
    /// Overwrites `to` with the 64-bit addresses of `targets`.
    StorePointers { to: Span, targets: Cow<'a, [Span]> },
    /// A marker: lets the host and other timelines wait for this point without also waiting for
    /// later work.
    Mark,
    /// Makes later work wait until another timeline reaches `point`. With `inherit_failure`, this
    /// fails if that timeline had failed at that point.
    Await { point: Point, inherit_failure: bool },
    /// Lets a failed timeline run work again. Waits for earlier points still return their errors.
    ClearError,
    /// Runs a recorded list. If its earlier replays have not finished, the backend records another
    /// copy of it, so the caller has to limit their number.
    Replay(Id),
    /// Calls the user's function in the driver's process. `buffers` holds only buffers and null
    /// pointers. If there is an `output`, the function's bytes become an object with that id.
    Raw {
        function: RawFunction,
        output: Option<Id>,
        #[serde(borrow)]
        buffers: Arguments<'a>,
        #[serde(with = "serde_bytes")]
        data: &'a [u8],
    },
}

/// An operation that can run on a stream or be recorded in a command list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "each variant's documentation covers its fields"
)]
pub enum Step<'a> {
    /// Launches a kernel.
    Launch(#[serde(borrow)] Launch<'a>),
    /// Overwrites `to` with `from`. They have the same length and don't overlap.
    Copy { from: Span, to: Span },
    /// Copies a 3D region of `extent` (bytes, rows, slices). Each span runs from the region's first
    /// byte to its last. The bytes between the rows of `to` are left unchanged.
    CopyRegion {
        from: Span,
        from_pitch: Pitch,
        to: Span,
        to_pitch: Pitch,
        extent: [u32; 3],
    },
    /// Overwrites `to` with copies of a pattern of any length and alignment, on any engine.
    Fill {
        to: Span,
        #[serde(borrow, with = "serde_bytes")]
        pattern: Cow<'a, [u8]>,
    },
    /// An execution and memory barrier.
    Barrier,
    /// Launches a kernel indirectly, or with a global offset.
    LaunchWith(#[serde(borrow)] Launch<'a>, Box<LaunchExtras>),
    /// Starts moving shared memory to the timeline's device.
    Prefetch(Span),
    /// Tells the driver how the timeline's device uses shared memory.
    Advise(Span, Advice),
}

/// One launch of a kernel, which has been checked and is safe to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch<'a> {
    kernel: Id,
    shape: Shape,
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

impl<'a> Launch<'a> {
    /// Creates a launch. No dimension of `shape` may be zero.
    ///
    /// # Safety
    /// The arguments must match the kernel's signature. The kernel and the arguments' memory must
    /// stay alive until the launch has been posted. If the driver runs in this process, the
    /// kernel's module must be trusted.
    #[inline(always)]
    pub unsafe fn new(kernel: Id, shape: Shape, arguments: Arguments<'a>) -> Self {
        Self {
            kernel,
            shape,
            arguments,
        }
    }

    /// The kernel.
    #[inline(always)]
    pub fn kernel(&self) -> Id {
        self.kernel
    }

    /// Its work items.
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// All its arguments.
    #[inline(always)]
    pub fn arguments(&self) -> &Arguments<'a> {
        &self.arguments
    }

    /// Calls `visit` with each span that the launch uses. Those that it overwrites come last,
    /// because it may read the old contents of the same bytes through another argument.
    fn for_each_access(&self, extras: Option<&LaunchExtras>, mut visit: impl FnMut(Access)) {
        let all = self.arguments.accesses();
        let overwrites = all.clone().filter(|it| it.mode == Mode::Overwrite);
        all.filter(|it| it.mode != Mode::Overwrite)
            .for_each(&mut visit);
        let Some(span) = extras.and_then(|it| it.counts) else {
            return overwrites.for_each(visit);
        };
        let mode = Mode::Read;
        visit(Access { span, mode });
        // A count may be zero, and the old contents then remain.
        let mode = Mode::Update;
        overwrites.for_each(|it| visit(Access { mode, ..it }));
    }

    fn into_owned(self) -> Launch<'static> {
        Launch {
            arguments: self.arguments.into_owned(),
            ..self
        }
    }

    /// This launch as an ordinary piece of the user's work at `at`.
    pub(crate) fn to_work(&self, at: Point) -> Work<'_> {
        let launch = Launch {
            arguments: self.arguments.borrowed(),
            ..*self
        };
        Work {
            at,
            internal: false,
            op: Op::Step(Step::Launch(launch)),
        }
    }
}

/// The settings that few launches have. They are not part of [`Launch`], so that the other launches
/// don't pay for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchExtras {
    /// The global id of the first work item.
    pub offset: [u32; 3],
    /// For an indirect launch, the three group counts. Its shape is then a single group.
    pub counts: Option<Span>,
}

/// The work items of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// The global size. The driver suggests the group size.
    Global([u32; 3]),
    /// Groups of a given size.
    Groups {
        /// Groups in each dimension.
        count: [u32; 3],
        /// Work items in a group.
        size: [u32; 3],
    },
}

/// The bytes from one row to the next, and from one slice to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the type's documentation covers its fields")]
pub struct Pitch {
    pub row: u32,
    pub slice: u32,
}

impl Pitch {
    /// The number of bytes from the first byte of a 3D region to its last, inclusive.
    pub(crate) fn span_len(self, extent: [u32; 3]) -> u64 {
        let [width, rows, slices] = extent.map(u64::from);
        width
            + rows.saturating_sub(1) * u64::from(self.row)
            + slices.saturating_sub(1) * u64::from(self.slice)
    }
}

/// A span that work uses, and how it uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The bytes.
    pub span: Span,
    /// Whether they are read or written.
    pub mode: Mode,
}

/// How work uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// It only reads.
    Read,
    /// It may read, and may write any part.
    Update,
    /// It writes every byte, and doesn't depend on the old contents.
    Overwrite,
}

impl<'a> Step<'a> {
    /// The step for a launch of either kind.
    pub(crate) fn launch(launch: Launch<'a>, extras: Option<Box<LaunchExtras>>) -> Self {
        match extras {
            None => Self::Launch(launch),
            Some(extras) => Self::LaunchWith(launch, extras),
        }
    }

    /// The launch and its global offset, if this is a launch whose group counts the host knows.
    pub(crate) fn as_direct_launch(&self) -> Option<(&Launch<'a>, [u32; 3])> {
        match self {
            Self::Launch(launch) => Some((launch, [0; 3])),
            Self::LaunchWith(launch, extras) if extras.counts.is_none() => {
                Some((launch, extras.offset))
            }
            _ => None,
        }
    }

    /// Calls `visit` with each span that the step uses. Those that it overwrites come last.
    pub fn for_each_access(&self, mut visit: impl FnMut(Access)) {
        let mut visit = |span: &Span, mode| visit(Access { span: *span, mode });
        match self {
            Self::Launch(launch) => launch.for_each_access(None, |it| visit(&it.span, it.mode)),
            Self::LaunchWith(launch, extras) => {
                launch.for_each_access(Some(extras), |it| visit(&it.span, it.mode));
            }
            Self::Copy { from, to } => {
                visit(from, Mode::Read);
                visit(to, Mode::Overwrite);
            }
            Self::CopyRegion {
                from, to, extent, ..
            } => {
                let dense = extent.iter().map(|&n| u64::from(n)).product::<u64>() == to.len;
                visit(from, Mode::Read);
                visit(to, if dense { Mode::Overwrite } else { Mode::Update });
            }
            Self::Fill { to, .. } => visit(to, Mode::Overwrite),
            Self::Prefetch(span) | Self::Advise(span, _) => visit(span, Mode::Read),
            Self::Barrier => {}
        }
    }

    /// For a launch whose size the host knows, its work items in each dimension.
    pub(crate) fn global_size(&self) -> Option<[u64; 3]> {
        Some(match self.as_direct_launch()?.0.shape {
            Shape::Global(size) => size.map(u64::from),
            Shape::Groups { count, size } => {
                std::array::from_fn(|it| u64::from(count[it]) * u64::from(size[it]))
            }
        })
    }

    /// The total length of the spans that the step uses, other than those of [`Span::TO_END`].
    #[inline(always)]
    pub(crate) fn bytes_used(&self) -> u64 {
        match self {
            Self::Launch(launch) | Self::LaunchWith(launch, _) => {
                let lens = launch.arguments.accesses().map(|it| it.span.len);
                // `TO_END` is the top bit, so this leaves those spans out without a branch for each.
                lens.fold(0, u64::wrapping_add) % Span::TO_END
            }
            Self::Copy { from, to } | Self::CopyRegion { from, to, .. } => from.len + to.len,
            Self::Fill { to, .. } | Self::Prefetch(to) | Self::Advise(to, _) => to.len,
            Self::Barrier => 0,
        }
    }

    /// Copies the data that the step borrows, so that the step can be stored.
    pub fn into_owned(self) -> Step<'static> {
        match self {
            Self::Launch(launch) => Step::Launch(launch.into_owned()),
            Self::LaunchWith(launch, extras) => Step::LaunchWith(launch.into_owned(), extras),
            Self::Copy { from, to } => Step::Copy { from, to },
            Self::CopyRegion {
                from,
                from_pitch,
                to,
                to_pitch,
                extent,
            } => Step::CopyRegion {
                from,
                from_pitch,
                to,
                to_pitch,
                extent,
            },
            Self::Fill { to, pattern } => Step::Fill {
                to,
                pattern: pattern.into_owned().into(),
            },
            Self::Barrier => Step::Barrier,
            Self::Prefetch(span) => Step::Prefetch(span),
            Self::Advise(span, advice) => Step::Advise(span, advice),
        }
    }
}

impl Op<'_> {
    /// Calls `visit` with each span that the operation uses. It visits none for a replay, whose
    /// accesses are given when its list is created.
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
            &Self::UploadFrom { from, to, .. } => Step::Copy { from, to }.for_each_access(visit),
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
            | Self::MarkNextLaunch(_)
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
            Self::MarkNextLaunch(_) => Activity::of(Operation::Order),
            Self::DeriveList(_) => Activity::of(Operation::Record),
        }
    }
}

impl Step<'_> {
    /// The description of this step, with no timeline.
    #[inline(always)]
    pub(crate) fn activity(&self) -> Activity {
        let (operation, subject, bytes) = match self {
            Self::Launch(launch) | Self::LaunchWith(launch, _) => {
                (Operation::Launch, Some(launch.kernel), 0)
            }
            Self::Copy { to, .. } | Self::CopyRegion { to, .. } => (Operation::Copy, None, to.len),
            Self::Fill { to, .. } => (Operation::Fill, None, to.len),
            Self::Prefetch(span) | Self::Advise(span, _) => (Operation::Hint, None, span.len),
            Self::Barrier => (Operation::Order, None, 0),
        };
        Activity {
            operation,
            timeline: None,
            subject,
            bytes,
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
            Op::Timed { launch, .. } => return Activity::launch(self.at, launch.kernel),
            Op::Upload { to, .. } | Op::UploadFrom { to, .. } | Op::StorePointers { to, .. } => {
                (Operation::Upload, None, to.len)
            }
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
