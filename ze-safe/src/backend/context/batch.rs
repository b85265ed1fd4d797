//! Submits consecutive commands of one stream as a *batch*: they are recorded into a command list,
//! which is then submitted once. For Intel's driver, recording a launch costs less than half as
//! much as submitting it.
//!
//! A batch is recorded and submitted within one call, under the context's lock, so nothing else
//! ever sees work that is recorded but not submitted. It has the same effect as its commands would
//! have one by one, except that the driver accepts or refuses their submission as a whole.

use std::sync::Arc;

use super::{LocalContext, LocalContextState};
use crate::backend::timeline::Batch;
use crate::protocol::{Command, MIN_BATCH, Op, Step, Work};
use crate::report::{Activity, Operation};
use crate::types::{Error, Id};

/// A batch ends once the spans that its steps read or write add up to this many bytes. A span is
/// counted again each time that a step uses it. All the memory of one submission has to be on the
/// device at once, and steps that use so much gain nothing from a batch.
const MAX_BYTES: u64 = 1 << 30;

impl LocalContext {
    /// Submits as many of the leading `commands` as it can, as one batch on `stream`, and returns
    /// how many it handled. All of them are steps on that stream, or `ClearPoison`. If this returns
    /// zero, it has done nothing.
    pub(crate) fn submit_batch(self: &Arc<Self>, stream: Id, commands: &[Command<'_>]) -> usize {
        let Ok(mut state) = self.lock() else { return 0 };
        let state = &mut *state;
        let commands = &commands[..state.batch_len(stream, commands)];
        if steps(commands).nth(MIN_BATCH - 1).is_none()
            || self.start_monitor_thread_if_needed(state).is_err()
        {
            return 0;
        }
        self.observer.report_activity(commands[0].activity());
        let started = state.timelines.find(stream).and_then(|it| {
            it.start_batch(&state.raw, state.long_work_per_marker, &mut state.pools)
        });
        // If no batch can be started, the caller submits the commands one by one.
        let Ok(Some((mut batch, end))) = started else {
            state.ignore_unless_device_lost(started.map(drop), commands[0].activity());
            return 0;
        };
        let (count, failure) = self.record(state, &mut batch, within_max_bytes(commands));
        let recorded = &commands[..count];
        if steps(recorded).next().is_some() && !self.health.has_failed() {
            let seqs = steps(recorded).map(|(_, work, _)| work.at.seq);
            let activity = activity_of(stream, recorded);
            self.observer.report_activity(activity);
            let timeline = state.timelines.find(stream);
            if let Err(error) = timeline.and_then(|it| it.submit_batch(batch, end, seqs)) {
                state.fail_batch(recorded, error, activity);
            }
        }
        let Some((work, error)) = failure else {
            return count;
        };
        state.record_outcome(work, &Err(error));
        count + 1
    }

    /// Records commands until the driver refuses one. Returns how many came before that, and the
    /// work that was refused.
    #[inline]
    fn record<'a, 'b>(
        &self,
        state: &LocalContextState,
        batch: &mut Batch,
        commands: &'a [Command<'b>],
    ) -> (usize, Option<(&'a Work<'b>, Error)>) {
        let status = self.observer.status();
        for (index, work, step) in steps(commands) {
            let recorded = if let Step::Launch(launch) = step {
                status.inspect(|it| it.begin(Activity::launch(work.at, launch.kernel())));
                batch.record_launch(&state.objects, launch)
            } else {
                let activity = work.activity();
                status.inspect(|it| it.begin(activity));
                batch.record_other(&state.objects, step, activity.may_take_long())
            };
            if let Err(error) = recorded {
                return (index, Some((work, state.annotate(error, work.activity()))));
            }
        }
        (commands.len(), None)
    }
}

impl LocalContextState {
    /// How many of the first `commands` can be in a batch. None can while memory is poisoned, the
    /// stream has failed or takes no batches, the driver has yet to accept a wait between timelines, or
    /// a profile is being recorded. Otherwise the batch ends before the first step that needs the
    /// migration lock.
    fn batch_len(&mut self, stream: Id, commands: &[Command<'_>]) -> usize {
        let is_clear = self.poisoned.is_empty() && !self.timelines.has_queued_waits();
        let timeline = self.timelines.get(stream).filter(|_| is_clear);
        if !timeline.is_some_and(|it| it.takes_batches(&self.raw) && !it.failures.has_failure()) {
            return 0;
        }
        if !self.migrates_or_is_profiling {
            return commands.len();
        }
        if self.profile.is_on {
            return 0;
        }
        let migrating = steps(commands).find(|(_, work, _)| self.may_migrate(&work.op));
        migrating.map_or(commands.len(), |(index, ..)| index)
    }

    /// Makes all the work of a batch fail, with an error that names its kernels.
    #[cold]
    fn fail_batch(&mut self, commands: &[Command<'_>], error: Error, activity: Activity) {
        let mut error = self.annotate(error, activity);
        if let Error::Driver { detail, .. } | Error::OutOfMemory { detail } = &mut error {
            *detail += &format!(" (the batch had {})", self.describe_batch(commands));
        }
        let outcome = Err(error);
        for command in commands {
            match command {
                Command::Work(work) => self.record_outcome(work, &outcome),
                Command::ClearPoison(span) => self.poisoned.clear(*span),
                _ => {}
            }
        }
    }

    /// Lists a batch's steps, as in "1 × fill of 8 bytes, 12 × launch of `add`".
    fn describe_batch(&self, commands: &[Command<'_>]) -> String {
        let mut counts = Vec::<(Activity, usize)>::new();
        for activity in steps(commands).map(|(.., step)| step.activity()) {
            match counts.iter_mut().find(|it| it.0 == activity) {
                Some((_, count)) => *count += 1,
                None => counts.push((activity, 1)),
            }
        }
        let describe = |(activity, count): (Activity, usize)| {
            let kernel = activity.subject.and_then(|id| self.objects.kernel(id).ok());
            let name = kernel.map(|it| it.borrow().name.clone());
            format!("{count} × {}", activity.describe(name.as_deref()))
        };
        Vec::from_iter(counts.into_iter().map(describe)).join(", ")
    }
}

/// The steps among `commands`, each with its index and its work.
#[inline(always)]
fn steps<'a, 'b>(
    commands: &'a [Command<'b>],
) -> impl Iterator<Item = (usize, &'a Work<'b>, &'a Step<'b>)> {
    let commands = commands.iter().enumerate();
    commands.filter_map(|(index, command)| match command {
        Command::Work(work) if let Op::Step(step) = &work.op => Some((index, work, step)),
        _ => None,
    })
}

/// The leading commands, up to the step with which they reach [`MAX_BYTES`].
fn within_max_bytes<'a, 'b>(commands: &'a [Command<'b>]) -> &'a [Command<'b>] {
    let mut bytes = 0;
    for (index, _, step) in steps(commands) {
        if bytes >= MAX_BYTES {
            return &commands[..index];
        }
        bytes += step.bytes_used();
    }
    commands
}

/// Describes the work on a batch as a whole. If all its launches are of one kernel, that is the
/// subject.
fn activity_of(stream: Id, commands: &[Command<'_>]) -> Activity {
    let mut kernels = steps(commands).filter_map(|(.., step)| step.activity().subject);
    Activity {
        timeline: Some(stream),
        subject: kernels
            .next()
            .filter(|&first| kernels.all(|it| it == first)),
        ..Activity::of(Operation::Batch)
    }
}
