//! A command or request, boiled down to what a report says about it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Command, Id, Launch, Op, Point, Request, Step, Work};

macro_rules! verbs {
    ($($verb:ident $text:literal,)*) => {
        /// The kind of an [`Activity`].
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Verb {
            /// Nothing of ours.
            #[default]
            Idle,
            $(#[doc = $text] $verb,)*
        }

        impl Verb {
            const ALL: &[Self] = &[Self::Idle, $(Self::$verb),*];

            fn text(self) -> &'static str {
                match self {
                    Self::Idle => "no operation",
                    $(Self::$verb => $text,)*
                }
            }
        }
    };
}

verbs! {
    Start "start-up",
    Stop "shutdown",
    Query "query",
    CreateContext "creation of a context",
    CreateTimeline "creation of a stream or queue",
    CreateKernel "creation of a kernel",
    CreateEvent "creation of an event",
    Record "recording of a command list",
    Allocate "allocation",
    Destroy "destruction of an object",
    Build "build",
    Load "loading of a module",
    Launch "launch",
    Copy "copy",
    Fill "fill",
    Upload "upload",
    Download "download",
    Hint "memory hint",
    Order "barrier or event",
    Replay "replay of a command list",
    Raw "raw call",
    Wait "wait",
}

/// What the driver was asked to do. It fits in three words, so a worker can publish it before each
/// command at no cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// The kind of operation.
    pub verb: Verb,
    /// The stream or queue.
    pub timeline: Option<Id>,
    /// The kernel, or the list of a replay.
    pub subject: Option<Id>,
    /// The bytes involved, or zero.
    pub bytes: u64,
}

impl Activity {
    /// An activity of which only the kind is known.
    #[inline]
    pub fn of(verb: Verb) -> Self {
        Self {
            verb,
            ..Self::default()
        }
    }

    /// That of a launch.
    #[inline(always)]
    pub fn launch(at: Point, launch: &Launch<'_>) -> Self {
        Self {
            verb: Verb::Launch,
            timeline: Some(at.timeline),
            subject: Some(launch.kernel),
            bytes: 0,
        }
    }

    /// That of a wait.
    #[inline(always)]
    pub fn wait(point: Point) -> Self {
        Self {
            timeline: Some(point.timeline),
            ..Self::of(Verb::Wait)
        }
    }

    /// Writes the activity where another thread or process can see it.
    #[inline]
    pub fn store(self, [verb, ids, bytes]: &[AtomicU64; 3]) {
        let pack = |id: Option<Id>| u64::from(id.map_or(0, |id| id.0.wrapping_add(1)));
        verb.store(self.verb as u64, Relaxed);
        ids.store(pack(self.timeline) << 32 | pack(self.subject), Relaxed);
        bytes.store(self.bytes, Relaxed);
    }

    /// The reverse of [`store`](Self::store), for any words at all.
    pub fn load(words: &[AtomicU64; 3]) -> Self {
        let [verb, ids, bytes] = words.each_ref().map(|it| it.load(Relaxed));
        let unpack = |word: u64| (word as u32).checked_sub(1).map(Id);
        Self {
            verb: Verb::ALL.get(verb as usize).copied().unwrap_or_default(),
            timeline: unpack(ids >> 32),
            subject: unpack(ids),
            bytes,
        }
    }

    /// Such as "upload of 8 bytes", or "launch of `saxpy`" if `kernel` is given.
    pub fn describe(&self, kernel: Option<&str>) -> String {
        match (self.verb.text(), kernel, self.bytes) {
            (_, Some(kernel), _) if self.verb == Verb::CreateKernel => {
                format!("creation of kernel `{kernel}`")
            }
            (verb, Some(kernel), _) => format!("{verb} of `{kernel}`"),
            (verb, None, 0) => verb.to_owned(),
            (verb, None, 1) => format!("{verb} of 1 byte"),
            (verb, None, bytes) => format!("{verb} of {bytes} bytes"),
        }
    }
}

impl Command<'_> {
    /// What a report says about this command.
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        match self {
            Self::Work(work) => work.activity(),
            Self::Destroy(_) => Activity::of(Verb::Destroy),
            Self::Renew(_) => Activity::of(Verb::Allocate),
        }
    }
}

impl Work<'_> {
    /// What a report says about this work.
    #[inline(always)]
    pub(crate) fn activity(&self) -> Activity {
        let (verb, subject, bytes) = match &self.op {
            Op::Step(Step::Launch(launch)) | Op::Timed { launch, .. } => {
                return Activity::launch(self.at, launch);
            }
            Op::Step(Step::Copy { to, .. } | Step::CopyRegion { to, .. }) => {
                (Verb::Copy, None, to.len)
            }
            Op::Step(Step::Fill { to, .. }) => (Verb::Fill, None, to.len),
            Op::Upload { to, .. } | Op::UploadFile { to, .. } | Op::StorePointers { to, .. } => {
                (Verb::Upload, None, to.len)
            }
            Op::Prefetch(span) | Op::Advise(span, _) => (Verb::Hint, None, span.len),
            Op::Step(Step::Barrier) | Op::Mark | Op::Await { .. } | Op::ClearError => {
                (Verb::Order, None, 0)
            }
            Op::Replay(list) => (Verb::Replay, Some(*list), 0),
            Op::Raw { .. } => (Verb::Raw, None, 0),
        };
        Activity {
            verb,
            timeline: Some(self.at.timeline),
            subject,
            bytes,
        }
    }
}

impl Request<'_> {
    /// What a report says about this request.
    #[inline]
    pub fn activity(&self) -> Activity {
        let (verb, timeline, bytes) = match self {
            Self::Inventory
            | Self::Telemetry(_)
            | Self::SuggestGroupSize { .. }
            | Self::Elapsed(_) => (Verb::Query, None, 0),
            Self::Finish => (Verb::Stop, None, 0),
            Self::CreateContext { .. } => (Verb::CreateContext, None, 0),
            Self::CreateTimeline { .. } => (Verb::CreateTimeline, None, 0),
            Self::Allocate { len, .. } => (Verb::Allocate, None, *len),
            Self::Residency { span, .. } => (Verb::Hint, None, span.len),
            Self::Compile(_) => (Verb::Build, None, 0),
            Self::LoadModule { .. } => (Verb::Load, None, 0),
            Self::CreateKernel { .. } => (Verb::CreateKernel, None, 0),
            Self::CreateList { .. } => (Verb::Record, None, 0),
            Self::ReserveEvents { .. } => (Verb::CreateEvent, None, 0),
            Self::Wait { point, .. } | Self::Poll(point) => return Activity::wait(*point),
            Self::Download { at, from, .. } => (Verb::Download, Some(at.timeline), from.len),
        };
        Activity {
            verb,
            timeline,
            subject: None,
            bytes,
        }
    }
}
