//! Splits a worker's backlog of commands into batches.

#![allow(unsafe_code, reason = "posting a command is unsafe")]

use std::sync::Arc;

use super::LocalBackend;
use super::threads::ObserverHandle;
use crate::protocol::{Backend, Command, MIN_BATCH, Op, Step};
use crate::types::Id;

impl LocalBackend {
    /// Has the same effect as posting each command in turn, but submits a stream's consecutive
    /// commands as a batch where it can. It records which command it is working on, for the
    /// watchdog and crash reports. Errors are not returned, but stored as
    /// [`Work`](crate::protocol::Work) describes.
    ///
    /// # Safety
    /// As for [`Backend::post`], for each command.
    pub unsafe fn post_all(&self, mut commands: &[Command<'_>]) {
        while !commands.is_empty() {
            let (stream, len) = self.next_commands_to_post(commands);
            let batched = match stream {
                Some(stream)
                    if len >= MIN_BATCH
                        && let Ok(context) = self.context_of(stream) =>
                {
                    context.submit_batch(stream, &commands[..len])
                }
                _ => 0,
            };
            let unbatched = if batched == 0 { len } else { 0 };
            for command in &commands[..unbatched] {
                ObserverHandle(self.options.observer).report_activity(command.activity());
                // SAFETY: the caller meets the requirements of both functions.
                let _ = unsafe {
                    match command {
                        Command::Work(work)
                            if let (Op::Step(Step::Launch(it)), false) =
                                (&work.op, work.internal) =>
                        {
                            self.launch(work.at, it)
                        }
                        command => self.post(command),
                    }
                };
            }
            commands = &commands[batched + unbatched..];
        }
    }

    /// Returns the first command's timeline, and how many of the leading commands could form a
    /// batch on it. The count is at least one. Under i915's time limit, this first blocks until the
    /// timeline is below its limit on unfinished work, and lowers the count to what fits.
    fn next_commands_to_post(&self, commands: &[Command<'_>]) -> (Option<Id>, usize) {
        let Some(Command::Work(first)) = commands.first() else {
            return (None, 1);
        };
        let stream = first.at.timeline;
        let context = |id| self.registry.get(id).map(Arc::as_ptr);
        let belongs = |command: &&Command<'_>| match command {
            Command::Work(work) => work.at.timeline == stream && command.can_join_batch(),
            Command::ClearPoison(span) => context(span.allocation) == context(stream),
            _ => false,
        };
        let len = commands.iter().take_while(belongs).count().max(1);
        (Some(stream), self.throttle_for_i915(stream, len))
    }
}
