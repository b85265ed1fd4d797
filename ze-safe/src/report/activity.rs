//! A compact summary of a command or request, for use in failure reports.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::types::{Id, Point};

macro_rules! operations {
    ($($operation:ident $text:literal,)*) => {
        /// The kind of an [`Activity`].
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Operation {
            /// No command or request is being processed.
            #[default]
            Idle,
            $(#[doc = $text] $operation,)*
        }

        impl Operation {
            const ALL: &[Self] = &[Self::Idle, $(Self::$operation),*];

            pub(super) fn text(self) -> &'static str {
                match self {
                    Self::Idle => "no operation",
                    $(Self::$operation => $text,)*
                }
            }
        }
    };
}

operations! {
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
    Batch "batch of commands",
}

/// What the driver was asked to do. It fits in three 64-bit words, so a worker can cheaply write it
/// to shared memory before each command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// The kind of operation.
    pub operation: Operation,
    /// The stream or queue.
    pub timeline: Option<Id>,
    /// The kernel that is launched or created, or the command list that is replayed.
    pub subject: Option<Id>,
    /// The bytes involved, or zero.
    pub bytes: u64,
}

impl Activity {
    /// An activity of which only the kind is known.
    #[inline]
    pub fn of(operation: Operation) -> Self {
        Self {
            operation,
            ..Self::default()
        }
    }

    /// The activity for a launch of `kernel`.
    #[inline(always)]
    pub fn launch(at: Point, kernel: Id) -> Self {
        Self {
            operation: Operation::Launch,
            timeline: Some(at.timeline),
            subject: Some(kernel),
            bytes: 0,
        }
    }

    /// The activity for a replay of `list`.
    #[inline(always)]
    pub fn replay(at: Point, list: Id) -> Self {
        Self {
            operation: Operation::Replay,
            ..Self::launch(at, list)
        }
    }

    /// The activity for a wait for `point`.
    #[inline(always)]
    pub fn wait(point: Point) -> Self {
        Self {
            timeline: Some(point.timeline),
            ..Self::of(Operation::Wait)
        }
    }

    /// Whether this is *long work*, which a worker allows to run for a whole wait time-out
    /// (`ze_isolate::Builder::wait_timeout`): a kernel, a raw call, or a command on more than 256
    /// KiB.
    #[inline]
    pub(crate) fn may_take_long(&self) -> bool {
        matches!(self.operation, Operation::Launch | Operation::Raw) || self.bytes > 256 << 10
    }

    /// Writes the activity where another thread or process can see it.
    #[inline]
    pub fn store(self, [operation, ids, bytes]: &[AtomicU64; 3]) {
        let pack = |id: Option<Id>| u64::from(id.map_or(0, |id| id.0.wrapping_add(1)));
        operation.store(self.operation as u64, Relaxed);
        ids.store(pack(self.timeline) << 32 | pack(self.subject), Relaxed);
        bytes.store(self.bytes, Relaxed);
    }

    /// Reads what [`store`](Self::store) wrote. It accepts any bit pattern, because a crashed
    /// worker may have corrupted the words.
    pub fn load(words: &[AtomicU64; 3]) -> Self {
        let [operation, ids, bytes] = words.each_ref().map(|it| it.load(Relaxed));
        let unpack = |word: u64| (word as u32).checked_sub(1).map(Id);
        Self {
            operation: Operation::ALL
                .get(operation as usize)
                .copied()
                .unwrap_or_default(),
            timeline: unpack(ids >> 32),
            subject: unpack(ids),
            bytes,
        }
    }

    /// Describes the activity, for example as "upload of 8 bytes", or as "launch of `saxpy`" if
    /// `kernel` is given.
    pub fn describe(&self, kernel: Option<&str>) -> String {
        match (self.operation.text(), kernel, self.bytes) {
            (_, Some(kernel), _) if self.operation == Operation::CreateKernel => {
                format!("creation of kernel `{kernel}`")
            }
            (_, Some(kernel), _) if self.operation == Operation::Batch => {
                format!("batched launch of `{kernel}`")
            }
            (operation, Some(kernel), _) => format!("{operation} of `{kernel}`"),
            (operation, None, 0) => operation.to_owned(),
            (operation, None, 1) => format!("{operation} of 1 byte"),
            (operation, None, bytes) => format!("{operation} of {bytes} bytes"),
        }
    }
}
