//! The messages between the application and a worker. They are encoded with postcard.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ze_safe::__private::{Activity, Command, Id, Point, Reply, Request, WaitMode, make};
use ze_safe::{DriverChoice, Error};

use super::{Corrupt, FlatLaunch};

/// A message from the application to the worker. The `tag` identifies a request, and the worker
/// repeats it in the reply.
#[derive(Debug, Serialize, Deserialize)]
pub enum ApplicationMessage<'r, 'a> {
    /// A kernel launch on the fast path. It has no reply.
    Launch(#[serde(borrow)] FlatLaunch<'a>),
    /// A replay of a recorded list on the fast path. It has no reply.
    Replay(Replay),
    /// Any other command. It has no reply.
    Command(#[serde(borrow = "'a")] Cow<'r, Command<'a>>),
    /// A request for the backend, which has a reply.
    Request {
        tag: u64,
        /// Whether the request was made with `WaitMode::Blocking`, which lets the worker spin
        /// briefly for the result. Blocking callers also send requests with this false, such as a
        /// wait that has already spun, or a chunk of a large download.
        blocking: bool,
        #[serde(borrow = "'a")]
        request: Cow<'r, Request<'a>>,
    },
    /// Polls briefly for a timeline to reach `point`, and stores in
    /// [`SpinWaitResults`](super::SpinWaitResults) whether the wait succeeded. If it timed out or failed,
    /// the application follows up with a `Request::Wait`, whose fields mean the same as these.
    SpinWait(SpinWait),
    /// The first message. It names the driver to load, or none if the worker only runs functions.
    Start {
        tag: u64,
        choice: Option<DriverChoice>,
        wait_timeout: Option<Duration>,
    },
    /// Runs one of the user's functions. The reply is its encoded result.
    Call {
        tag: u64,
        #[serde(borrow)]
        invocation: Invocation<'a>,
    },
    /// Shuts the driver down and exits the worker.
    Stop,
}

impl<'r, 'a> ApplicationMessage<'r, 'a> {
    #[inline]
    pub fn request(tag: u64, request: &'r Request<'a>, wait_mode: WaitMode) -> Self {
        Self::Request {
            tag,
            blocking: wait_mode != WaitMode::Async,
            request: Cow::Borrowed(request),
        }
    }
}

/// The fields of [`ApplicationMessage::Replay`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub at: Point,
    pub list: Id,
}

impl Replay {
    /// The index of `Replay` among the variants of `ApplicationMessage`.
    const VARIANT: u8 = 1;

    /// Like [`SpinWait::decode`], for an [`ApplicationMessage::Replay`].
    #[inline(always)]
    pub fn decode(message: &[u8]) -> Option<Self> {
        decode(message.strip_prefix(&[Self::VARIANT])?).ok()
    }
}

/// The fields of [`ApplicationMessage::SpinWait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpinWait {
    pub tag: u64,
    pub point: Point,
    pub fails_if_timeline_failed: bool,
}

impl SpinWait {
    /// The index of `SpinWait` among the variants of `ApplicationMessage`.
    const VARIANT: u8 = 4;

    /// Decodes a message if it is an [`ApplicationMessage::SpinWait`]. This is quicker than decoding
    /// it as any message, which builds and moves a much larger value.
    #[inline(always)]
    pub fn decode(message: &[u8]) -> Option<Self> {
        decode(message.strip_prefix(&[Self::VARIANT])?).ok()
    }
}

/// A message from the application that goes through the socket, because the thread that reads the
/// ring may be stuck.
#[derive(Debug, Serialize, Deserialize)]
pub enum ControlMessage {
    /// Makes a hung thread record its backtrace and then exit the worker.
    CaptureBacktrace { thread: u32 },
}

/// A call of one of the user's functions. Both functions are given as offsets into the executable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation<'a> {
    /// The function that decodes the argument, calls `function` and encodes its result.
    pub trampoline: usize,
    pub function: usize,
    #[serde(with = "serde_bytes")]
    pub argument: &'a [u8],
}

/// A message from the worker to the application.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerMessage<'a> {
    /// The result of the request that had this tag.
    Reply {
        tag: u64,
        #[serde(borrow)]
        result: Result<Reply<'a>, EncodedError>,
    },
    /// The worker's backend has failed permanently, as when the device is lost.
    Failed {
        error: EncodedError,
        during: Activity,
        /// The timeline that the driver has named as the cause.
        blamed: Option<Id>,
    },
}

/// An encoded [`Error`].
///
/// `Error::RestartLimit` contains another error, so a corrupt message could nest deeply enough to
/// overflow the stack of the thread that decodes it. A healthy worker never sends that variant, so
/// it is rejected before it is decoded.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncodedError(#[serde(with = "serde_bytes")] Vec<u8>);

impl EncodedError {
    pub fn new(error: &Error) -> Self {
        Self(encode(error))
    }

    pub fn decode(&self) -> Result<Error, Corrupt> {
        let variant = |bytes| postcard::from_bytes::<u32>(bytes);
        let nesting = encode(&make::restart_limit(0, make::worker_error("", "")));
        if variant(&self.0) == variant(&nesting) {
            return Err(Corrupt(
                "the worker sent a kind of error that only the application can produce",
            ));
        }
        decode(&self.0)
    }
}

/// Encodes a message, or a part of one.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("postcard can encode every message")
}

/// Decodes a message, which must use up all of `bytes`.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Corrupt> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(Corrupt("the worker sent a message that can't be decoded")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spin_wait_and_a_replay_are_each_decoded_only_as_what_they_are() {
        let (timeline, seq) = (Id(u32::MAX), u64::MAX);
        let wait = SpinWait {
            tag: 1 << 40,
            point: Point { timeline, seq },
            fails_if_timeline_failed: true,
        };
        let replay = Replay {
            at: wait.point,
            list: Id(1),
        };
        let decoded = |message: ApplicationMessage| {
            let bytes = encode(&message);
            (SpinWait::decode(&bytes), Replay::decode(&bytes))
        };
        assert_eq!(
            decoded(ApplicationMessage::SpinWait(wait)),
            (Some(wait), None)
        );
        assert_eq!(
            decoded(ApplicationMessage::Replay(replay)),
            (None, Some(replay))
        );
    }

    #[test]
    fn deeply_nested_error_is_rejected_before_it_is_decoded() {
        let variant = encode(&make::restart_limit(0, make::worker_error("", "")))[0];
        assert!(EncodedError(vec![variant; 1 << 20]).decode().is_err());
    }
}
