//! What goes one way.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Arguments, RawFunction};
use crate::report::{Activity, Operation};
use crate::types::{Advice, Id, Point, Span};

/// An order that gets no reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Appends work to a timeline.
    Work(#[serde(borrow)] Work<'a>),
    /// Destroys an object once all the work posted to its context so far has finished. The id is
    /// free at once. A module takes its kernels along, and a context all that it still has.
    /// A stream or queue can be destroyed only once a wait has seen its last work finish.
    /// An id that a failure kept from being created is ignored.
    Destroy(Id),
    /// Forgets the failures that stick to an allocation, which has a new owner.
    ClearPoison(Id),
}

/// One step along a timeline. Steps run in order, and each sees all that the earlier ones wrote.
///
/// Work *fails* if the driver refuses it, if its timeline has failed, or if it reads a span to
/// which a failure sticks. It is then skipped, and the first error sticks to the timeline, until
/// [`Op::ClearError`], and to the spans that it should have written, until work overwrites them.
/// Its point is still reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work<'a> {
    /// The timeline, and the work's number on it.
    pub at: Point,
    /// The library's own work, such as zeroing. It runs even on a timeline that has failed, and
    /// its failure sticks to its spans alone.
    pub internal: bool,
    /// What to do.
    #[serde(borrow)]
    pub op: Op<'a>,
}

/// What a timeline can do. A queue takes only `Replay`, `Mark`, `Await` and
/// `ClearError`; a stream takes all but `Replay`. Nothing that moves bytes is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Op<'a> {
    /// Does what a recorded list can do too.
    Step(#[serde(borrow)] Step<'a>),
    /// Launches a kernel, and creates `timer`, which holds its timestamps.
    Timed {
        #[serde(borrow)]
        launch: Launch<'a>,
        timer: Id,
    },
    /// Overwrites `to` with `bytes`, through staging that the backend owns.
    Upload {
        to: Span,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// Overwrites `to` with a file's bytes from `offset` on, if the file still matches `stamp`.
    UploadFile {
        to: Span,
        #[serde(with = "serde_bytes")]
        path: &'a [u8],
        offset: u64,
        stamp: FileStamp,
    },
    /// Overwrites `to` with the 64-bit addresses of `targets`.
    StorePointers { to: Span, targets: Cow<'a, [Span]> },
    /// Starts moving shared memory to the timeline's device.
    Prefetch(Span),
    /// Tells the driver how the timeline's device uses shared memory.
    Advise(Span, Advice),
    /// Makes this point one that others can wait for without waiting for later work too.
    Mark,
    /// Holds later work until another timeline reaches `point`. With `inherit_failure`, this fails if that
    /// timeline had failed there.
    Await { point: Point, inherit_failure: bool },
    /// Ends the timeline's failure. Earlier points keep theirs.
    ClearError,
    /// Runs a recorded list, which is not running.
    Replay(Id),
    /// Calls the user's function in the driver's process. `buffers` holds only buffers and null pointers.
    Raw {
        function: RawFunction,
        #[serde(borrow)]
        buffers: Arguments<'a>,
        #[serde(with = "serde_bytes")]
        data: &'a [u8],
    },
}

/// What both a stream and a recorded list can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Step<'a> {
    /// Launches a kernel.
    Launch(#[serde(borrow)] Launch<'a>),
    /// Overwrites `to` with `from`, which is as long and doesn't overlap it.
    Copy { from: Span, to: Span },
    /// Copies a box of `extent` (bytes, rows, slices). Each span runs from the box's first byte to
    /// its last. What lies between the rows of `to` is kept.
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
}

/// One launch of a kernel, which has been checked and is safe to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch<'a> {
    kernel: Id,
    shape: Shape,
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

impl<'a> Launch<'a> {
    /// Makes a launch. No dimension of `shape` may be zero.
    ///
    /// # Safety
    /// The arguments match the kernel's signature, and the kernel and their memory stay alive until
    /// the launch has been posted. If the driver runs in this process, the kernel's module is trusted.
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

    /// The user's work that makes this launch at a point.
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

/// The work items of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// Exactly this many, in groups of the size that the driver suggests.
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
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the type's text covers its fields")]
pub struct Pitch {
    pub row: u32,
    pub slice: u32,
}

impl Pitch {
    /// The bytes from the first of a box to its last.
    pub(crate) fn span_len(self, extent: [u32; 3]) -> u64 {
        let [width, rows, slices] = extent.map(u64::from);
        width
            + rows.saturating_sub(1) * u64::from(self.row)
            + slices.saturating_sub(1) * u64::from(self.slice)
    }
}

/// What work does to a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The bytes.
    pub span: Span,
    /// What happens to them.
    pub mode: Mode,
}

/// How work uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// It only reads.
    Read,
    /// It may read, and may write any part.
    Update,
    /// It writes every byte, whatever was there.
    Overwrite,
}

/// Tells one state of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    len: u64,
    modified: (i64, i64),
}

impl From<&std::fs::Metadata> for FileStamp {
    fn from(metadata: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            inode: metadata.ino(),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

impl Step<'_> {
    /// Calls `visit` with each span that the step uses.
    pub fn for_each_access(&self, mut visit: impl FnMut(Access)) {
        let mut visit = |span: &Span, mode| visit(Access { span: *span, mode });
        match self {
            Self::Launch(launch) => launch
                .arguments
                .accesses()
                .for_each(|it| visit(&it.span, it.mode)),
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
            Self::Barrier => {}
        }
    }

    /// The step, with a copy of all that it borrows.
    pub fn into_owned(self) -> Step<'static> {
        match self {
            Self::Launch(launch) => Step::Launch(Launch {
                arguments: launch.arguments.into_owned(),
                ..launch
            }),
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
        }
    }
}

impl Op<'_> {
    /// Calls `visit` with each span that the operation uses. Those of a replay were given with its
    /// list.
    pub fn for_each_access(&self, mut visit: impl FnMut(Access)) {
        match self {
            Self::Step(step) => step.for_each_access(visit),
            Self::Timed {
                launch: Launch { arguments, .. },
                ..
            }
            | Self::Raw {
                buffers: arguments, ..
            } => {
                arguments.accesses().for_each(visit);
            }
            Self::Upload { to, .. }
            | Self::UploadFile { to, .. }
            | Self::StorePointers { to, .. } => {
                visit(Access {
                    span: *to,
                    mode: Mode::Overwrite,
                });
            }
            Self::Prefetch(span) | Self::Advise(span, _) => visit(Access {
                span: *span,
                mode: Mode::Read,
            }),
            Self::Mark | Self::Await { .. } | Self::ClearError | Self::Replay(_) => {}
        }
    }
}

impl Command<'_> {
    /// What a report says about this command.
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        match self {
            Self::Work(work) => work.activity(),
            Self::Destroy(_) => Activity::of(Operation::Destroy),
            Self::ClearPoison(_) => Activity::of(Operation::Allocate),
        }
    }
}

impl Work<'_> {
    /// What a report says about this work.
    #[inline(always)]
    pub(crate) fn activity(&self) -> Activity {
        let (operation, subject, bytes) = match &self.op {
            Op::Step(Step::Launch(launch)) | Op::Timed { launch, .. } => {
                return Activity::launch(self.at, launch.kernel);
            }
            Op::Step(Step::Copy { to, .. } | Step::CopyRegion { to, .. }) => {
                (Operation::Copy, None, to.len)
            }
            Op::Step(Step::Fill { to, .. }) => (Operation::Fill, None, to.len),
            Op::Upload { to, .. } | Op::UploadFile { to, .. } | Op::StorePointers { to, .. } => {
                (Operation::Upload, None, to.len)
            }
            Op::Prefetch(span) | Op::Advise(span, _) => (Operation::Hint, None, span.len),
            Op::Step(Step::Barrier) | Op::Mark | Op::Await { .. } | Op::ClearError => {
                (Operation::Order, None, 0)
            }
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
