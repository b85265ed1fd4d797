//! What a capture holds.
//!
//! **These types are the stored format.** Any change to their fields, or to the order of their
//! variants, needs a new version in `file.rs`. That is why they use none of the protocol's types.

#![allow(
    missing_docs,
    reason = "each type's documentation covers its plain fields"
)]

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Failure;
use crate::report::diagnosis::Machine;
use crate::types::info::{DeviceProperties, DriverProperties};

/// Names a module, kernel, buffer, table or list within one capture.
pub type Key = u64;

/// A failure, and the work that led to it. To repeat that work is to build the modules, create the
/// kernels, allocate the buffers as zeros, and run `setup` and then `commands` in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    pub platform: Platform,
    pub failure: Failure,
    /// A sentence for each way in which this differs from what the program did.
    pub omissions: Vec<String>,
    pub modules: BTreeMap<Key, Module>,
    pub kernels: BTreeMap<Key, Kernel>,
    pub buffers: BTreeMap<Key, Buffer>,
    /// Pointer tables. `None` is an entry for an empty buffer.
    pub tables: BTreeMap<Key, Vec<Option<Span>>>,
    /// The steps of recorded lists.
    pub lists: BTreeMap<Key, Vec<Action>>,
    /// Writes and fills that give the buffers what is known of their contents before `commands`.
    pub setup: Vec<Action>,
    /// The recent commands, in the order in which they were sent to the driver.
    pub commands: Vec<Command>,
    /// The bytes of modules and of writes, which refer to them by range.
    #[serde(skip)]
    pub data: Vec<u8>,
}

/// The device and the driver on which the work failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub device: String,
    /// The PCI vendor id and device id.
    pub vendor_id: u32,
    pub device_id: u32,
    /// The driver's release, such as `1.3.36015`.
    pub driver: String,
    /// The release of Linux, if it is known.
    pub linux: Option<String>,
    /// The environment variables that affect the driver. A replay shows them, but never sets them.
    pub variables: Vec<(String, String)>,
}

/// The inputs of one build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// The main module, then those to link with it, each as a range of [`Capture::data`].
    pub sources: Vec<Source<Range<usize>>>,
    pub flags: String,
}

/// Like a [`Module`], before its bytes are part of a capture.
#[derive(Clone, Debug, Default)]
pub struct Build {
    pub sources: Vec<Source<Vec<u8>>>,
    pub flags: String,
}

/// One SPIR-V module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source<B> {
    pub spirv: B,
    /// The ids of the specialisation constants that are set, and their values, zero-extended.
    pub constants: Vec<(u32, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub module: Key,
    pub name: String,
}

/// One allocation of the driver, which may be larger than the buffer that the program asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub memory: Memory,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Memory {
    Device,
    Host,
    Shared,
}

/// A range of bytes in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub buffer: Key,
    pub offset: u64,
    pub len: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub on_copy_engine: bool,
    pub action: Action,
}

/// What a command, or a step of a list, does. A list has no `Read`, no `Replay`, and no `Write`
/// whose bytes are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Launch(Box<Launch>),
    Copy {
        from: Span,
        to: Span,
    },
    /// Copies a box of `extent` (bytes, rows, slices).
    CopyRegion {
        from: Box<Region>,
        to: Box<Region>,
        extent: [u32; 3],
    },
    /// Unless the pattern's bytes are all equal, `to` is aligned for it. If it is missing from the
    /// capture, zeros take its place.
    Fill {
        to: Span,
        pattern: Option<[u8; 4]>,
    },
    /// Copies a range of [`Capture::data`] from the host. If that is missing, zeros take its place.
    Write {
        to: Span,
        data: Option<Range<usize>>,
    },
    /// Copies a span to the host.
    Read(Span),
    /// Runs a recorded list.
    Replay(Key),
}

/// The bytes from the first of a box to its last, and the distances between its rows and slices.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub span: Span,
    pub row_pitch: u32,
    pub slice_pitch: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: Key,
    pub grid: Grid,
    /// The global id of the first work item.
    pub offset: [u32; 3],
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grid {
    /// This many work items, in groups of the size that the driver suggests.
    Global([u32; 3]),
    Groups {
        count: [u32; 3],
        size: [u32; 3],
    },
    /// The device reads the numbers of groups from `counts`.
    Indirect {
        counts: Span,
        size: [u32; 3],
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Buffer(Span, Usage),
    Table(Key),
    Null,
    /// This many bytes of local memory.
    Local(u32),
    /// A scalar, vector or struct.
    Value(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// How work uses a span.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Usage {
    Read,
    /// It may read, and may write any part.
    Update,
    /// It writes every byte, and doesn't depend on the old contents.
    Overwrite,
}

impl Capture {
    /// A capture with no work.
    pub fn new(platform: Platform, failure: Failure) -> Self {
        Self {
            platform,
            failure,
            omissions: Vec::new(),
            modules: BTreeMap::new(),
            kernels: BTreeMap::new(),
            buffers: BTreeMap::new(),
            tables: BTreeMap::new(),
            lists: BTreeMap::new(),
            setup: Vec::new(),
            commands: Vec::new(),
            data: Vec::new(),
        }
    }

    /// The capture of a failed build.
    pub fn of_build(build: &Build, platform: Platform, failure: Failure) -> Self {
        let mut capture = Self::new(platform, failure);
        capture.add_module(0, build);
        capture
    }

    pub(crate) fn add_module(&mut self, key: Key, build: &Build) {
        let sources = build.sources.iter().map(|source| Source {
            spirv: self.add_data(&source.spirv),
            constants: source.constants.clone(),
        });
        let (sources, flags) = (sources.collect(), build.flags.clone());
        self.modules.insert(key, Module { sources, flags });
    }

    /// Appends to `data`, and returns where the bytes are.
    pub(crate) fn add_data<'a>(&mut self, bytes: impl IntoIterator<Item = &'a u8>) -> Range<usize> {
        let start = self.data.len();
        self.data.extend(bytes);
        start..self.data.len()
    }
}

impl Platform {
    /// `machine` must have the environment of the process that ran the driver.
    pub fn new(driver: &DriverProperties, device: &DeviceProperties, machine: &Machine) -> Self {
        Self {
            device: device.name.clone(),
            vendor_id: device.vendor_id,
            device_id: device.device_id,
            driver: driver.release(),
            ..Self::of(machine)
        }
    }

    /// A platform whose device and driver are not filled in.
    pub fn of(machine: &Machine) -> Self {
        let variables = machine.shareable_variables();
        Self {
            linux: machine.kernel_release(),
            variables: variables.map(|it| (it.0.into(), it.1.into())).collect(),
            ..Self::default()
        }
    }
}

impl Span {
    /// The span's bytes, as offsets into its buffer.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.len
    }

    /// The part of the span that starts at `offset` in it, and has at most `len` bytes.
    pub fn part(self, offset: u64, len: u64) -> Self {
        Self {
            offset: self.offset + offset,
            len: len.min(self.len - offset),
            ..self
        }
    }
}

impl Action {
    /// The spans that the action names itself, which excludes those of its tables or its list. Those
    /// that it overwrites come last.
    pub(crate) fn spans(&self) -> Vec<(Span, Usage)> {
        let mut spans = match self {
            Self::Launch(launch) => {
                let buffers = launch.arguments.iter().filter_map(|it| match *it {
                    Argument::Buffer(span, usage) => Some((span, usage)),
                    _ => None,
                });
                let counts = match launch.grid {
                    Grid::Indirect { counts, .. } => Some((counts, Usage::Read)),
                    _ => None,
                };
                buffers.chain(counts).collect()
            }
            &Self::Copy { from, to } => vec![(from, Usage::Read), (to, Usage::Overwrite)],
            Self::CopyRegion { from, to, .. } => {
                vec![(from.span, Usage::Read), (to.span, Usage::Update)]
            }
            &Self::Fill { to, .. } | &Self::Write { to, .. } => vec![(to, Usage::Overwrite)],
            &Self::Read(span) => vec![(span, Usage::Read)],
            Self::Replay(_) => Vec::new(),
        };
        spans.sort_by_key(|it| it.1 == Usage::Overwrite);
        spans
    }

    /// The pointer tables that the action is given.
    pub fn tables(&self) -> impl Iterator<Item = Key> {
        let arguments = match self {
            Self::Launch(launch) => launch.arguments.as_slice(),
            _ => &[],
        };
        arguments.iter().filter_map(|it| match it {
            Argument::Table(key) => Some(*key),
            _ => None,
        })
    }
}
