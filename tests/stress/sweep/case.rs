//! One run of the workload, with one fault.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, fs};

use fastrand::Rng;
use rustix::process::Signal;
use tempfile::NamedTempFile;
use ze_isolate::Builder;
use ze_safe::Error;
use ze_workspace::{assert_live_objects, eventually, live_objects, signal_of};

use super::kind::FaultKind;
use crate::support::process::Child;
use crate::support::{Retry, Workload, builder, with_timeouts};

const HANG_TIMEOUT: Duration = Duration::from_secs(4);
/// A single fault should never cause this many errors, so the workload must be stuck.
const MAX_ERRORS: usize = 20;

/// The driver's live objects in a fresh worker. Any beyond these after a case are leaks.
static BASELINE: LazyLock<String> =
    LazyLock::new(|| live_objects(&builder().spawn().unwrap()).unwrap());

/// Which worker has the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    First,
    Builds,
    /// The worker that replaces the first after it is killed.
    Recovery,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::First, Self::Builds, Self::Recovery];
}

/// Where a fault is injected: at the `nth` use of a driver call or a kernel.
#[derive(Clone, Debug)]
pub struct Target {
    pub role: Role,
    pub name: String,
    pub nth: usize,
}

/// The worker that gets the fault, and the trace of its driver calls.
struct TracedWorker {
    role: Role,
    trace: NamedTempFile,
    /// How many workers of its kind (build or main) have been started.
    starts: AtomicUsize,
}

impl TracedWorker {
    fn new(role: Role, builder: Builder, faults: String) -> (Arc<Self>, Builder) {
        let traced = Arc::new(Self {
            role,
            trace: NamedTempFile::new().unwrap(),
            starts: 0.into(),
        });
        let this = Arc::clone(&traced);
        let builder = builder.on_start(move |start| {
            if start.is_for_builds() == (role == Role::Builds)
                && this.starts.fetch_add(1, Relaxed) == this.position()
            {
                start.env("ZE_CPU_TRACE", this.trace.path());
                start.env("ZE_CPU_FAULTS", &faults);
            }
        });
        (traced, builder)
    }

    /// How many workers of the same kind start before this one.
    fn position(&self) -> usize {
        usize::from(self.role == Role::Recovery)
    }

    fn was_replaced(&self) -> bool {
        self.starts.load(Relaxed) > self.position() + 1
    }

    fn calls(&self) -> Vec<String> {
        let text = fs::read_to_string(self.trace.path()).unwrap();
        text.lines().map(String::from).collect()
    }

    /// Runs the workload, and returns the calls that belong to the role.
    fn work(&self, retry: Retry<'_>) -> Vec<String> {
        let context = retry.context();
        let mut workload = Workload::new(retry, &context, Rng::with_seed(1));
        workload.round();
        if self.role == Role::Recovery {
            Child::worker(retry.runtime).signal(Signal::KILL);
            assert!(eventually(|| retry.runtime.health().is_err()));
            retry.recover();
            let calls = self.calls();
            workload.round();
            return calls;
        }
        if self.role == Role::First {
            workload.profiled_round();
        }
        retry.until_ok(|| context.trim());
        drop((workload, context));
        // Destroying an object has no reply, so make a request to wait until the worker has done
        // it.
        retry.context();
        self.calls()
    }
}

/// The calls that a worker makes when nothing fails.
pub fn trace(role: Role) -> Vec<String> {
    let (traced, builder) = TracedWorker::new(role, builder(), String::new());
    traced.work(Retry {
        runtime: &builder.spawn().unwrap(),
        check_error: &|error| panic!("{error}"),
    })
}

/// One kind of fault at one target.
pub struct Case {
    target: Target,
    kind: FaultKind,
    /// How many calls in a row have the fault.
    pub consecutive: usize,
}

impl Case {
    pub fn new(target: &Target, kind: FaultKind, consecutive: usize) -> Self {
        let target = target.clone();
        Self {
            target,
            kind,
            consecutive,
        }
    }

    /// Whether the fault is in an allocation of host memory.
    pub fn is_in_host_allocation(&self) -> bool {
        self.target.name == "zeMemAllocHost"
    }

    fn rules(&self) -> String {
        let (Target { name, nth, .. }, kind) = (&self.target, self.kind.name());
        let rules = (*nth..nth + self.consecutive).map(|nth| format!("{name}#{nth}={kind}"));
        rules.collect::<Vec<_>>().join(",")
    }

    fn call(&self) -> Option<&str> {
        Some(&*self.target.name).filter(|name| !name.starts_with("kernel:"))
    }

    /// Whether a leak is expected, because the fault makes the call that frees an object fail.
    fn leaks(&self) -> bool {
        let name = &self.target.name;
        let endings = ["Destroy", "Free", "Unmap"];
        self.kind.returns_error_code() && endings.iter().any(|it| name.ends_with(it))
    }

    /// Runs the case. Returns whether the application saw an error, or `None` if the worker never
    /// reached the faulty call.
    pub fn run(&self) -> Option<bool> {
        let mut builder = builder();
        if self.kind == FaultKind::Hang {
            builder = with_timeouts(builder, HANG_TIMEOUT);
        }
        let role = self.target.role;
        let (traced, builder) = TracedWorker::new(role, builder, self.rules());
        let errors = AtomicUsize::new(0);
        let check_error = &|error: &Error| {
            assert!(
                self.kind.explains(error, self.call()),
                "{error}\n{:#?}",
                error.report()
            );
            assert!(
                errors.fetch_add(1, Relaxed) < MAX_ERRORS,
                "stuck on: {error}"
            );
        };
        let check_error = &|error: &Error| {
            if role != Role::Recovery || error.report().and_then(signal_of) != Some("SIGKILL") {
                check_error(error);
            }
        };
        let runtime = &loop {
            match builder.spawn() {
                Ok(runtime) => break runtime,
                Err(error) => check_error(&error),
            }
        };
        let retry = Retry {
            runtime,
            check_error,
        };
        traced.work(retry);

        let is_reached = || {
            let uses = traced
                .calls()
                .into_iter()
                .filter(|it| *it == self.target.name);
            self.call().is_none() || uses.count() >= self.target.nth
        };
        let was_reached = is_reached();
        if was_reached && self.kind.is_fatal() {
            self.assert_noticed(&traced, retry, &errors);
        }
        if !self.leaks() {
            assert_live_objects(&BASELINE, || retry.until_ok(|| live_objects(runtime)));
        }
        let saw_error = errors.load(Relaxed) > 0;
        assert!(!saw_error || is_reached(), "an error came before the fault");
        was_reached.then_some(saw_error)
    }

    fn assert_noticed(&self, traced: &TracedWorker, retry: Retry<'_>, errors: &AtomicUsize) {
        if traced.role == Role::Builds {
            assert_eq!(retry.runtime.restarts(), 0, "a build took the runtime down");
            assert!(errors.load(Relaxed) > 0, "the build gave no error");
            return;
        }
        let is_replaced = || {
            retry.until_ok(|| retry.runtime.health());
            traced.was_replaced()
        };
        assert!(eventually(is_replaced), "the fault went unnoticed");
        // `recover` retries by itself when the new worker dies, so it may return no error.
        assert!(traced.role == Role::Recovery || errors.load(Relaxed) > 0);
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {:?}", self.rules(), self.target.role)
    }
}
