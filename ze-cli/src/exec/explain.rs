//! Turns the records of a process into a diagnosed error, if the GPU's driver is to blame.

#![allow(unsafe_code, reason = "reads C structures from their bytes")]

use std::cell::Cell;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_isolate::__private::{
    ExitReason, ExitStatus, FAULT_SIGNALS, Hang, OomCounter, cause_from_status, recorded_cause,
    resolve_backtrace,
};
use ze_safe::__private::capture::{CaptureFolder, Platform};
use ze_safe::__private::{
    Evidence, Health, Machine, describe_build, device_properties, kernel_not_found, make,
    module_properties, pci_properties, without_repetitions,
};
use ze_safe::info::{DeviceProperties, DriverProperties};
use ze_safe::{Cause, CrashReport, Error, Frame};
use ze_spirv::Module;
use ze_sys::*;

use super::build::Build;
use super::finding::Finding;
use super::process::{Process, busy_in};
use super::record::{Kind, Status, Thread, file, function_of, unpack};

/// How the names of the libraries of Intel's driver and compiler start.
const GPU_LIBRARIES: [&str; 5] = ["libze_", "libigc", "libiga", "libigdfcl", "libigdgmm"];
/// The libraries that the compiler uses, and that a program may also use for itself.
const COMPILER_LIBRARIES: [&str; 4] = ["libLLVM", "libclang", "libopencl-clang", "libSPIRV"];
/// The libraries in which a crash is their caller's fault, as in `abort` or `memcpy`.
const RUNTIME_LIBRARIES: [&str; 6] = [
    "libc.so",
    "libc-",
    "libstdc++",
    "libgcc_s",
    "libpthread",
    "ld-",
];

/// The rules' advice that is for Rust programs, with the same advice for any program.
const ADVICE: [(&str, &str); 4] = [
    (", as `Default::default()` of `ze-sys` does", ""),
    ("raise the runtime's time-outs", "raise `--timeout`"),
    (
        "run the job with ZE_SAFE_DRIVER=cpu",
        "run the job on the CPU device, with ZE_ENABLE_ALT_DRIVERS=libze_cpu.so",
    ),
    (
        "cap the context's memory, so that an allocation fails instead",
        "allocate less",
    ),
];

pub struct Explainer<'a> {
    process: &'a Process,
    status: &'a Status,
    /// The variables that the program has in addition to those of `ze`.
    variables: &'a [(OsString, OsString)],
    capture: Option<&'a CaptureFolder>,
    /// The id of the module whose build was last captured, or 0.
    captured: Cell<u32>,
}

impl<'a> Explainer<'a> {
    pub fn new(
        process: &'a Process,
        variables: &'a [(OsString, OsString)],
        capture: Option<&'a CaptureFolder>,
    ) -> Self {
        let status = process.status();
        Self {
            process,
            status,
            variables,
            capture,
            captured: Cell::new(0),
        }
    }

    pub fn lost_device(&self) -> Option<Finding> {
        let (function, _) = self.status.lost.get()?;
        let detail = self.process.texts(file::LOST).concat();
        let report = self.report(make::device_lost(detail), Some(function));
        Some(self.finding(Error::DeviceLost(report.into()), 0))
    }

    pub fn hang(&self, hang: Hang) -> Finding {
        let thread = self.thread(hang.thread.thread);
        let mut report = self.report(
            make::hang(hang.limit),
            thread.and_then(|it| busy_in(it, true)),
        );
        report.backtrace = self.backtrace();
        Finding {
            is_left_running: !self.process.is_killed(),
            ..self.finding(Error::Hung(report.into()), thread.map_or(0, module_of))
        }
    }

    /// The crash that ended the process, if it was in a driver call or in the driver's own code.
    pub fn crash(&self, ended: ExitStatus, oom: &OomCounter) -> Option<Finding> {
        let (cause, thread) = match self.status.crash.reason() {
            Some((ExitReason::BacktraceRequested, _)) => return None,
            Some((reason, thread)) => (
                recorded_cause(reason, &self.status.crash)?,
                self.thread(thread),
            ),
            // The program had replaced the shim's handler, or no handler could run.
            None => {
                let cause = cause_from_status(ended, || oom.has_just_risen());
                let is_fault =
                    matches!(ended, ExitStatus::Killed(it) if FAULT_SIGNALS.contains(&it));
                let thread = match cause {
                    Cause::OutOfMemory => self.building_thread(),
                    _ => self.working_thread().filter(|_| is_fault),
                };
                (cause, Some(thread?))
            }
        };
        let (function, backtrace) = (thread.and_then(call_of), self.backtrace());
        // A signal handler of the program's may call `exit` or `abort` during a driver call.
        let is_deliberate = matches!(
            self.status.crash.reason(),
            Some((
                ExitReason::Exit(_)
                    | ExitReason::Signal {
                        number: libc::SIGABRT,
                        ..
                    },
                _
            ))
        );
        let is_drivers = match innermost(&backtrace) {
            Some(frame) if self.is_gpu_library(frame) => true,
            Some(frame) if is_deliberate && !is_among(&COMPILER_LIBRARIES, frame) => false,
            _ => function.is_some(),
        };
        if !is_drivers {
            return None;
        }
        let mut report = self.report(cause, function);
        report.backtrace = backtrace;
        Some(self.finding(Error::Crashed(report.into()), thread.map_or(0, module_of)))
    }

    /// For a process that didn't crash in the driver: what went wrong there last, unless the
    /// process went on with its work, or succeeded.
    pub fn last_error(&self, ended: ExitStatus) -> Option<Finding> {
        if self.status.succeeded.load(Relaxed) != 0 {
            return None;
        }
        // Only its parent knows how a child process ended, and a build has few signal handlers.
        if let Some(thread) = self
            .building_thread()
            .filter(|_| ended == ExitStatus::Unknown)
        {
            let report = self.report(Cause::Unknown, call_of(thread));
            return Some(self.finding(Error::Crashed(report.into()), module_of(thread)));
        }
        let last = &self.status.last_error;
        let ((function, code), module) = (last.get()?, last.module.load(Relaxed));
        if last.command_count.load(Relaxed) != self.status.command_count.load(Relaxed) {
            return None;
        }
        let error = make::failed_call(function.name().into(), code, String::new());
        let error = match (function, ze_result_t(code)) {
            (Function::zeInit | Function::zeInitDrivers, _) if self.driver().is_none() => {
                self.no_device(&error)
            }
            (Function::zeInit | Function::zeInitDrivers, _) => return None,
            (Function::zeModuleCreate, _) => self.rejected_build(module).unwrap_or(error),
            (Function::zeKernelCreate, ZE_RESULT_ERROR_INVALID_KERNEL_NAME) => {
                self.missing_kernel(module).unwrap_or(error)
            }
            // Some drivers report a reset with these codes. Only Linux's log can tell.
            (
                _,
                ZE_RESULT_ERROR_UNKNOWN
                | ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
                | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            ) => {
                let report = self.report(make::device_lost(error.to_string()), Some(function));
                let lost = self.finding(Error::DeviceLost(report.into()), 0);
                if lost
                    .error
                    .report()
                    .is_some_and(|it| !it.kernel_log.is_empty())
                {
                    return Some(lost);
                }
                error
            }
            _ => error,
        };
        Some(self.finding(error, module))
    }

    /// Captures the rejected builds that no finding is about, which the program has handled.
    pub fn capture_other_builds(&self) {
        if self.capture.is_some() {
            let mut modules = self.process.ids(file::LOG);
            modules.remove(&self.captured.get());
            for module in modules {
                if let Some(error) = self.rejected_build(module) {
                    self.finding(error, module);
                }
            }
        }
    }

    fn no_device(&self, failure: &Error) -> Error {
        let (machine, detail) = (self.machine(), failure.to_string());
        let diagnoses = Evidence::no_device(&machine, &detail).diagnose();
        make::no_device(detail, diagnoses)
    }

    fn rejected_build(&self, module: u32) -> Option<Error> {
        let log = self
            .process
            .texts(&format!("{}{module}", file::LOG))
            .pop()?;
        Some(make::rejected_build(
            self.describe(&self.build(module)),
            without_repetitions(&log),
        ))
    }

    fn missing_kernel(&self, module: u32) -> Option<Error> {
        let mut texts = self.process.texts(file::MISSING).into_iter();
        let (wanted, build) = (texts.next()?, self.build(module));
        let declared = build.modules.iter().flat_map(Module::kernels);
        let names = texts.chain(declared.map(|it| it.name.clone()));
        let (dropped, others): (Vec<_>, _) = names.partition(|it| *it == wanted);
        let is_known = !dropped.is_empty() || !others.is_empty() || !build.modules.is_empty();
        is_known.then(|| kernel_not_found(&wanted, others, !dropped.is_empty()))
    }

    /// A report with no backtrace and no diagnosis.
    fn report(&self, cause: Cause, call: Option<Function>) -> CrashReport {
        let commands = self.commands();
        let mut report = make::report(cause);
        report.call = call.map(|it| it.name().into());
        report.driver = self.driver().map(|it| it.release());
        let describe = |(function, kernel): &(Function, Option<String>)| match kernel {
            Some(kernel) => format!("{function} of `{kernel}`"),
            None => function.name().into(),
        };
        report.last_commands = commands.iter().map(describe).collect();
        // The shim doesn't follow which work has finished, so any of these may be running.
        if matches!(report.cause, Cause::Hang { .. } | Cause::DeviceLost { .. }) {
            let kernels = self.last_kernels();
            report
                .in_flight
                .extend((!kernels.is_empty()).then(|| make::stream_activity(kernels)));
        }
        report
    }

    /// Diagnoses an error. `module` is the id of the module that the call was about, or 0.
    fn finding(&self, error: Error, module: u32) -> Finding {
        let build = self.build(module);
        let (driver, device) = (self.driver(), self.device(&build));
        let during = |report: &mut CrashReport| {
            if module != 0 {
                report.during = Some(format!("build of {}", self.describe(&build)));
            }
        };
        let health = Health::default();
        health.set_variables(self.variables.into());
        let subject = driver.as_ref().zip(device.as_ref());
        let mut error = health.explain(error, subject, &Vec::from_iter(&build.modules), during);
        let diagnoses = match &mut error {
            Error::Crashed(it) | Error::Hung(it) | Error::DeviceLost(it) => {
                &mut Arc::make_mut(it).diagnoses[..]
            }
            _ => &mut [],
        };
        for diagnosis in diagnoses {
            for (for_rust, for_all) in ADVICE {
                diagnosis.help = diagnosis.help.replace(for_rust, for_all);
            }
        }
        if let Some((folder, (driver, device))) = self.capture.zip(subject)
            && !build.inputs.sources.is_empty()
        {
            let platform = Platform::new(driver, device, &self.machine());
            folder.save_build(&build.inputs, platform, &mut error);
            self.captured.set(module);
        }
        let first = self.status.first_error.get();
        Finding {
            process: self.process.id(),
            program: self
                .process
                .texts(file::PROGRAM)
                .into_iter()
                .next()
                .unwrap_or_default(),
            error,
            is_left_running: false,
            last_kernels: self.last_kernels(),
            first_failed_call: first.map(|(function, code)| {
                make::failed_call(function.name().into(), code, String::new()).to_string()
            }),
        }
    }

    fn machine(&self) -> Machine {
        Machine::this().with_variables(self.variables.iter().cloned())
    }

    /// The backtrace in the crash record, without the shim's frames.
    fn backtrace(&self) -> Vec<Frame> {
        let mut frames = resolve_backtrace(&self.status.crash);
        frames.retain(|frame| !frame.library.starts_with(Machine::SHIM_PREFIX));
        frames
    }

    fn is_gpu_library(&self, frame: &Frame) -> bool {
        let driver = self.process.texts(file::PROGRAM).pop();
        is_among(&GPU_LIBRARIES, frame) || driver.as_ref() == Some(&frame.library)
    }

    fn thread(&self, id: u32) -> Option<&'a Thread> {
        self.status
            .threads
            .iter()
            .find(|it| it.id.load(Relaxed) == id)
    }

    fn building_thread(&self) -> Option<&'a Thread> {
        let mut threads = self.status.threads.iter();
        threads.find(|it| call_of(it) == Some(Function::zeModuleCreate))
    }

    /// A thread that is in a driver call. One that only waits is no sign of where a crash was.
    fn working_thread(&self) -> Option<&'a Thread> {
        let is_working =
            |it: &&Thread| busy_in(it, false).is_some_and(|it| Kind::of(it.name()) != Kind::Wait);
        self.building_thread()
            .or_else(|| self.status.threads.iter().find(is_working))
    }

    /// The last commands, oldest first, each with the name of its kernel.
    fn commands(&self) -> Vec<(Function, Option<String>)> {
        let (ring, count) = (
            &self.status.commands,
            self.status.command_count.load(Relaxed),
        );
        let names = self.process.texts(file::KERNELS);
        let command = |index: u64| {
            let (function, kernel) = unpack(ring[index as usize % ring.len()].load(Relaxed))?;
            let name = kernel.checked_sub(1).and_then(|it| names.get(it as usize));
            Some((function, name.cloned()))
        };
        (count.saturating_sub(ring.len() as u64)..count)
            .filter_map(command)
            .collect()
    }

    /// The kernels in the last commands, each once, in the order of their last launch.
    fn last_kernels(&self) -> Vec<String> {
        let mut kernels = Vec::new();
        for kernel in self.commands().into_iter().filter_map(|it| it.1) {
            kernels.retain(|it| *it != kernel);
            kernels.push(kernel);
        }
        kernels
    }

    fn build(&self, module: u32) -> Build {
        Build::from_fields(self.process.fields(&format!("{}{module}", file::MODULE)))
    }

    fn describe(&self, build: &Build) -> String {
        let device = self.device(build).map_or("the device".into(), |it| it.name);
        describe_build(build.modules.iter(), &build.inputs.flags, &device)
    }

    fn driver(&self) -> Option<DriverProperties> {
        let mut driver = DriverProperties::default();
        driver.version = self.status.driver_version.load(Relaxed);
        (driver.version != 0).then_some(driver)
    }

    /// The device of a build, or else the one for which the process last created something.
    fn device(&self, build: &Build) -> Option<DeviceProperties> {
        let handle = build.device.unwrap_or(self.status.device.load(Relaxed));
        let [core, module, pci] = &self.process.fields(&format!("{}{handle}", file::DEVICE))[..]
        else {
            return None;
        };
        // SAFETY: each of the three is a structure of the C API.
        let (core, module, pci) =
            unsafe { (from_bytes(core), from_bytes(module), from_bytes(pci)) };
        let mut device = device_properties(&core?);
        device.module = module.as_ref().map(module_properties).unwrap_or_default();
        device.pci = pci.as_ref().map(pci_properties);
        Some(device)
    }
}

fn is_among(libraries: &[&str], frame: &Frame) -> bool {
    libraries.iter().any(|it| frame.library.starts_with(it))
}

/// The frame that is to blame. Outer frames prove nothing, because the driver's SIGSEGV handler is
/// on the stack of a program that aborts in a handler of its own.
fn innermost(backtrace: &[Frame]) -> Option<&Frame> {
    backtrace
        .iter()
        .find(|it| !is_among(&RUNTIME_LIBRARIES, it))
}

fn call_of(thread: &Thread) -> Option<Function> {
    function_of(thread.function.load(Relaxed))
}

/// The id of the module that a thread is building, or 0.
fn module_of(thread: &Thread) -> u32 {
    match call_of(thread) {
        Some(Function::zeModuleCreate) => thread.module.load(Relaxed),
        _ => 0,
    }
}

/// # Safety
/// Any bytes are a valid `T`, as they are for the structures of the C API.
unsafe fn from_bytes<T>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are as many bytes as a `T` has.
    (bytes.len() == size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}
