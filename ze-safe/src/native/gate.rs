//! An event that the host signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::driver::Event;
use crate::Result;

/// Holds work back until the host opens it. It never closes again.
pub(super) struct Gate {
    pub(super) event: Arc<Event>,
    /// Whether the driver has refused to open it.
    refused: AtomicBool,
    open: AtomicBool,
}

impl Gate {
    pub(super) fn new(event: Arc<Event>) -> Self {
        Self {
            event,
            refused: AtomicBool::new(false),
            open: AtomicBool::new(false),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        !self.open.load(Ordering::Acquire)
    }

    pub(super) fn open(&self) -> Result<()> {
        if self.is_closed() {
            let signalled = self.event.signal();
            signalled.inspect_err(|_| self.refused.store(true, Ordering::Release))?;
            self.open.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Opens the gate if it should be open already. A wait so gets the refusal, or gets through.
    pub(super) fn retry(&self) -> Result<()> {
        if self.refused.load(Ordering::Acquire) {
            self.open()?;
        }
        Ok(())
    }
}
