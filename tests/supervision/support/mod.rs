//! Helpers for the supervision tests.

mod application;

use std::fmt::Debug;
use std::time::Duration;

pub use application::{Application, application, send_to_test, wait_for_test};
use ze_isolate::Builder;
use ze_safe::{Context, CrashReport, DriverChoice, Error, Kernel, Result, Runtime, Spirv, Stream};
pub use ze_workspace::{Process, overflow_stack, signal_of, skip};

/// A time-out that a test waits for. It is long enough for a healthy call on a busy machine.
pub const TIMEOUT: Duration = Duration::from_millis(1500);

pub const LAUNCH: &str = "zeCommandListAppendLaunchKernel";
pub const COPY: &str = "zeCommandListAppendMemoryCopy";

pub fn cpu() -> Builder {
    Builder::new().driver(DriverChoice::Cpu)
}

/// A builder whose workers get these injected faults until one of them has failed.
pub fn faulty(faults: &str) -> Builder {
    let faults = faults.to_owned();
    cpu().on_start(move |start| {
        if start.failures() == 0 {
            start.env("ZE_CPU_FAULTS", &faults);
        }
    })
}

pub fn saxpy() -> Spirv {
    Spirv::parse(&ze_workspace::kernel_file("saxpy")).unwrap()
}

/// A runtime with a stream and a kernel.
pub struct Fixture {
    pub runtime: Runtime,
    pub context: Context,
    pub stream: Stream,
    pub saxpy: Kernel,
}

impl Fixture {
    pub fn new(builder: Builder) -> Self {
        let runtime = builder.spawn().unwrap();
        let context = runtime.default_device().unwrap().context().unwrap();
        Self {
            stream: context.stream().unwrap(),
            saxpy: context.module(&saxpy()).unwrap().kernel("saxpy").unwrap(),
            context,
            runtime,
        }
    }

    /// Uploads, launches and downloads, and checks the result if there is one.
    pub fn work(&self) -> Result<()> {
        let (x, y) = (
            self.stream.upload(&[1f32; 2])?,
            self.stream.upload(&[2f32; 2])?,
        );
        self.stream.launch(&self.saxpy, 2, (3f32, &x, &y, 2u32))?;
        assert_eq!(self.stream.download(&y)?, [5.0; 2]);
        Ok(())
    }

    pub fn worker(&self) -> Process {
        Process(self.runtime.worker_id().unwrap())
    }
}

#[track_caller]
pub fn crashed<T: Debug>(result: Result<T>) -> CrashReport {
    match result {
        Err(Error::Crashed(report)) => (*report).clone(),
        other => panic!("expected a crash, not {other:?}"),
    }
}

#[track_caller]
pub fn hung<T: Debug>(result: Result<T>) -> CrashReport {
    match result {
        Err(Error::Hung(report)) => (*report).clone(),
        other => panic!("expected a hang, not {other:?}"),
    }
}

/// Whether the name of a function in the backtrace contains `part`.
pub fn backtrace_contains(report: &CrashReport, part: &str) -> bool {
    let mut symbols = report.backtrace.iter().flat_map(|frame| &frame.symbol);
    symbols.any(|symbol| symbol.contains(part))
}

/// Waits until `condition` is true. The deadline exists only to catch a hang.
#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(
        ze_workspace::eventually(condition),
        "the condition never became true"
    );
}

/// Whether a program is installed. A missing one is reported as a skip, except in CI, where it
/// fails the test.
pub fn has_tool(program: &str) -> bool {
    let found = std::process::Command::new(program)
        .arg("--version")
        .output()
        .is_ok();
    if !found {
        assert!(std::env::var_os("CI").is_none(), "CI needs {program}");
        skip(&format!("{program} is not installed"));
    }
    found
}

/// Confines this thread, and the threads and workers that it starts, to the core that it is on.
pub fn pin_to_one_core() {
    // SAFETY: all zeros is an empty set, and the size is that of the set.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}
