//! Tests whether a device still works. A recovery without a worker does this. On a driver that
//! doesn't report GPU resets, it is also done after a submission or a wait fails.

use std::sync::Arc;
use std::time::Duration;

use super::{CommandList, Context, Device, Event, EventKind, EventPool};
use crate::types::{Engine, Error, Result};

/// How long to wait so that Intel's driver checks for a GPU reset. It does so only when a single
/// wait has lasted half a second.
pub(crate) const HANG_CHECK: Duration = Duration::from_millis(550);

/// How long to wait for an engine to run a barrier. The engine may first have to finish work that
/// the failed session has left running.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

impl Context {
    /// Fails if the device has been reset. To make the driver check, this waits for [`HANG_CHECK`]
    /// on an event that nothing signals.
    pub(super) fn check_by_waiting(self: &Arc<Self>) -> Result<()> {
        self.unsignalled_event()?.wait(HANG_CHECK).map(drop)
    }

    fn unsignalled_event(self: &Arc<Self>) -> Result<Event> {
        EventPool::new(self, EventKind::Stream).create()
    }
}

impl Device {
    /// Tests whether each of the device's engines can run a command.
    pub(crate) fn runs_work(self: &Arc<Self>) -> Result<bool> {
        let context = Context::new(self)?;
        let run_on = |engine| {
            context.check_status(self)?;
            // SAFETY: the only command refers to `event`. Both it and the list are leaked below
            // unless the command is seen to finish.
            let mut list = unsafe { CommandList::immediate(&context, self, engine) }?;
            let event = context.unsignalled_event()?;
            let finished = match list.barrier(Some(&event)) {
                Ok(()) => event.wait(PROBE_TIMEOUT),
                // If a reset caused the refusal, report the reset instead.
                Err(error) => context.check_by_waiting().and(Err(error)),
            };
            if !matches!(finished, Ok(true)) {
                // The device may still be using the list and the event, so they are leaked.
                std::mem::forget((list, event));
            }
            finished
        };
        for engine in [Engine::Compute, Engine::Copy] {
            match run_on(engine) {
                // `Unsupported` means that the device has no such engine.
                Ok(true) | Err(Error::Unsupported { .. }) => {}
                other => return other,
            }
        }
        Ok(true)
    }
}
