//! Runs an indirect launch on an immediate list by wrapping it in a recorded list.
//!
//! If the kernel reads its number of groups, Intel's driver emits commands that patch the launch and
//! then jump to it by its address. With direct submission, the driver copies an immediate list's
//! commands elsewhere without correcting that address, and the GPU loops for ever. A recorded list is
//! never copied.

use std::collections::VecDeque;

use super::super::{Event, EventKind, EventPool};
use super::CommandList;
use crate::report::Operation;
use crate::types::{Engine, Error, Result};

/// The most finished lists that are kept for reuse. Intel's driver allocates at least 1 MiB for each.
const MAX_SPARE: usize = 8;
/// The most unfinished lists of one stream. Each takes several memory mappings, and Intel's driver loses
/// the device when the process runs out of those, at about 11,000 lists with Linux's default limit.
const MAX_UNFINISHED: usize = 8192;

/// The recorded lists of one immediate list: one for each launch that has not finished, and a few spares.
pub(super) struct Wrappers {
    /// Each list with the event that follows it, oldest first.
    submitted: VecDeque<(CommandList, Event)>,
    /// The lists whose end event may never be signalled, because the driver refused the list or the
    /// barrier after it. The driver may still run them, so they are never reused.
    refused: Vec<(CommandList, Event)>,
    events: EventPool,
}

impl Wrappers {
    /// Destroys the finished lists, apart from the spares.
    #[cold]
    pub(super) fn trim(&mut self) -> Result<()> {
        // The lists finish in order.
        while let Some((_, end)) = self.submitted.get(MAX_SPARE)
            && end.is_signalled()?
        {
            self.submitted.pop_front();
        }
        Ok(())
    }
}

impl CommandList {
    /// Calls `append` to add an indirect launch that signals `event`, either to this list or to a
    /// recorded list that this one then runs.
    pub(in super::super) fn append_indirect(
        &mut self,
        event: Option<&Event>,
        append: impl FnOnce(&mut Self, Option<&Event>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_immediate || !self.device.is_intel_gpu() {
            return append(self, event);
        }
        if !self.context.capabilities().batches {
            // This driver is too old to run a recorded list from an immediate one. Such drivers use
            // direct submission, and so have the bug, only under the xe kernel-mode driver.
            // `eviction_unbinds` stands for xe here: it is set for every Intel GPU that is not
            // under mainline i915.
            return match self.device.eviction_unbinds {
                false => append(self, event),
                true => Err(Error::unsupported(
                    "an indirect launch on a stream under the xe driver",
                    "a driver of Level Zero 1.9 or later; without that, record the launch in a list",
                )),
            };
        }
        let (mut wrapper, end) = self.take_wrapper()?;
        append(&mut wrapper, None)?;
        wrapper.close()?;
        // SAFETY: the wrapper is closed and idle, and is for this device's compute engine, which is
        // the only one that gets launches. It is kept below, and reset only after `end`.
        let outcome = unsafe { self.run_list(&wrapper, event.unwrap_or(&end)) };
        // If only the barrier fails, the launch still runs.
        let mut signal_end = || {
            let appended = self.barrier(Some(&end));
            self.device.discard_error(appended, Operation::Launch)
        };
        match outcome.is_ok() && (event.is_none() || signal_end().is_some()) {
            true => self.wrappers().submitted.push_back((wrapper, end)),
            false => self.wrappers().refused.push((wrapper, end)),
        }
        outcome
    }

    /// Returns an empty recorded list, and an event that isn't signalled.
    fn take_wrapper(&mut self) -> Result<(Self, Event)> {
        self.wrappers().trim()?;
        let Wrappers {
            submitted, events, ..
        } = self.wrappers();
        if let Some((_, end)) = submitted.front()
            && end.is_signalled()?
            && let Some((mut wrapper, mut end)) = submitted.pop_front()
        {
            // SAFETY: the event that follows the list has been signalled.
            unsafe { wrapper.reset() }?;
            return end.reset().map(|()| (wrapper, end));
        }
        if submitted.len() >= MAX_UNFINISHED {
            return Err(Error::invalid(
                format!("the stream already has {MAX_UNFINISHED} unfinished indirect launches"),
                "wait for the stream now and then, or record the launches in a list",
            ));
        }
        let end = events.create()?;
        // SAFETY: its launch counts as a command of this list, whose user keeps the resources alive.
        let wrapper =
            unsafe { Self::recorded(&self.context, &self.device, Engine::Compute, false) };
        Ok((wrapper?, end))
    }

    fn wrappers(&mut self) -> &mut Wrappers {
        self.wrappers.get_or_insert_with(|| {
            Box::new(Wrappers {
                submitted: VecDeque::new(),
                refused: Vec::new(),
                events: EventPool::new(&self.context, EventKind::Stream),
            })
        })
    }
}
