//! The messages that get a reply.
//!
//! The table below is the one place that states each request's reply type. The types that callers
//! get, the variants that a backend has to return, and the check of a worker's replies all follow
//! from it.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Access, Inventory, Step};
use crate::report::{Activity, Operation};
use crate::types::info::{KernelProperties, Telemetry};
use crate::types::{DeviceId, Engine, Id, Point, Span};

/// A request whose reply has a type of its own.
pub trait TypedRequest {
    /// What the reply holds.
    type Output: Send + 'static;

    /// Takes the output from a reply, if it is a reply to this kind of request.
    fn output(reply: Reply<'_>) -> Option<Self::Output>;
}

/// For each request, defines a struct, a variant of [`Request`], of [`Reply`] and of [`ReplyKind`],
/// and an implementation of [`TypedRequest`].
macro_rules! requests {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident $(<$life:lifetime>)? { $($(#[$attribute:meta])* $field:ident: $type:ty),* } -> $output:ty;
    )*) => {
        $(
            $(#[doc = $doc])*
            #[derive(Clone, Debug, Serialize, Deserialize)]
            #[allow(missing_docs, reason = "the request's text covers its fields")]
            pub struct $name $(<$life>)? { $($(#[$attribute])* pub $field: $type),* }

            impl<'a> From<$name $(<$life>)?> for Request<'a> {
                fn from(request: $name $(<$life>)?) -> Self {
                    Self::$name(request)
                }
            }

            impl $(<$life>)? TypedRequest for $name $(<$life>)? {
                type Output = $output;

                fn output(reply: Reply<'_>) -> Option<$output> {
                    let Reply::$name(output) = reply else { return None };
                    Some(output)
                }
            }
        )*

        /// A message that gets a reply. One that fails to create an object leaves its id free.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(bound(deserialize = "'de: 'a"))]
        #[allow(missing_docs, reason = "each variant's struct has the text")]
        pub enum Request<'a> {
            $($name($name $(<$life>)?),)*
            Download(Download),
        }

        /// The reply to the [`Request`] of the same name.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "each request's struct has the text")]
        pub enum Reply<'a> {
            $($name($output),)*
            /// The reply to a download, which is borrowed so that it need not be copied.
            Bytes(#[serde(with = "serde_bytes")] &'a [u8]),
        }

        /// Which [`Reply`] a request has to get.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each request's struct has the text")]
        pub enum ReplyKind {
            $($name,)*
            /// Bytes, and their number if that is known.
            Bytes(Option<u64>),
        }

        impl Request<'_> {
            /// Which reply it has to get.
            #[inline]
            pub fn reply_kind(&self) -> ReplyKind {
                match self {
                    $(Self::$name(_) => ReplyKind::$name,)*
                    Self::Download(download) => ReplyKind::Bytes(Some(download.from.len)),
                }
            }
        }

        impl Reply<'_> {
            fn kind(&self) -> ReplyKind {
                match self {
                    $(Self::$name(_) => ReplyKind::$name,)*
                    Self::Bytes(bytes) => ReplyKind::Bytes(Some(bytes.len() as u64)),
                }
            }
        }
    };
}

requests! {
    /// Lists the drivers and devices.
    ListDevices {} -> Box<Inventory>;
    /// Reads a device's sensors.
    ReadTelemetry { device: DeviceId } -> Box<Telemetry>;
    /// Creates a context for all the devices of `device`'s driver.
    CreateContext { id: Id, device: DeviceId } -> ();
    /// Creates a stream or a queue. It counts as having reached every point so far.
    CreateTimeline { id: Id, context: Id, device: DeviceId, engine: Engine, kind: TimelineKind } -> ();
    /// Allocates `len` bytes, aligned to 4096, without clearing them. Before it answers
    /// `OutOfMemory`, the backend frees the destroyed objects that no work needs any more.
    Allocate { id: Id, context: Id, device: DeviceId, memory: Memory, len: u64 } -> ();
    /// Makes a span resident on a device, or evicts it.
    SetResidency { span: Span, device: DeviceId, resident: bool } -> ();
    /// Builds a native binary from one module, or from several that it links. The flags hold no NUL.
    Compile<'a> { device: DeviceId, #[serde(borrow)] sources: Vec<Source<'a>>, flags: &'a str } -> BuildOutput;
    /// Loads a native binary, and replies with the names of its kernels.
    LoadModule<'a> {
        id: Id, context: Id, device: DeviceId, #[serde(with = "serde_bytes")] binary: &'a [u8]
    } -> Vec<String>;
    /// Creates a kernel that its module has.
    CreateKernel<'a> { id: Id, module: Id, name: &'a str } -> KernelProperties;
    /// Asks which group size suits a global size.
    SuggestGroupSize { kernel: Id, global: [u32; 3] } -> [u32; 3];
    /// Records a list whose steps run in order. For the rules on failure, a replay is one piece of
    /// work that makes `accesses`.
    CreateList<'a> {
        id: Id, context: Id, device: DeviceId, engine: Engine,
        #[serde(borrow)] steps: Cow<'a, [Step<'a>]>, accesses: Cow<'a, [Access]>
    } -> ();
    /// Creates `count` driver events in advance, so that markers need not create any.
    ReserveEvents { context: Id, count: u32 } -> ();
    /// Replies once the point is reached, and the objects that only that work kept alive have been
    /// destroyed. With `inherit_failure`, it fails if the timeline had failed at that point.
    Wait { point: Point, inherit_failure: bool } -> ();
    /// Tells whether a point is reached, without waiting. It fails if the timeline had failed there.
    Poll { point: Point } -> bool;
    /// Reads how long a timed launch took, once it has finished.
    ReadTimer { timer: Id } -> Duration;
    /// Replies once every context that was destroyed is gone, with its work finished.
    Finish {} -> ();
}

/// Work on a stream that copies a span out, and replies with its bytes. It fails as other work does,
/// but its failure sticks to nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The stream, and the work's number on it.
    pub at: Point,
    /// Whether it is the library's own work, which runs even on a stream that has failed.
    pub internal: bool,
    /// The bytes to copy.
    pub from: Span,
}

/// The result of a build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildOutput {
    /// The driver's native binary.
    #[serde(with = "serde_bytes")]
    pub binary: Vec<u8>,
    /// The compiler's log.
    pub log: String,
}

/// One SPIR-V module of a build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source<'a> {
    /// The module, in this machine's byte order.
    #[serde(with = "serde_bytes")]
    pub spirv: &'a [u8],
    /// Ids of its specialisation constants, and their values, zero-extended.
    pub constants: Vec<(u32, u64)>,
}

/// The three kinds of unified shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    /// On the device.
    Device,
    /// On the host, pinned.
    Host,
    /// Wherever it was last used.
    Shared,
}

/// What a timeline is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimelineKind {
    /// An immediate command list.
    Stream,
    /// A command queue, with fences.
    Queue,
}

impl ReplyKind {
    /// Whether a reply is of this kind, and safe to use. A corrupt worker can send anything.
    #[inline]
    pub fn accepts(self, reply: &Reply<'_>) -> bool {
        match reply {
            Reply::ListDevices(inventory) if !inventory.is_consistent() => false,
            Reply::SuggestGroupSize(size) if size.contains(&0) => false,
            Reply::Bytes(_) if self == Self::Bytes(None) => true,
            _ => reply.kind() == self,
        }
    }
}

impl Request<'_> {
    /// What a report says about this request.
    #[inline]
    pub fn activity(&self) -> Activity {
        let (operation, timeline, bytes) = match self {
            Self::ListDevices(_)
            | Self::ReadTelemetry(_)
            | Self::SuggestGroupSize(_)
            | Self::ReadTimer(_) => (Operation::Query, None, 0),
            Self::Finish(_) => (Operation::Stop, None, 0),
            Self::CreateContext(_) => (Operation::CreateContext, None, 0),
            Self::CreateTimeline(_) => (Operation::CreateTimeline, None, 0),
            Self::Allocate(it) => (Operation::Allocate, None, it.len),
            Self::SetResidency(it) => (Operation::Hint, None, it.span.len),
            Self::Compile(_) => (Operation::Build, None, 0),
            Self::LoadModule(_) => (Operation::Load, None, 0),
            Self::CreateKernel(_) => (Operation::CreateKernel, None, 0),
            Self::CreateList(_) => (Operation::Record, None, 0),
            Self::ReserveEvents(_) => (Operation::CreateEvent, None, 0),
            Self::Wait(Wait { point, .. }) | Self::Poll(Poll { point }) => {
                return Activity::wait(*point);
            }
            Self::Download(it) => (Operation::Download, Some(it.at.timeline), it.from.len),
        };
        Activity {
            operation,
            timeline,
            subject: None,
            bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::DeviceEntry;

    fn accepts(change: fn(&mut Vec<DeviceEntry>)) -> bool {
        let mut inventory = Inventory {
            drivers: vec![Default::default()],
            devices: vec![DeviceEntry {
                driver: 0,
                parent: None,
                peers: Vec::new(),
                properties: Default::default(),
                request_timeout: None,
            }],
        };
        change(&mut inventory.devices);
        ReplyKind::ListDevices.accepts(&Reply::ListDevices(inventory.into()))
    }

    #[test]
    fn inventory_must_have_a_device_and_indices_in_range() {
        assert!(accepts(|_| ()));
        assert!(!accepts(Vec::clear));
        assert!(!accepts(|devices| devices[0].driver = 1));
        assert!(!accepts(|devices| devices[0].parent = Some(0)));
        assert!(!accepts(|devices| devices[0].peers.push(1)));
    }

    #[test]
    fn download_must_have_its_length() {
        let expected = ReplyKind::Bytes(Some(2));
        assert!(expected.accepts(&Reply::Bytes(&[1, 2])));
        assert!(!expected.accepts(&Reply::Bytes(&[1])));
        assert!(!expected.accepts(&Reply::Wait(())));
    }
}
