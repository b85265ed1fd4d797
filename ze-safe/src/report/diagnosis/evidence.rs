//! What the rules look at.

use std::time::Duration;

use ze_spirv::Module;

use super::{Gpu, Library, LogLine, Machine, rules};
use crate::types::info::{DeviceKind, DeviceProperties, DriverProperties};
use crate::types::{Cause, CrashReport, Diagnosis, DriverChoice, Error};

/// A line of the kernel's log can explain a failure that is noticed up to this much later.
const BEFORE_A_FAILURE: Duration = Duration::from_secs(60);
/// What a survey counts as recent.
const BEFORE_A_SURVEY: Duration = Duration::from_secs(24 * 60 * 60);
/// The most lines of the kernel's log that go into a report.
const REPORTED_LINES: usize = 8;
/// The PCI domain of the built-in device, which no real one has.
const BUILT_IN_DOMAIN: &str = "ffff:";

/// Something to explain, and its circumstances.
#[derive(Clone, Debug)]
pub struct Evidence<'a> {
    pub(super) machine: &'a Machine,
    pub(super) occasion: Occasion<'a>,
    pub(super) built_in: bool,
    pub(super) driver: Option<&'a DriverProperties>,
    pub(super) device: Option<&'a DeviceProperties>,
    pub(super) modules: &'a [&'a Module],
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Occasion<'a> {
    /// Nothing has failed yet.
    Start,
    /// Somebody asks for all that is wrong with the machine.
    Survey,
    /// The loader found no device, and said this.
    NoDevice(&'a str),
    /// A build was refused, with this log.
    Refusal(&'a str),
    /// A crash, a hang or a lost device.
    Failure(&'a CrashReport),
}

impl<'a> Evidence<'a> {
    fn new(machine: &'a Machine, occasion: Occasion<'a>) -> Self {
        Self {
            machine,
            occasion,
            built_in: false,
            driver: None,
            device: None,
            modules: &[],
        }
    }

    /// Asks what is going to fail, before a driver starts. This is quick.
    pub fn start(machine: &'a Machine, driver: DriverChoice) -> Self {
        Self {
            built_in: driver == DriverChoice::Cpu,
            ..Self::new(machine, Occasion::Start)
        }
    }

    /// Asks what is wrong with a machine whose driver starts, recent hangs included.
    pub fn survey(machine: &'a Machine) -> Self {
        Self::new(machine, Occasion::Survey)
    }

    /// Asks why the system's loader has no device. `detail` is what it answered.
    pub(crate) fn no_device(machine: &'a Machine, detail: &'a str) -> Self {
        Self::new(machine, Occasion::NoDevice(detail))
    }

    /// Asks why a build was refused with this log.
    pub(super) fn refusal(machine: &'a Machine, log: &'a str) -> Self {
        Self::new(machine, Occasion::Refusal(log))
    }

    /// Asks what is behind a crash, a hang or a lost device.
    pub(super) fn failure(machine: &'a Machine, report: &'a CrashReport) -> Self {
        Self::new(machine, Occasion::Failure(report))
    }

    /// Names the device, so that the state of the machine's other GPUs doesn't count.
    #[must_use]
    pub fn on(mut self, driver: &'a DriverProperties, device: &'a DeviceProperties) -> Self {
        self.built_in = device.kind == DeviceKind::Cpu;
        self.driver = Some(driver);
        self.device = Some(device);
        self
    }

    /// Gives an error its diagnoses, and its report the lines of the kernel's log that bear on it.
    /// `modules` are those that were being built, if any.
    pub(crate) fn explain(
        error: &mut Error,
        machine: &Machine,
        subject: Option<(&DriverProperties, &DeviceProperties)>,
        modules: &[&Module],
    ) {
        let examine = |evidence: Evidence<'_>| {
            let evidence = Evidence {
                modules,
                ..subject.map_or(evidence.clone(), |it| evidence.on(it.0, it.1))
            };
            (evidence.diagnose(), evidence.lines_to_report())
        };
        match error {
            Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) => {
                let found = examine(Evidence::failure(machine, report));
                let report = std::sync::Arc::make_mut(report);
                // A diagnosis that no rule made comes from whoever saw the failure, and stays.
                let is_ours = |it: &Diagnosis| rules::all().any(|rule| rule.name == it.rule);
                report.diagnoses.retain(|it| !is_ours(it));
                report.diagnoses.extend(found.0);
                report.kernel_log = found.1;
            }
            Error::Build { log, diagnoses, .. } => {
                *diagnoses = examine(Evidence::refusal(machine, log)).0;
            }
            _ => {}
        }
    }

    pub(super) fn report(&self) -> Option<&'a CrashReport> {
        match self.occasion {
            Occasion::Failure(report) => Some(report),
            _ => None,
        }
    }

    /// Whether a signal of this name ended the worker.
    pub(super) fn died_of(&self, signal: &str) -> bool {
        let cause = self.report().map(|report| &report.cause);
        matches!(cause, Some(Cause::Signal { name, .. }) if name == signal)
    }

    /// What the driver or its compiler printed, from the last `marker` on.
    pub(super) fn printed(&self, marker: &str) -> Option<&'a str> {
        let texts = match self.occasion {
            Occasion::Start | Occasion::Survey => ["", ""],
            Occasion::NoDevice(text) | Occasion::Refusal(text) => [text, ""],
            Occasion::Failure(report) => [&*report.stderr, &*report.stdout],
        };
        texts
            .into_iter()
            .find_map(|text| Some(&text[text.rfind(marker)?..]))
    }

    /// The build number of Intel's driver, such as 36015 for release 25.44.
    pub(super) fn driver_build(&self) -> Option<u32> {
        match self.driver {
            _ if self.built_in => None,
            Some(driver) => Some(driver.version & 0xffff).filter(|&it| it >= Library::FIRST_BUILD),
            None => self.machine.driver()?.build(),
        }
    }

    /// Whether the device at this PCI address may be the one in question.
    pub(super) fn concerns(&self, address: &str) -> bool {
        let Some(device) = self.device else {
            return !self.built_in || address.starts_with(BUILT_IN_DOMAIN);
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

    /// The GPUs that may be the one in question.
    pub(super) fn gpus(&self) -> impl Iterator<Item = &'a Gpu> {
        let gpus = self.machine.gpus().iter();
        gpus.filter(|gpu| self.concerns(&gpu.address))
    }

    /// All that the kernel has logged about those GPUs since it started, oldest first.
    pub(super) fn logged(&self) -> impl Iterator<Item = &'a LogLine> {
        let lines = self.machine.kernel_log().unwrap_or_default().iter();
        lines.filter(|line| self.concerns(&line.address))
    }

    /// Those of the lines that can bear on the occasion. A desktop's GPU is reset now and then, and
    /// that is no reason for a bad pointer in the driver.
    pub(super) fn recently_logged(&self) -> Vec<&'a LogLine> {
        let window = match (self.occasion, self.report().map(|report| &report.cause)) {
            (Occasion::Survey, _) => BEFORE_A_SURVEY,
            (_, Some(Cause::Hang { limit })) => limit.saturating_add(BEFORE_A_FAILURE),
            (_, Some(Cause::DeviceLost { .. })) => BEFORE_A_FAILURE,
            _ if self.died_of("SIGABRT") => BEFORE_A_FAILURE,
            _ => return Vec::new(),
        };
        if !self.modules.is_empty() {
            return Vec::new();
        }
        self.logged().filter(|line| line.age <= window).collect()
    }

    /// The first lines of recent trouble, since the later ones tell only of its effects.
    pub fn lines_to_report(&self) -> Vec<String> {
        let lines = self.recently_logged().into_iter();
        let trouble = lines.filter(|line| rules::is_trouble(&line.text));
        trouble
            .take(REPORTED_LINES)
            .map(|line| line.text.clone())
            .collect()
    }
}
