//! An event that the host signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::driver::Event;
use crate::Result;

/// Holds work back until the host opens it. It never closes again.
pub(super) struct Gate {
    pub(super) event: Arc<Event>,
    open: AtomicBool,
}

impl Gate {
    pub(super) fn new(event: Arc<Event>) -> Self {
        let open = AtomicBool::new(false);
        Self { event, open }
    }

    pub(super) fn is_closed(&self) -> bool {
        !self.open.load(Ordering::Acquire)
    }

    pub(super) fn open(&self) -> Result<()> {
        if self.is_closed() {
            self.event.signal()?;
            self.open.store(true, Ordering::Release);
        }
        Ok(())
    }
}
