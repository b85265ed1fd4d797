//! The input of the diagnosis rules: what happened, on which device, and the state of the machine.

use std::time::Duration;

use ze_spirv::Module;

use super::{Gpu, Library, LogLine, Machine, rules};
use crate::types::info::{DeviceProperties, DriverProperties};
use crate::types::{Cause, CrashReport, Diagnosis, DriverChoice, Error};

/// How far back to search the kernel log for the cause of a failure.
const FAILURE_LOG_WINDOW: Duration = Duration::from_secs(60);
/// How far back to search the kernel log in a survey.
const SURVEY_LOG_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
/// The maximum number of kernel log lines in a report.
const MAX_REPORTED_LINES: usize = 8;

/// A situation to diagnose, and what is known about the machine, driver and device involved.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub(super) machine: &'a Machine,
    pub(super) situation: Situation<'a>,
    /// Whether the device is the built-in CPU device.
    pub(super) is_cpu_device: bool,
    pub(super) driver: Option<&'a DriverProperties>,
    pub(super) device: Option<&'a DeviceProperties>,
    /// The modules that were being built, if any.
    pub(super) modules: &'a [&'a Module],
    /// The kernel of those modules that the driver refused, if it built the others.
    pub(super) kernel: Option<&'a str>,
}

/// Why a diagnosis is being made.
#[derive(Clone, Copy, Debug)]
pub(super) enum Situation<'a> {
    /// A driver is about to start, and nothing has failed yet.
    Start,
    /// The user has asked for a check of the whole machine, as `ze doctor` does.
    Survey,
    /// The loader found no device. This holds the error's detail.
    NoDevice(&'a str),
    /// A module failed to build. This holds the build log.
    BuildFailure(&'a str),
    /// A crash, a hang or a lost device.
    Failure(&'a CrashReport),
}

impl<'a> Evidence<'a> {
    fn new(machine: &'a Machine, situation: Situation<'a>) -> Self {
        Self {
            machine,
            situation,
            is_cpu_device: false,
            driver: None,
            device: None,
            modules: &[],
            kernel: None,
        }
    }

    /// Evidence for predicting failures before a driver starts. Diagnosing it is quick.
    pub fn start(machine: &'a Machine, driver: DriverChoice) -> Self {
        Self {
            is_cpu_device: driver == DriverChoice::Cpu,
            ..Self::new(machine, Situation::Start)
        }
    }

    /// Evidence for a check of a machine whose driver does start. It includes recent GPU hangs.
    pub fn survey(machine: &'a Machine) -> Self {
        Self::new(machine, Situation::Survey)
    }

    /// Evidence for why the system's loader found no device. `detail` is the error's detail.
    pub fn no_device(machine: &'a Machine, detail: &'a str) -> Self {
        Self::new(machine, Situation::NoDevice(detail))
    }

    /// Evidence for why a build failed with this log.
    pub(super) fn build_failure(machine: &'a Machine, log: &'a str) -> Self {
        Self::new(machine, Situation::BuildFailure(log))
    }

    /// Evidence for the cause of a crash, a hang or a lost device.
    pub(super) fn failure(machine: &'a Machine, report: &'a CrashReport) -> Self {
        Self::new(machine, Situation::Failure(report))
    }

    /// Restricts the evidence to one device, so that the rules ignore the machine's other GPUs.
    #[must_use]
    pub fn on(mut self, driver: &'a DriverProperties, device: &'a DeviceProperties) -> Self {
        self.is_cpu_device = device.is_cpu_device();
        self.driver = Some(driver);
        self.device = Some(device);
        self
    }

    /// Adds diagnoses to an error, and the relevant kernel log lines to its report. `modules` are
    /// the modules that were being built, if any. If the build worker exited because the compiler
    /// doesn't support a SPIR-V extension that they use, the crash is replaced with an
    /// [`Error::Build`]. Its `what` field is left empty for the caller to fill in.
    pub(crate) fn explain(
        error: &mut Error,
        machine: &Machine,
        driver_and_device: Option<(&DriverProperties, &DeviceProperties)>,
        modules: &[&Module],
    ) {
        let examine = |evidence: Evidence<'_>| {
            let evidence = Evidence {
                modules,
                ..driver_and_device.map_or(evidence.clone(), |it| evidence.on(it.0, it.1))
            };
            (evidence.diagnose(), evidence.lines_to_report())
        };
        match error {
            Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) => {
                let (diagnoses, kernel_log) = examine(Evidence::failure(machine, report));
                let report = std::sync::Arc::make_mut(report);
                // Keep the diagnoses that the code which detected the failure added itself.
                let is_from_a_rule = |it: &Diagnosis| rules::all().any(|rule| rule.name == it.rule);
                report.diagnoses.retain(|it| !is_from_a_rule(it));
                report.diagnoses.extend(diagnoses);
                report.kernel_log = kernel_log;
                // Intel's compiler refuses an extension by calling `exit`. In a worker that only
                // builds, that is a failed build like any other.
                let is_refusal = |it: &Diagnosis| it.rule == rules::UNSUPPORTED_EXTENSION;
                if matches!(report.cause, Cause::Exit { .. })
                    && !report.needs_recovery
                    && !modules.is_empty()
                    && report.diagnoses.iter().any(is_refusal)
                {
                    *error = Error::Build {
                        what: String::new(),
                        log: report.stderr.trim().to_owned(),
                        diagnoses: report.diagnoses.clone(),
                        capture: None,
                    };
                }
            }
            Error::Build { log, diagnoses, .. } => {
                *diagnoses = examine(Evidence::build_failure(machine, log)).0;
            }
            _ => {}
        }
    }

    /// Diagnoses a driver's refusal to create one kernel of `modules`. `log` is its error.
    pub(crate) fn diagnose_kernel(
        (driver, device): (&DriverProperties, &DeviceProperties),
        modules: &[&Module],
        kernel: &str,
        log: &str,
    ) -> Vec<Diagnosis> {
        let machine = Machine::this();
        let evidence = Evidence {
            modules,
            kernel: Some(kernel),
            ..Evidence::build_failure(&machine, log).on(driver, device)
        };
        evidence.diagnose()
    }

    pub(super) fn report(&self) -> Option<&'a CrashReport> {
        match self.situation {
            Situation::Failure(report) => Some(report),
            _ => None,
        }
    }

    /// Whether the worker was killed by the signal with this name.
    pub(super) fn killed_by(&self, signal: &str) -> bool {
        let cause = self.report().map(|report| &report.cause);
        matches!(cause, Some(Cause::Signal { name, .. }) if name == signal)
    }

    /// The output of the driver or its compiler, starting at the last occurrence of `marker`.
    pub(super) fn printed(&self, marker: &str) -> Option<&'a str> {
        let texts = match self.situation {
            Situation::Start | Situation::Survey => ["", ""],
            Situation::NoDevice(text) | Situation::BuildFailure(text) => [text, ""],
            Situation::Failure(report) => [&*report.stderr, &*report.stdout],
        };
        texts
            .into_iter()
            .find_map(|text| Some(&text[text.rfind(marker)?..]))
    }

    /// The build number of Intel's driver, such as 36015 for release 25.44.
    pub(super) fn driver_build(&self) -> Option<u32> {
        match self.driver {
            _ if self.is_cpu_device => None,
            Some(driver) => Some(driver.version & 0xffff).filter(|&it| it >= Library::FIRST_BUILD),
            None => self.machine.driver()?.build(),
        }
    }

    /// Whether the device at this PCI address may be the one that is being diagnosed.
    pub(super) fn concerns(&self, address: &str) -> bool {
        let Some(device) = self.device else {
            return !self.is_cpu_device || address.starts_with(DeviceProperties::CPU_DEVICE_DOMAIN);
        };
        match &device.pci {
            Some(pci) => pci.address == address,
            None => {
                self.machine.gpus().iter().any(|gpu| {
                    gpu.address == address && u32::from(gpu.device_id) == device.device_id
                })
            }
        }
    }

    /// The GPUs that may be the one that is being diagnosed.
    pub(super) fn gpus(&self) -> impl Iterator<Item = &'a Gpu> {
        let gpus = self.machine.gpus().iter();
        gpus.filter(|gpu| self.concerns(&gpu.address))
    }

    /// Every kernel log line about [those GPUs](Self::gpus) since boot, oldest first.
    pub(super) fn logged(&self) -> impl Iterator<Item = &'a LogLine> {
        let lines = self.machine.kernel_log().unwrap_or_default().iter();
        lines.filter(|line| self.concerns(&line.address))
    }

    /// The lines of [`logged`](Self::logged) that are recent enough to be relevant. There are none
    /// for a failure that a GPU reset can't cause: a desktop's GPU is reset now and then, and that
    /// doesn't explain a segmentation fault in the driver.
    pub(super) fn recently_logged(&self) -> Vec<&'a LogLine> {
        let window = match (self.situation, self.report().map(|report| &report.cause)) {
            (Situation::Survey, _) => SURVEY_LOG_WINDOW,
            (_, Some(Cause::Hang { limit })) => limit.saturating_add(FAILURE_LOG_WINDOW),
            (_, Some(Cause::DeviceLost { .. })) => FAILURE_LOG_WINDOW,
            _ if self.killed_by("SIGABRT") => FAILURE_LOG_WINDOW,
            _ => return Vec::new(),
        };
        if !self.modules.is_empty() {
            return Vec::new();
        }
        self.logged().filter(|line| line.age <= window).collect()
    }

    /// The earliest recent lines that report a GPU error. Later lines usually show only its
    /// consequences.
    pub fn lines_to_report(&self) -> Vec<String> {
        let lines = self.recently_logged().into_iter();
        let errors = lines.filter(|line| rules::reports_gpu_error(&line.text));
        errors
            .take(MAX_REPORTED_LINES)
            .map(|line| line.text.clone())
            .collect()
    }
}
