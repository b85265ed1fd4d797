//! Steps: the work that a recorded list or a batch can hold, and the memory that it accesses.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::report::{Activity, Operation};
use crate::types::{Advice, Id, Span};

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
    LaunchWithExtras(#[serde(borrow)] Launch<'a>, Box<LaunchExtras>),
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
    pub(super) fn for_each_access(
        &self,
        extras: Option<&LaunchExtras>,
        mut visit: impl FnMut(Access),
    ) {
        let all = self.arguments.accesses();
        let overwrites = all.clone().filter(|it| it.mode == Mode::Overwrite);
        all.filter(|it| it.mode != Mode::Overwrite)
            .for_each(&mut visit);
        let Some(span) = extras.and_then(|it| it.counts) else {
            return overwrites.for_each(visit);
        };
        let mode = Mode::Read;
        visit(Access { span, mode });
        // One of an indirect launch's group counts may be zero. The kernel then doesn't run, so its
        // `Overwrite` arguments count only as updates.
        let mode = Mode::Update;
        overwrites.for_each(|it| visit(Access { mode, ..it }));
    }

    fn into_owned(self) -> Launch<'static> {
        Launch {
            arguments: self.arguments.into_owned(),
            ..self
        }
    }

    /// Borrows the launch without copying its arguments.
    #[inline]
    pub(super) fn borrowed(&self) -> Launch<'_> {
        Launch {
            arguments: self.arguments.borrowed(),
            ..*self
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
    /// Returns `Step::LaunchWithExtras` if there are `extras`, and otherwise `Step::Launch`.
    pub(crate) fn launch(launch: Launch<'a>, extras: Option<Box<LaunchExtras>>) -> Self {
        match extras {
            None => Self::Launch(launch),
            Some(extras) => Self::LaunchWithExtras(launch, extras),
        }
    }

    /// The launch and its global offset, if this is a launch whose group counts the host knows.
    pub(crate) fn as_direct_launch(&self) -> Option<(&Launch<'a>, [u32; 3])> {
        match self {
            Self::Launch(launch) => Some((launch, [0; 3])),
            Self::LaunchWithExtras(launch, extras) if extras.counts.is_none() => {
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
            Self::LaunchWithExtras(launch, extras) => {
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
            Self::Launch(launch) | Self::LaunchWithExtras(launch, _) => {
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
            Self::LaunchWithExtras(launch, extras) => {
                Step::LaunchWithExtras(launch.into_owned(), extras)
            }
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

impl Step<'_> {
    /// The description of this step, with no timeline.
    #[inline(always)]
    pub(crate) fn activity(&self) -> Activity {
        let (operation, subject, bytes) = match self {
            Self::Launch(launch) | Self::LaunchWithExtras(launch, _) => {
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
