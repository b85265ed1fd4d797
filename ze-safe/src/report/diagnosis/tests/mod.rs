//! Tests of the diagnosis rules, on fake machines that are folders of `sys`, `dev` and `proc`
//! files.

mod bar;
mod build;
mod crash;
mod no_device;
mod reset;

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use super::{Evidence, Machine, rules};
use crate::types::info::{
    DeviceKind, DeviceProperties, DriverProperties, MemoryProperties, PciProperties,
};
use crate::types::{Bytes, Cause, CrashReport, Diagnosis, DriverChoice};

const CARD: &str = "0000:03:00.0";
const INTEGRATED: &str = "0000:00:02.0";
const A770: u16 = 0x56a0;
const B580: u16 = 0xe20b;
const IRIS_XE: u16 = 0x9a49;
const SMALL: u64 = 256 << 20;
const LARGE: u64 = 16 << 30;
const UPTIME: Duration = Duration::from_secs(1_000_000);

/// A temporary folder that holds the files of a fake machine.
struct FakeMachine(tempfile::TempDir);

impl FakeMachine {
    /// A loader, a driver of this build, a readable kernel log, and a PCI bus with no GPU.
    fn with_driver(build: u32) -> Self {
        let driver = format!("usr/lib/libze_intel_gpu.so.1.6.{build}");
        let fake = Self(tempfile::tempdir().unwrap())
            .file("proc/sys/kernel/osrelease", "6.6.0-1-generic\n")
            .file("sys/bus/pci/devices/0000:00:00.0/class", "0x060000\n")
            .file("sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086\n")
            .file("dev/kmsg", "6,1,0,-;Linux version 6.6.0\n SUBSYSTEM=none\n")
            .file("usr/lib/libze_loader.so.1", "")
            .file(&driver, "");
        symlink(
            fake.path(&driver),
            fake.path("usr/lib/libze_intel_gpu.so.1"),
        )
        .unwrap();
        fake
    }

    /// An A770 with Resizable BAR, beside an integrated GPU, under driver 25.35.
    fn healthy() -> Self {
        Self::with_driver(35096)
            .gpu(INTEGRATED, IRIS_XE, "i915", SMALL)
            .gpu(CARD, A770, "i915", LARGE)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn file(self, path: &str, text: &str) -> Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    fn without(self, path: &str) -> Self {
        let path = self.path(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
        self
    }

    /// Adds a GPU, which `module` drives unless that is empty.
    fn gpu(self, address: &str, id: u16, module: &str, bar: u64) -> Self {
        let folder = format!("sys/bus/pci/devices/{address}");
        let start = 0x40_0000_0000;
        let resource = format!(
            "0x00000000a0000000 0x00000000a0ffffff 0x0000000000140204\n\
             0x0000000000000000 0x0000000000000000 0x0000000000000000\n\
             {start:#018x} {:#018x} 0x000000000014220c\n",
            start + bar - 1
        );
        let fake = self
            .file(&format!("{folder}/class"), "0x030000\n")
            .file(&format!("{folder}/vendor"), "0x8086\n")
            .file(&format!("{folder}/device"), &format!("{id:#06x}\n"))
            .file(&format!("{folder}/resource"), &resource);
        if !module.is_empty() {
            let link = fake.path(&format!("{folder}/driver"));
            symlink(format!("../../../bus/pci/drivers/{module}"), link).unwrap();
        }
        match module {
            "i915" | "xe" => fake.file("dev/dri/renderD128", ""),
            _ => fake,
        }
    }

    fn logged(self, seconds_ago: u64, line: &str) -> Self {
        let time = (UPTIME - Duration::from_secs(seconds_ago)).as_micros();
        let log = fs::File::options().append(true).open(self.path("dev/kmsg"));
        writeln!(log.unwrap(), "5,2,{time},-;{line}").unwrap();
        self
    }

    fn machine(&self) -> Machine {
        let mut machine = Machine::at(self.0.path().to_owned());
        machine.uptime = Some(UPTIME);
        machine
    }

    fn no_device(&self) -> Vec<Diagnosis> {
        Evidence::no_device(&self.machine(), "zeInit failed").diagnose()
    }

    fn at_start(&self) -> Vec<Diagnosis> {
        Evidence::start(&self.machine(), DriverChoice::System).diagnose()
    }

    fn survey(&self) -> Vec<Diagnosis> {
        Evidence::survey(&self.machine()).diagnose()
    }

    /// Diagnoses a failure of the A770 under driver 25.35.
    fn failure(&self, report: &CrashReport) -> Vec<Diagnosis> {
        self.failure_on(&device(CARD), report)
    }

    fn failure_on(&self, device: &DeviceProperties, report: &CrashReport) -> Vec<Diagnosis> {
        let machine = self.machine();
        let evidence = Evidence::failure(&machine, report);
        evidence.on(&driver(35096), device).diagnose()
    }
}

fn driver(build: u32) -> DriverProperties {
    DriverProperties {
        version: 0x0103_0000 + build,
        ..Default::default()
    }
}

fn device(address: &str) -> DeviceProperties {
    DeviceProperties {
        kind: match address {
            CARD => DeviceKind::DiscreteGpu,
            INTEGRATED => DeviceKind::IntegratedGpu,
            _ => DeviceKind::Cpu,
        },
        memory: vec![MemoryProperties {
            size: LARGE,
            ..Default::default()
        }],
        pci: Some(PciProperties {
            address: address.to_owned(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn signal(name: &str) -> CrashReport {
    CrashReport::new(Cause::Signal {
        number: 0,
        name: name.to_owned(),
        code: Some(1),
        address: None,
    })
}

fn device_lost() -> CrashReport {
    CrashReport::new(Cause::DeviceLost {
        detail: String::new(),
    })
}

/// Asserts that only this rule matches, and that its cause or help contains `text`.
#[track_caller]
fn assert_only(diagnoses: Vec<Diagnosis>, rule: &str, text: &str) -> Diagnosis {
    let [found] = <[_; 1]>::try_from(diagnoses).expect("exactly one rule matches");
    assert_eq!(found.rule, rule);
    assert!(
        found.cause.contains(text) || found.help.contains(text),
        "{found:#?}"
    );
    found
}

#[test]
fn healthy_machines_get_no_diagnosis() {
    let laptop = FakeMachine::with_driver(24595).gpu(INTEGRATED, IRIS_XE, "i915", SMALL);
    let lunar_lake = FakeMachine::with_driver(39122).gpu(INTEGRATED, 0x64a0, "xe", SMALL);
    let battlemage = FakeMachine::with_driver(39122).gpu(CARD, B580, "xe", LARGE);
    let unprivileged = FakeMachine::healthy().without("dev/kmsg");
    for fake in [
        FakeMachine::healthy(),
        laptop,
        lunar_lake,
        battlemage,
        unprivileged,
    ] {
        assert_eq!(fake.at_start(), []);
        assert_eq!(fake.survey(), []);
    }
}

#[test]
fn there_is_no_diagnosis_when_no_rule_matches() {
    let fake = FakeMachine::healthy();
    assert_eq!(fake.no_device(), []);
    for name in ["SIGSEGV", "SIGBUS", "SIGABRT", "SIGKILL"] {
        assert_eq!(fake.failure(&signal(name)), []);
    }
    assert_eq!(fake.failure(&device_lost()), []);
}

#[test]
fn corrupt_files_match_no_rule() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "0x", "f", "0", "é", ",", ";", ".", " ", "\n", "xe ", "i915 ",
    ];
    for _ in 0..100 {
        let mut text = || {
            (0..40)
                .map(|_| random.choice(pieces).unwrap())
                .collect::<String>()
        };
        let fake = FakeMachine::with_driver(35096)
            .gpu(CARD, A770, "i915", LARGE)
            .file("dev/kmsg", &format!("1,1,1,-;xe {}", text()))
            .file("etc/ld.so.cache", &text())
            .file("proc/sys/kernel/osrelease", &text())
            .file(&format!("sys/bus/pci/devices/{CARD}/resource"), &text());
        assert_eq!(fake.survey(), []);
        assert_eq!(fake.no_device(), []);
    }
}

#[test]
fn every_rule_has_a_name_of_its_own_and_a_public_source() {
    let mut names = HashSet::new();
    for rule in rules::all() {
        assert!(names.insert(rule.name), "{}", rule.name);
        assert!(rule.source.starts_with("https://"), "{}", rule.name);
    }
}

#[test]
fn sizes_are_shown_as_people_write_them() {
    let shown = [8, 1536, SMALL, 16_225_243_136].map(|size| Bytes(size).to_string());
    assert_eq!(shown, ["8 bytes", "1.5 KiB", "256 MiB", "15.1 GiB"]);
}
