//! Requests: the messages that get a reply.
//!
//! The `requests!` table below is the only place that states each request's reply type. The types
//! that callers get, the variants that a backend has to return, and the check of a worker's replies
//! are all generated from it.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Access, Descriptor, Inventory, Step};
use crate::report::profile::DeviceTimes;
use crate::report::{Activity, Operation};
use crate::types::info::{KernelProperties, Telemetry};
use crate::types::{DeviceId, Engine, Id, Point, Span};

/// Links a request's struct to the type of its reply.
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
            #[allow(missing_docs, reason = "the request's documentation covers its fields")]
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

        /// A message that gets a reply. If a request fails to create an object, its id stays
        /// unused.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(bound(deserialize = "'de: 'a"))]
        #[allow(missing_docs, reason = "each variant's struct has the documentation")]
        pub enum Request<'a> {
            $($name($name $(<$life>)?),)*
            Download(Download),
        }

        /// The reply to the [`Request`] of the same name.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "each request's struct has the documentation")]
        pub enum Reply<'a> {
            $($name($output),)*
            /// The reply to a download, which is borrowed so that it need not be copied.
            Bytes(#[serde(with = "serde_bytes")] &'a [u8]),
        }

        /// Which [`Reply`] a request has to get.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each request's struct has the documentation")]
        pub enum ReplyKind {
            $($name,)*
            /// The bytes of a download, with their length if that is known.
            Bytes(Option<u64>),
        }

        impl Request<'_> {
            /// The kind of reply that this request has to get.
            #[inline]
            pub fn reply_kind(&self) -> ReplyKind {
                match self {
                    $(Self::$name(_) => ReplyKind::$name,)*
                    Self::Download(download) => ReplyKind::Bytes(Some(download.reply_len())),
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
    /// Creates a stream or a queue. Every sequence number used so far counts as reached on it.
    CreateTimeline { id: Id, context: Id, device: DeviceId, engine: Engine, kind: TimelineKind } -> ();
    /// Allocates `len` bytes, aligned to 4096, without clearing them. Before the backend replies
    /// with `OutOfMemory`, it frees the destroyed objects that no work needs any more. If it has
    /// placed host memory in the [`SharedFile`](super::SharedFile), it replies with the offset, and
    /// the memory is all zeros.
    Allocate { id: Id, context: Id, device: DeviceId, memory: Memory, len: u64 } -> Option<u64>;
    /// Reserves addresses for device memory that can grow to `capacity` bytes. It then has the effect
    /// of a [`MapMemory`] and a [`SetLength`](super::Command::SetLength) with `len`.
    Reserve { id: Id, context: Id, device: DeviceId, capacity: u64, len: u64 } -> ();
    /// Maps or unmaps memory in a reservation, so that it has just enough for `len` bytes. New memory
    /// is not cleared. `len` must be at least the allocation's length, and no unfinished work may use
    /// the bytes beyond it.
    MapMemory { allocation: Id, len: u64 } -> ();
    /// Allocates `len` bytes of device memory that have never been exported, and replies with their
    /// dma-buf.
    AllocateExportable { id: Id, context: Id, device: DeviceId, len: u64 } -> Descriptor;
    /// Makes an allocation of the first `len` bytes of a dma-buf, which must have that many.
    Import { id: Id, context: Id, device: DeviceId, len: u64, file: Descriptor } -> ();
    /// Makes a span resident on a device, or evicts it.
    SetResidency { span: Span, device: DeviceId, resident: bool } -> ();
    /// Builds a native binary from one module, or links several. `flags` contains no NUL byte.
    Compile<'a> { device: DeviceId, #[serde(borrow)] sources: Vec<Source<'a>>, flags: &'a str } -> BuildOutput;
    /// Loads a native binary, and replies with the names of its kernels. `prints` says whether any
    /// of them may call `printf`.
    LoadModule<'a> {
        id: Id, context: Id, device: DeviceId, prints: bool,
        #[serde(with = "serde_bytes")] binary: &'a [u8]
    } -> Vec<String>;
    /// Creates a kernel. The module must contain one with this name.
    CreateKernel<'a> { id: Id, module: Id, name: &'a str } -> KernelProperties;
    /// Asks which group size suits a global size.
    SuggestGroupSize { kernel: Id, global: [u32; 3] } -> [u32; 3];
    /// Records a command list whose steps run in order. For failures and poisoning, a replay counts
    /// as one piece of work that makes `accesses`. Unless `record_now` is set, the driver is given the
    /// steps only when they are first replayed.
    CreateList<'a> {
        id: Id, context: Id, device: DeviceId, engine: Engine, record_now: bool,
        #[serde(borrow)] steps: Cow<'a, [Step<'a>]>, accesses: Cow<'a, [Access]>
    } -> ();
    /// Creates `count` driver events in advance, so that markers need not create any.
    ReserveEvents { context: Id, count: u32 } -> ();
    /// Replies once the point is reached, and the destroyed objects that were waiting only for that
    /// work have been freed. With `fails_if_timeline_failed`, it fails if the timeline had failed at that
    /// point.
    Wait { point: Point, fails_if_timeline_failed: bool } -> ();
    /// Replies once the device has run the work up to the point, whose writes may still be in its
    /// caches. This is cheaper than a `Wait`, but doesn't let anything use or free the work's memory.
    WaitForProgress { point: Point } -> ();
    /// Replies at once whether a point is reached. It fails if the timeline had failed at that
    /// point.
    Poll { point: Point } -> bool;
    /// Reads how long a timed launch took, once it has finished.
    ReadTimer { timer: Id } -> Duration;
    /// Takes the bytes that a raw function has returned.
    TakeRawOutput { output: Id } -> ByteBuf;
    /// Replies once every destroyed context has finished its work and has been freed.
    AwaitClosedContexts {} -> ();
    /// Fails if any part of a span is poisoned, with the error that poisoned it.
    CheckPoison { span: Span } -> ();
    /// Fails unless the work of some device can be timed.
    CheckProfiling {} -> ();
    /// Starts or stops timing all later work, in every context.
    SetProfiling { is_on: bool } -> ();
    /// Sets the label that comes with the times of a timeline's later work.
    LabelTimeline<'a> { id: Id, label: &'a str } -> ();
    /// Replies at once with the times of the work that has finished since the last such request. A
    /// backend in this process does so even after it has failed. With `skips_busy_contexts`, it
    /// doesn't wait for a context that another thread has locked, and leaves its times for later.
    CollectTimes { skips_busy_contexts: bool } -> Box<DeviceTimes>;
}

/// Work on a stream that copies a span to the host, and replies with its bytes. It fails for the
/// same reasons as other work, but its error is only returned in the reply: it neither fails the
/// stream nor poisons memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The stream, and the work's sequence number.
    pub at: Point,
    /// Whether this is internal work, which runs even on a stream that has failed.
    pub internal: bool,
    /// The bytes to copy.
    pub from: Span,
    /// Host memory of the same length to leave the bytes in. The reply then carries none.
    pub to: Option<Span>,
}

impl Download {
    /// The number of bytes in the reply.
    pub(crate) fn reply_len(&self) -> u64 {
        if self.to.is_some() { 0 } else { self.from.len }
    }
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
    /// On the host or the device, migrating to where it is used.
    Shared,
}

/// The Level Zero object that implements a timeline.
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
    /// Creates a [`Wait`] request.
    pub(crate) fn wait(point: Point, fails_if_timeline_failed: bool) -> Self {
        Self::Wait(Wait {
            point,
            fails_if_timeline_failed,
        })
    }

    /// The description of this request for crash reports.
    #[inline]
    pub fn activity(&self) -> Activity {
        let (operation, timeline, bytes) = match self {
            Self::ListDevices(_)
            | Self::ReadTelemetry(_)
            | Self::SuggestGroupSize(_)
            | Self::CheckPoison(_)
            | Self::TakeRawOutput(_)
            | Self::CheckProfiling(_)
            | Self::SetProfiling(_)
            | Self::LabelTimeline(_)
            | Self::CollectTimes(_)
            | Self::ReadTimer(_) => (Operation::Query, None, 0),
            Self::AwaitClosedContexts(_) => (Operation::Stop, None, 0),
            Self::CreateContext(_) => (Operation::CreateContext, None, 0),
            Self::CreateTimeline(_) => (Operation::CreateTimeline, None, 0),
            Self::Allocate(it) => (Operation::Allocate, None, it.len),
            Self::AllocateExportable(AllocateExportable { len, .. })
            | Self::Import(Import { len, .. })
            | Self::Reserve(Reserve { len, .. })
            | Self::MapMemory(MapMemory { len, .. }) => (Operation::Allocate, None, *len),
            Self::SetResidency(it) => (Operation::Hint, None, it.span.len),
            Self::Compile(_) => (Operation::Build, None, 0),
            Self::LoadModule(_) => (Operation::Load, None, 0),
            Self::CreateKernel(_) => (Operation::CreateKernel, None, 0),
            Self::CreateList(_) => (Operation::Record, None, 0),
            Self::ReserveEvents(_) => (Operation::CreateEvent, None, 0),
            Self::Wait(Wait { point, .. })
            | Self::WaitForProgress(WaitForProgress { point })
            | Self::Poll(Poll { point }) => {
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
                features: Default::default(),
                time_limit: None,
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
