//! Makes the first command of a profiled copy, fill or raw call signal a timestamp event.

use std::mem;
use std::sync::Arc;

use ze_sys::ze_event_handle_t;

use super::{CommandList, NO_EVENT};
use crate::backend::ffi::Event;
use crate::types::Result;

/// How far a list has got with the step that is being timed.
#[derive(Default)]
pub(super) enum Timing {
    #[default]
    Off,
    /// The next command signals this event.
    Next(Arc<Event>),
    /// The only command so far has signalled the event.
    OneCommand,
    SeveralCommands,
}

impl CommandList {
    /// Starts timing a step. This has no effect on a launch, which takes its event as an argument.
    /// The caller keeps the event, as for any other command.
    pub(crate) fn time_next_command(&mut self, event: &Arc<Event>) {
        self.timing = Timing::Next(Arc::clone(event));
    }

    /// Stops timing, and returns whether commands have followed the one that signals the event.
    pub(crate) fn end_timing(&mut self) -> bool {
        matches!(mem::take(&mut self.timing), Timing::SeveralCommands)
    }

    #[inline]
    pub(super) fn is_timing(&self) -> bool {
        !matches!(self.timing, Timing::Off)
    }

    /// Returns the event for a copy or fill to signal, or null.
    #[inline]
    pub(super) fn timing_handle(&mut self) -> ze_event_handle_t {
        if self.is_timing()
            && let Timing::Next(event) = mem::replace(&mut self.timing, Timing::SeveralCommands)
        {
            self.timing = Timing::OneCommand;
            return self.signal_handle(Some(&event));
        }
        NO_EVENT
    }

    /// Signals the event with a barrier, before the commands that a raw function appends.
    pub(super) fn time_raw_commands(&mut self) -> Result<()> {
        if self.is_timing()
            && let Timing::Next(event) = mem::replace(&mut self.timing, Timing::SeveralCommands)
        {
            self.barrier(Some(&event))?;
        }
        Ok(())
    }
}
