//! What a profile has recorded: the text of its trace, and the time of each kernel.
//!
//! The backend times work on the device (`backend/context/profile.rs`), and the core collects those
//! times and adds the host's (`core/profiler.rs`). Both use [`host_time`].

mod log;
mod table;
mod trace;

use std::time::Duration;

pub(crate) use log::Log;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
pub(crate) use table::Summary;

use super::Operation;
use crate::types::{DeviceId, Id};

/// Nanoseconds on `CLOCK_MONOTONIC_RAW`, which is the same in the application and in a worker, and
/// is the clock that Intel's driver compares with the device's.
pub(crate) fn host_time() -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::MonotonicRaw));
    now.map_or(0, |it| it.as_nanos() as u64)
}

/// The part of a stream's or queue's label that a profile uses. Every span has a copy of it.
pub(crate) fn short_label(label: &str) -> &str {
    const MAX_LEN: usize = 200;
    &label[..label.floor_char_boundary(MAX_LEN)]
}

/// One piece of work that a device has run, or one step of a replay. The times are on the clock of
/// [`host_time`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceSpan {
    pub(crate) operation: Operation,
    /// For a launch, the kernel's name.
    pub(crate) kernel: Option<String>,
    /// For a launch whose size the host knows, its work items.
    pub(crate) global_size: Option<[u64; 3]>,
    pub(crate) bytes: u64,
    pub(crate) device: DeviceId,
    pub(crate) timeline: Id,
    pub(crate) is_on_queue: bool,
    pub(crate) label: Option<String>,
    /// When the work was passed to the driver.
    pub(crate) submitted: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl DeviceSpan {
    fn name(&self) -> &str {
        self.kernel.as_deref().unwrap_or(match self.operation {
            Operation::Replay => "replay",
            operation => operation.text(),
        })
    }

    /// A launch that has taken `nanos` nanoseconds.
    #[cfg(test)]
    pub(crate) fn of_kernel(name: &str, nanos: u64) -> Self {
        Self {
            operation: Operation::Launch,
            kernel: Some(name.into()),
            global_size: None,
            bytes: 0,
            device: DeviceId(0),
            timeline: Id(1),
            is_on_queue: false,
            label: None,
            submitted: 0,
            start: 0,
            end: nanos,
        }
    }

    /// The bytes of memory that this takes.
    pub(crate) fn size(&self) -> usize {
        let texts = self.kernel.iter().chain(&self.label);
        size_of::<Self>() + texts.map(String::len).sum::<usize>()
    }
}

/// What a backend has timed since it was last asked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceTimes {
    /// The finished work. That of each timeline is in order, and a replay comes before its steps.
    pub(crate) spans: Vec<DeviceSpan>,
    /// How many pieces of work have run, or will run, without being timed.
    pub(crate) untimed: u64,
    /// How many are being timed, but have not finished.
    pub(crate) unfinished: u64,
}

/// Something that the application has waited for.
#[derive(Debug)]
pub(crate) struct HostSpan {
    pub(crate) name: &'static str,
    pub(crate) detail: String,
    /// The thread that blocked, or `None` for a future, which may overlap others on its thread.
    pub(crate) thread: Option<(u32, String)>,
    pub(crate) start: u64,
    pub(crate) end: u64,
}
