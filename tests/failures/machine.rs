//! A fake machine, whose sysfs and kernel log describe the CPU device as an Arc A770.

use std::fs;

use tempfile::TempDir;
use ze_isolate::Builder;

/// The CPU device's PCI address.
pub const ADDRESS: &str = "ffff:00:00.0";

pub struct Machine(TempDir);

impl Machine {
    /// A machine with no sysfs and no kernel log.
    pub fn blank() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A machine whose card has no Resizable BAR.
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

    /// A machine whose kernel log has these lines. They are dated in the future, so they always
    /// count as recent.
    pub fn with_log(lines: &[String]) -> Self {
        let machine = Self::blank();
        let records = lines
            .iter()
            .map(|line| format!("5,1,{},-;{line}\n", u64::MAX));
        machine.write("dev/kmsg", &records.collect::<String>());
        machine
    }

    /// Makes the diagnosis of a builder's workers read this machine instead of the real one.
    pub fn apply_to(&self, builder: Builder) -> Builder {
        builder.env("ZE_SAFE_SYSROOT", self.0.path())
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
