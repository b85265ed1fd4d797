//! Builds the error and crash report for a worker that has died, hung or been killed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_safe::__private::{Activity, ThreadSnapshot, make};
use ze_safe::{Cause, CrashReport, Diagnosis, Error};

use super::link::KillReason;
use super::watchdog::Hang;
use super::{Link, WorkerSpawner, backtrace};
use crate::channel::{Corrupt, CrashRecord, ExitReason};
use crate::os::child::ExitStatus;
use crate::os::oom::OomCounter;

/// The event that made the supervisor thread stop watching a worker.
#[derive(Debug)]
pub enum Outcome {
    Died(ExitStatus),
    Hung(Hang),
    KillRequested(KillReason),
}

/// The sources of evidence about why a worker ended.
#[derive(Debug)]
pub struct Postmortem<'a> {
    pub spawner: &'a WorkerSpawner,
    pub link: &'a Link,

    pub oom: &'a OomCounter,
}

impl Postmortem<'_> {
    /// Returns the error, and the activity during which it happened. Returns `None` if the worker
    /// ended because the application asked it to.
    pub fn explain(&self, outcome: Outcome) -> Option<(Error, Activity)> {
        let header = self.link.header();
        // `check` fails if the worker has overwritten the shared memory's header.
        let (header_check, recorded) = (header.check(), header.crash_record.reason());
        let started_as_worker = header.started_as_worker.load(Relaxed) != 0;
        let (mut error, during) = match (outcome, header_check, recorded) {
            (Outcome::KillRequested(KillReason::NotNeeded), ..) => return None,
            (Outcome::KillRequested(KillReason::Failed(error, during)), ..) => (error, during),
            (Outcome::KillRequested(KillReason::Corrupt(corrupt)), ..) | (_, Err(corrupt), _) => {
                corruption(corrupt)
            }
            // The child process exited without answering the handshake. Its executable, which may
            // come from `Builder::worker_program`, probably can't act as a worker.
            (Outcome::Died(ExitStatus::Exited(status)), _, None) if !started_as_worker => {
                let stderr = self.link.output[1].tail();
                let stderr = stderr.lines().next().unwrap_or("it printed nothing");
                let problem = format!("it exited with status {status}: {stderr}");
                (self.spawner.program_error(problem), Activity::default())
            }
            (Outcome::Hung(hang), _, None | Some((ExitReason::BacktraceRequested, _))) => {
                self.failure(Error::Hung, make::hang(hang.limit), hang.thread)
            }
            (Outcome::Died(status), _, None) => {
                let cause = cause_from_status(status, || self.oom.has_just_risen());
                let thread = match uncaught_fault(&cause) {
                    // A fault that left no crash record is taken to come from one of the driver's own threads, which
                    // may have no signal stack.
                    Some(_) => self.driver_thread(),
                    None => self.most_likely_thread(),
                };
                self.failure(Error::Crashed, cause, thread)
            }
            (_, _, Some((reason, thread))) => {
                let cause = recorded_cause(reason, &header.crash_record)?;
                self.failure(Error::Crashed, cause, self.thread_by_id(thread))
            }
        };
        if let Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) = &mut error
        {
            let report = Arc::make_mut(report);
            [report.stdout, report.stderr] = self.link.output.each_ref().map(|it| it.tail());
        }
        Some((error, during))
    }

    /// Builds a `Crashed` or `Hung` error that blames the call and activity of `thread`.
    fn failure(
        &self,
        variant: fn(Arc<CrashReport>) -> Error,
        cause: Cause,
        thread: ThreadSnapshot,
    ) -> (Error, Activity) {
        let mut report = make::report(cause);
        report.call = thread.function.map(|function| function.name().into());
        report.backtrace = backtrace::resolve(&self.link.header().crash_record);
        report.diagnoses.extend(uncaught_fault(&report.cause));
        (variant(report.into()), thread.activity)
    }

    fn find_thread(&self, matches: impl Fn(&ThreadSnapshot) -> bool) -> Option<ThreadSnapshot> {
        self.link.header().snapshots().flatten().find(matches)
    }

    /// What the thread with this id was doing. A thread that publishes no status is assumed to be
    /// one of the driver's.
    fn thread_by_id(&self, thread: u32) -> ThreadSnapshot {
        let ours = self.find_thread(|it| it.thread == thread);
        ours.unwrap_or_else(|| self.driver_thread())
    }

    /// The status to report for a thread that the driver started. Such a thread publishes no
    /// status, so this copies that of [`most_likely_thread`](Self::most_likely_thread). The driver
    /// call is left out, because the crash did not happen inside that call.
    fn driver_thread(&self) -> ThreadSnapshot {
        ThreadSnapshot {
            function: None,
            ..self.most_likely_thread()
        }
    }

    /// The thread to blame when the worker recorded none: the first that is in a driver call, or
    /// else the first that has an activity.
    fn most_likely_thread(&self) -> ThreadSnapshot {
        let calling = self.find_thread(|it| it.function.is_some());
        let busy = calling.or_else(|| self.find_thread(ThreadSnapshot::is_busy));
        busy.unwrap_or_default()
    }
}

/// The error for a corrupt worker. Its shared memory can't be trusted, so the report has no call
/// and no backtrace.
fn corruption(Corrupt(detail): Corrupt) -> (Error, Activity) {
    let report = make::report(make::corrupt(detail.into()));
    (Error::Crashed(report.into()), Activity::default())
}

/// Converts the reason in the crash record to a public cause. Returns `None` for a clean stop.
pub fn recorded_cause(reason: ExitReason, crash_record: &CrashRecord) -> Option<Cause> {
    Some(match reason {
        ExitReason::Stopped => return None,
        ExitReason::Signal {
            number,
            code,
            address,
        } => make::signal(number, Some(code), address),
        ExitReason::StackOverflow => Cause::StackOverflow,
        ExitReason::Exit(status) => make::exit(status),
        ExitReason::Panic => {
            let message = crash_record.message.to_vec();
            make::panic(String::from_utf8_lossy(&message).into_owned())
        }
        ExitReason::BacktraceRequested => Cause::Unknown,
    })
}

/// Infers the cause from the exit status, for a worker that left no crash record.
pub fn cause_from_status(status: ExitStatus, out_of_memory: impl Fn() -> bool) -> Cause {
    match status {
        ExitStatus::Killed(libc::SIGKILL) | ExitStatus::Unknown if out_of_memory() => {
            Cause::OutOfMemory
        }
        ExitStatus::Killed(number) => make::signal(number, None, None),
        ExitStatus::Exited(status) => make::exit(status),
        ExitStatus::Unknown => Cause::Unknown,
    }
}

/// Diagnoses a SIGSEGV for which the crash handler didn't run. The usual cause is a stack overflow
/// on a thread that has no alternate signal stack.
fn uncaught_fault(cause: &Cause) -> Option<Diagnosis> {
    let uncaught = make::signal(libc::SIGSEGV, None, None);
    (*cause == uncaught).then(|| {
        make::likely_diagnosis(
            "uncaught-fault",
            "a thread ran out of stack, and had no signal stack on which the crash handler could run",
            "use `Builder::core_dumps` to get a core dump that shows where",
            "https://man7.org/linux/man-pages/man2/sigaltstack.2.html",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigkill_is_out_of_memory_only_if_the_oom_counter_has_risen() {
        let cause = |signal, risen| cause_from_status(ExitStatus::Killed(signal), || risen);
        assert_eq!(cause(libc::SIGKILL, true), Cause::OutOfMemory);
        assert!(matches!(cause(libc::SIGKILL, false), Cause::Signal { .. }));
        assert!(matches!(cause(libc::SIGTERM, true), Cause::Signal { .. }));
    }
}
