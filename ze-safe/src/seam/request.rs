//! What gets a reply.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Access, DeviceId, Id, Inventory, Point, Span, Step};
use crate::Engine;
use crate::info::{KernelProperties, Telemetry};

/// A question, or an order whose outcome the caller needs. The reply is [`Reply::Done`] unless the
/// variant says otherwise. A request that fails to create an object leaves its id free.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Request<'a> {
    /// Lists the drivers and devices: [`Reply::Inventory`].
    Inventory,
    /// Reads a device's sensors: [`Reply::Telemetry`].
    Telemetry(DeviceId),
    /// Creates a context for all the devices of `device`'s driver.
    CreateContext { id: Id, device: DeviceId },
    /// Creates a stream or a queue, which has reached every point so far.
    CreateTimeline {
        id: Id,
        context: Id,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
    },
    /// Allocates `len` bytes, aligned to 4096. The contents are whatever was there. Before it
    /// answers `OutOfMemory`, the backend frees what it has deferred and no longer needs.
    Allocate {
        id: Id,
        context: Id,
        device: DeviceId,
        memory: Memory,
        len: u64,
    },
    /// Makes a span resident on a device, or evicts it.
    Residency {
        span: Span,
        device: DeviceId,
        resident: bool,
    },
    /// Builds a native binary, and keeps nothing: [`Reply::Binary`].
    Compile(#[serde(borrow)] Compile<'a>),
    /// Loads a native binary: [`Reply::KernelNames`].
    LoadModule {
        id: Id,
        context: Id,
        device: DeviceId,
        #[serde(with = "serde_bytes")]
        binary: &'a [u8],
    },
    /// Creates a kernel that its module has: [`Reply::Kernel`].
    CreateKernel { id: Id, module: Id, name: &'a str },
    /// Asks which group size suits a global size: [`Reply::GroupSize`].
    SuggestGroupSize { kernel: Id, global: [u32; 3] },
    /// Records a list whose steps run in order. For the rules on failure, a replay is one piece of
    /// work that makes `accesses`.
    CreateList {
        id: Id,
        context: Id,
        device: DeviceId,
        engine: Engine,
        #[serde(borrow)]
        steps: Cow<'a, [Step<'a>]>,
        accesses: Cow<'a, [Access]>,
    },
    /// Has `count` driver events ready in a context, so that marks need not create any.
    ReserveEvents { context: Id, count: u32 },
    /// Replies once the point is reached, and what only that work kept alive has been destroyed.
    /// With `inherit`, the reply is the timeline's failure at that point, if it has one.
    Wait { point: Point, inherit: bool },
    /// Tells, without waiting, whether a point is reached: [`Reply::Reached`], or the timeline's
    /// failure there.
    Poll(Point),
    /// Work on a stream that copies a span out, and replies when it has: [`Reply::Bytes`]. It fails
    /// as other work does, but its failure sticks to nothing.
    Download {
        at: Point,
        housekeeping: bool,
        from: Span,
    },
    /// Reads the timer of a launch that has finished: [`Reply::Elapsed`].
    Elapsed(Id),
    /// Replies once every context that was told to go is gone, with its work finished.
    Finish,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each request documents its reply")]
pub enum Reply<'a> {
    Done,
    Inventory(Box<Inventory>),
    Telemetry(Box<Telemetry>),
    Binary {
        #[serde(with = "serde_bytes")]
        binary: &'a [u8],
        log: &'a str,
    },
    KernelNames(Vec<String>),
    Kernel(KernelProperties),
    GroupSize([u32; 3]),
    Reached(bool),
    Bytes(#[serde(with = "serde_bytes")] &'a [u8]),
    Elapsed(Duration),
}

/// What to build, and for which device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compile<'a> {
    /// The target.
    pub device: DeviceId,
    /// One module, or several to link.
    #[serde(borrow)]
    pub sources: Vec<Source<'a>>,
    /// The compiler's flags, with no NUL.
    pub flags: &'a str,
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
