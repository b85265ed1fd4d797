//! Turns the end of a worker into an error.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_safe::seam::{Activity, make};
use ze_safe::{Cause, CrashReport, Diagnosis, Error};

use super::link::Verdict;
use super::watchdog::Hang;
use super::{Launcher, Link, backtrace};
use crate::channel::{Corrupt, Ending, Header, Snapshot};
use crate::os::child::Status;
use crate::os::oom::OomCounter;

/// What the supervisor saw.
#[derive(Debug)]
pub enum End {
    Died(Status),
    Hung(Hang),
    Condemned(Verdict),
}

#[derive(Debug)]
pub struct Postmortem<'a> {
    pub launcher: &'a Launcher,
    pub link: &'a Link,
    pub header: &'a Header,
    pub oom: &'a OomCounter,
}

impl Postmortem<'_> {
    /// The error, and the activity that it struck. `None` if the worker ended as it was told to.
    pub fn explain(&self, end: End) -> Option<(Error, Activity)> {
        let (mut error, during) = match (end, self.header.check(), self.header.epitaph.ending()) {
            (End::Condemned(Verdict::Dismissed), ..) => return None,
            (End::Condemned(Verdict::Failed(error, during)), ..) => (error, during),
            (End::Condemned(Verdict::Corrupt(corrupt)), ..) | (_, Err(corrupt), _) => {
                corruption(corrupt)
            }
            (End::Died(Status::Exited(status)), _, None) if !self.has_entered() => {
                let said = self.link.output[1].tail();
                let said = said.lines().next().unwrap_or("it said nothing");
                let problem = format!("it exited with status {status}: {said}");
                (self.launcher.bad_program(problem), Activity::default())
            }
            (End::Hung(hang), _, None | Some((Ending::Probed, _))) => {
                self.failure(Error::Hung, make::hang(hang.limit), hang.thread)
            }
            (End::Died(status), _, None) => {
                let cause = silent_cause(status, || self.oom.has_just_risen());
                let thread = match uncaught_fault(&cause) {
                    Some(_) => self.stranger(),
                    None => self.busiest(),
                };
                self.failure(Error::Crashed, cause, thread)
            }
            (_, _, Some((ending, thread))) => self.failure(
                Error::Crashed,
                self.stated_cause(ending)?,
                self.culprit(thread),
            ),
        };
        if let Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) = &mut error
        {
            let report = Arc::make_mut(report);
            [report.stdout, report.stderr] = self.link.output.each_ref().map(|it| it.tail());
        }
        Some((error, during))
    }

    fn has_entered(&self) -> bool {
        self.header.entered.load(Relaxed) != 0
    }

    fn failure(
        &self,
        variant: fn(Arc<CrashReport>) -> Error,
        cause: Cause,
        thread: Snapshot,
    ) -> (Error, Activity) {
        let mut report = make::report(cause);
        report.call = thread.function.map(|function| function.name().into());
        report.backtrace = backtrace::resolve(&self.header.epitaph);
        report.diagnoses.extend(uncaught_fault(&report.cause));
        (variant(report.into()), thread.activity)
    }

    fn stated_cause(&self, ending: Ending) -> Option<Cause> {
        Some(match ending {
            Ending::Stopped => return None,
            Ending::Signal {
                number,
                code,
                address,
            } => make::signal(number, Some(code), address),
            Ending::StackOverflow => Cause::StackOverflow,
            Ending::Exit(status) => make::exit(status),
            Ending::Panic => {
                let message = self.header.epitaph.message.to_vec();
                make::panic(String::from_utf8_lossy(&message).into_owned())
            }
            Ending::Probed => Cause::Unknown,
        })
    }

    fn threads(&self) -> impl Iterator<Item = Snapshot> {
        self.header.slots.iter().filter_map(|slot| slot.snapshot())
    }

    /// What the thread that died was doing.
    fn culprit(&self, thread: u32) -> Snapshot {
        let ours = self.threads().find(|it| it.thread == thread);
        ours.unwrap_or_else(|| self.stranger())
    }

    /// Stands for a thread of the driver's own, which was in no call of ours.
    fn stranger(&self) -> Snapshot {
        Snapshot {
            function: None,
            ..self.busiest()
        }
    }

    /// The best guess when no thread owns up: one in a driver call, or else with any activity.
    fn busiest(&self) -> Snapshot {
        let calling = self.threads().find(|it| it.function.is_some());
        let busy = calling.or_else(|| self.threads().find(Snapshot::is_busy));
        busy.unwrap_or_default()
    }
}

/// Nothing else in the shared memory can be believed, so the report has no call and no backtrace.
fn corruption(Corrupt(detail): Corrupt) -> (Error, Activity) {
    let report = make::report(make::corrupt(detail.into()));
    (Error::Crashed(report.into()), Activity::default())
}

/// The cause of a death that left no epitaph.
fn silent_cause(status: Status, out_of_memory: impl Fn() -> bool) -> Cause {
    match status {
        Status::Killed(libc::SIGKILL) | Status::Unknown if out_of_memory() => Cause::OutOfMemory,
        Status::Killed(number) => make::signal(number, None, None),
        Status::Exited(status) => make::exit(status),
        Status::Unknown => Cause::Unknown,
    }
}

fn uncaught_fault(cause: &Cause) -> Option<Diagnosis> {
    let uncaught = make::signal(libc::SIGSEGV, None, None);
    (*cause == uncaught).then(|| {
        make::likely(
            "uncaught-fault",
            "a thread ran out of stack, and had no second one on which to report it",
            "use `Builder::core_dumps` to see where",
            "https://man7.org/linux/man-pages/man2/sigaltstack.2.html",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sigkill_while_the_kernel_kills_for_memory_is_put_down_to_that() {
        let cause = |signal, risen| silent_cause(Status::Killed(signal), || risen);
        assert_eq!(cause(libc::SIGKILL, true), Cause::OutOfMemory);
        assert!(matches!(cause(libc::SIGKILL, false), Cause::Signal { .. }));
        assert!(matches!(cause(libc::SIGTERM, true), Cause::Signal { .. }));
    }
}
