//! What goes through the rings. The encoding is derived.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use ze_safe::seam::{Activity, Command, Pace, Point, Reply, Request, make};
use ze_safe::{DriverChoice, Error};

use super::{Corrupt, FlatLaunch};

/// Stands in an `Op::Raw` for a function that the worker doesn't have, so that the work fails in
/// stream order. No function lies at distance 0 from the anchor, which is data.
pub const REFUSED_FUNCTION: i64 = 0;

/// From the application. Each `tag` comes back with the answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum HostMessage<'r, 'a> {
    Launch(#[serde(borrow)] FlatLaunch<'a>),
    Command(#[serde(borrow = "'a")] Cow<'r, Command<'a>>),
    Request {
        tag: u64,
        /// Whether a thread waits for the answer, as with [`Pace::Blocking`].
        blocking: bool,
        #[serde(borrow = "'a")]
        request: Cow<'r, Request<'a>>,
    },
    /// Polls a point briefly, and says in [`PollResults`](super::PollResults) whether a wait for it has
    /// succeeded. For anything else, a failure included, the application asks again with a request.
    PollWait {
        tag: u64,
        point: Point,
        inherit: bool,
    },
    /// The first order, with the driver to load if there is one.
    Start {
        tag: u64,
        driver: Option<DriverChoice>,
    },
    /// Runs a function of the user's. The answer is its encoded result.
    Call {
        tag: u64,
        #[serde(borrow)]
        invocation: Invocation<'a>,
    },
    Stop,
}

impl<'r, 'a> HostMessage<'r, 'a> {
    #[inline]
    pub fn request(tag: u64, request: &'r Request<'a>, pace: Pace) -> Self {
        Self::Request {
            tag,
            blocking: pace != Pace::Async,
            request: Cow::Borrowed(request),
        }
    }
}

/// From the application, through the socket, since the reader of the ring may be stuck.
#[derive(Debug, Serialize, Deserialize)]
pub enum ControlMessage {
    /// Has a thread write down where it is, and end the worker.
    CaptureBacktrace { thread: u32 },
}

/// A function and its encoded argument. Functions are offsets into the executable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation<'a> {
    pub trampoline: usize,
    pub function: usize,
    #[serde(with = "serde_bytes")]
    pub argument: &'a [u8],
}

/// From the worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerMessage<'a> {
    Reply {
        tag: u64,
        #[serde(borrow)]
        result: Result<Reply<'a>, EncodedError>,
    },
    /// The worker's backend has failed for good.
    Failed {
        error: EncodedError,
        during: Activity,
    },
}

/// An encoded [`Error`].
///
/// An error can hold another, so garbage could nest deeply enough to overflow the stack of the
/// thread that decodes it. A worker has no reason to send that variant, and it is refused unread.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncodedError(#[serde(with = "serde_bytes")] Vec<u8>);

impl EncodedError {
    pub fn new(error: &Error) -> Self {
        Self(encode(error))
    }

    pub fn decode(&self) -> Result<Error, Corrupt> {
        let variant = |bytes| postcard::from_bytes::<u32>(bytes);
        let nesting = encode(&make::restart_limit(0, make::worker("", "")));
        if variant(&self.0) == variant(&nesting) {
            return Err(Corrupt("it sent an error that no worker has"));
        }
        decode(&self.0)
    }
}

/// Encodes one of the types here, or a part of one.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("messages hold nothing that postcard refuses")
}

#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Corrupt> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(Corrupt("it sent a message that can't be decoded")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endlessly_nested_error_is_refused_unread() {
        let variant = encode(&make::restart_limit(0, make::worker("", "")))[0];
        assert!(EncodedError(vec![variant; 1 << 20]).decode().is_err());
    }
}
