//! One appended command, checked and ready to run any number of times.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ze_sys::ZE_RESULT_ERROR_DEVICE_LOST;

use super::printf::StandardOutput;
use super::{PrintfBuffer, Signal};
use crate::engine::{self, Argument, IndirectAccess, MemoryMap};
use crate::error::{Error, Result};
use crate::lifetime::Lifetime;
use crate::memory::{PitchedLayout, Span};
use crate::{clock, faults};

#[derive(Debug)]
pub(crate) struct Command {
    pub operation: Operation,
    pub waits: Vec<Arc<Signal>>,
    pub signal: Option<Arc<Signal>>,
}

#[derive(Debug)]
pub(crate) enum Operation {
    /// Does no work. The command only waits for its events and signals its own.
    Nothing,
    /// Holds back later commands. With no events to wait for, it waits for all earlier commands.
    Barrier,
    Reset(Arc<Signal>),
    Copy {
        to: Span,
        from: Span,
    },
    CopyRegion {
        to: (Span, PitchedLayout),
        from: (Span, PitchedLayout),
    },
    Fill {
        to: Span,
        pattern: Box<[u8]>,
    },
    WriteTimestamp(Span),
    /// Writes each event's times, as a `ze_kernel_timestamp_result_t`.
    WriteEventTimes(Vec<(Arc<Signal>, Span)>),
    Launch(Launch),
}

/// A kernel, with the state that it had when it was appended.
#[derive(Debug)]
pub(crate) struct Launch {
    pub code: Arc<engine::Kernel>,
    pub arguments: Vec<Argument>,
    pub group_size: [u32; 3],
    pub group_count: [u32; 3],
    /// Where an indirect launch reads its group counts each time it runs, in place of `group_count`.
    pub indirect_counts: Option<Span>,
    pub global_offset: [u32; 3],
    pub indirect_access: IndirectAccess,
    /// Where `printf` writes, if not straight to standard output.
    pub printf_buffer: Option<Arc<PrintfBuffer>>,
    /// The kernel, and the allocations that its arguments point into.
    pub uses: Vec<Arc<Lifetime>>,
}

impl Command {
    pub(super) fn signals(&self) -> impl Iterator<Item = &Arc<Signal>> {
        let queried = self.queries().iter().map(|(signal, _)| signal);
        let signals = self.waits.iter().chain(&self.signal);
        signals.chain(self.resets()).chain(queried)
    }

    fn queries(&self) -> &[(Arc<Signal>, Span)] {
        match &self.operation {
            Operation::WriteEventTimes(queries) => queries,
            _ => &[],
        }
    }

    pub(super) fn resets(&self) -> Option<&Arc<Signal>> {
        match &self.operation {
            Operation::Reset(signal) => Some(signal),
            _ => None,
        }
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = &Span> {
        let spans = match &self.operation {
            Operation::Copy { to, from } => [Some(to), Some(from)],
            Operation::CopyRegion { to, from } => [Some(&to.0), Some(&from.0)],
            Operation::Fill { to, .. } | Operation::WriteTimestamp(to) => [Some(to), None],
            Operation::Launch(launch) => [launch.indirect_counts.as_ref(), None],
            _ => [None, None],
        };
        let results = self.queries().iter().map(|(_, to)| to);
        spans.into_iter().flatten().chain(results)
    }

    /// Everything that must stay alive until the command has run.
    pub fn uses(&self) -> impl Iterator<Item = &Arc<Lifetime>> {
        let launch: &[_] = match &self.operation {
            Operation::Launch(launch) => &launch.uses,
            _ => &[],
        };
        let memory = self.spans().flat_map(Span::lifetimes);
        let signals = self.signals().map(|signal| &signal.lifetime);
        launch.iter().chain(memory).chain(signals)
    }

    /// Runs the command. Returns its start and end times if its event records timestamps, and zeros
    /// otherwise.
    pub(super) fn run(
        &self,
        memory: &MemoryMap,
        cancel: &AtomicBool,
        seed: Option<u64>,
    ) -> Result<[u32; 2]> {
        let is_timed = self.signal.as_ref().is_some_and(|signal| signal.is_timed);
        let now = || if is_timed { clock::kernel_ticks() } else { 0 };
        let start = now();
        match &self.operation {
            Operation::Nothing | Operation::Barrier | Operation::Reset(_) => {}
            Operation::Copy { to, from } => to.copy_from(from),
            Operation::CopyRegion { to, from } => to.0.copy_rows_from(&to.1, &from.0, &from.1),
            Operation::Fill { to, pattern } => to.fill(pattern),
            Operation::WriteTimestamp(to) => to.fill(&clock::ticks().to_ne_bytes()),
            Operation::WriteEventTimes(queries) => {
                for (signal, to) in queries {
                    // The global times and the context's times are the same.
                    let times = signal.times().map(|time| u64::from(time).to_ne_bytes());
                    to.fill(times.as_flattened());
                }
            }
            Operation::Launch(launch) => launch.run(memory, cancel, seed)?,
        }
        Ok([start, now()])
    }
}

impl Launch {
    fn group_count(&self) -> Result<[u32; 3]> {
        let Some(counts) = &self.indirect_counts else {
            return Ok(self.group_count);
        };
        let (counts, size, name) = (counts.read_counts(), self.group_size, self.code.name());
        if (0..3).any(|axis| size[axis].checked_mul(counts[axis]).is_none()) {
            let fault = format!(
                "an indirect launch of `{name}` has {counts:?} groups of {size:?}, \
                 which overflow its 32-bit global size"
            );
            return Err(Error::new(ZE_RESULT_ERROR_DEVICE_LOST, fault));
        }
        Ok(counts)
    }

    fn run(&self, memory: &MemoryMap, cancel: &AtomicBool, seed: Option<u64>) -> Result {
        faults::in_kernel(self.code.name())?;
        let outcome = self.code.run(&engine::Launch {
            arguments: &self.arguments,
            group_size: self.group_size,
            group_count: self.group_count()?,
            global_offset: self.global_offset,
            memory,
            indirect_access: self.indirect_access,
            cancel,
            seed,
            printer: (self.printf_buffer.as_deref()).map_or(&StandardOutput, |buffer| buffer),
        });
        outcome.map_err(|fault| Error::new(ZE_RESULT_ERROR_DEVICE_LOST, fault))
    }
}
