//! A made-up machine, on which the CPU device is an Arc A770.

use std::fs;

use tempfile::TempDir;
use ze_isolate::Builder;

/// The CPU device's PCI address.
pub const ADDRESS: &str = "ffff:00:00.0";

pub struct Machine(TempDir);

impl Machine {
    /// One whose sysfs can't be read.
    pub fn blank() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One without Resizable BAR.
    pub fn with_small_bar() -> Self {
        let machine = Self::blank();
        let resource = "0x0 0x0 0x0\n0x0 0x0 0x0\n0x4000000000 0x400fffffff 0x14220c\n";
        for (name, text) in [
            ("class", "0x030000"),
            ("vendor", "0x8086"),
            ("device", "0x56a0"),
            ("resource", resource),
        ] {
            machine.write(&format!("sys/bus/pci/devices/{ADDRESS}/{name}"), text);
        }
        machine
    }

    /// One whose kernel has just logged these lines, whenever it is asked.
    pub fn with_log(lines: &[String]) -> Self {
        let machine = Self::blank();
        let records = lines
            .iter()
            .map(|line| format!("5,1,{},-;{line}\n", u64::MAX));
        machine.write("dev/kmsg", &records.collect::<String>());
        machine
    }

    /// Has a builder's workers, and their diagnoses, see this machine.
    pub fn under(&self, builder: Builder) -> Builder {
        builder.env("ZE_SAFE_SYSROOT", self.0.path())
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
