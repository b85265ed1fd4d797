//! The hardware: queues, and the command streamer that executes their batches.
//!
//! Each queue has a thread, which runs one command at a time and to its end. The layouts of the
//! commands are those in `shared/source/generated` of `intel/compute-runtime`.

mod blit;
mod command;
mod heaps;
mod injected;
mod queue;
mod registers;
mod streamer;
mod walker;

pub use queue::{Batch, EngineClass, Queue, ResetCause};
pub use registers::TIMESTAMP_REGISTER;

use crate::memory::PageFault;

/// Why a batch ended before its last command.
#[derive(Debug)]
enum Abort {
    /// The kernel driver took it off the hardware.
    Cancelled,
    Hang,
    /// A command or a kernel did something illegal, which the text describes.
    Fault(String),
}

impl From<PageFault> for Abort {
    fn from(fault: PageFault) -> Self {
        Self::Fault(fault.to_string())
    }
}

type Result<T = ()> = std::result::Result<T, Abort>;
