//! Submits consecutive commands of one stream as a *batch*: they are recorded into a command list,
//! which is then submitted once. For Intel's driver, recording a launch costs less than half as
//! much as submitting it.
//!
//! A batch is recorded and submitted within one call, under the context's lock, so nothing else
//! ever sees work that is recorded but not submitted. It has the same effect as its commands would
//! have one by one, except that all of them fail if the driver refuses the batch.

use std::sync::Arc;

use super::{LocalContext, LocalContextState};
use crate::backend::timeline::Batch;
use crate::protocol::{Command, MIN_BATCH, Op, Step, Work};
use crate::report::{Activity, Operation};
use crate::types::{Error, Id};

/// A batch ends once its steps use this many bytes, because all of a submission's memory must be on
/// the device at once. Bytes that two steps use count twice.
const MAX_BYTES: u64 = 1 << 30;

impl LocalContext {
    /// Submits as many of the leading `commands` as it can, as one batch on `stream`, and returns
    /// how many it handled. Each command must be a step on that stream, or a `ClearPoison`. If this
    /// returns zero, it has done nothing.
    pub(crate) fn submit_batch(self: &Arc<Self>, stream: Id, commands: &[Command<'_>]) -> usize {
        let Ok(mut state) = self.lock() else { return 0 };
        let state = &mut *state;
        let commands = within_max_bytes(&commands[..state.batch_len(stream, commands)]);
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
        let Ok(Some((mut batch, end_event))) = started else {
            state.ignore_unless_device_lost(started.map(drop), commands[0].activity());
            return 0;
        };
        let (count, failure) = self.record(state, &mut batch, commands);
        let recorded = &commands[..count];
        if steps(recorded).next().is_some() && !self.health.has_failed() {
            let seqs = steps(recorded).map(|(_, work, _)| work.at.seq);
            let activity = activity_of(stream, recorded);
            self.observer.report_activity(activity);
            let timeline = state.timelines.find(stream);
            if let Err(error) = timeline.and_then(|it| it.submit_batch(batch, end_event, seqs)) {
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
                return (
                    index,
                    Some((
                        work,
                        state.annotate_and_detect_device_loss(error, work.activity()),
                    )),
                );
            }
        }
        (commands.len(), None)
    }
}

impl LocalContextState {
    /// Returns how many of the leading `commands` can be in a batch. A batch ends before the first
    /// step that may migrate shared memory.
    fn batch_len(&mut self, stream: Id, commands: &[Command<'_>]) -> usize {
        let context_allows_batch = self.poisoned.is_empty() && !self.timelines.has_queued_waits();
        let timeline = self.timelines.get(stream).filter(|_| context_allows_batch);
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
        let mut error = self.annotate_and_detect_device_loss(error, activity);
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

/// Cuts `commands` off after the step that brings their total to [`MAX_BYTES`].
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

/// Describes a batch for crash reports. The description names a kernel only if all the launches use
/// the same one.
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
