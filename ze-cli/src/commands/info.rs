//! `ze info`.

use std::fmt::{self, Display};

use serde::Serialize;
use ze_safe::__private::Bytes;
use ze_safe::info::{DeviceKind, DeviceProperties, DriverProperties, Reading, Telemetry};
use ze_safe::{Device, Runtime};

use crate::device::DeviceOption;
use crate::failure::Failure;
use crate::output::{HEADING, Output, list, row, warn};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: DeviceOption,
}

#[derive(Serialize)]
struct Report {
    drivers: Vec<DriverReport>,
}

#[derive(Serialize)]
struct DriverReport {
    release: String,
    #[serde(flatten)]
    properties: DriverProperties,
    devices: Vec<DeviceReport>,
}

#[derive(Serialize)]
struct DeviceReport {
    number: usize,
    model: Option<&'static str>,
    #[serde(flatten)]
    properties: DeviceProperties,
    sub_devices: Vec<DeviceProperties>,
    telemetry: Option<Telemetry>,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let runtime = self.target.builder()?.spawn()?;
        let devices = self.target.all(&runtime)?;
        let drivers = runtime.drivers().into_iter().map(|driver| {
            let own = devices
                .iter()
                .filter(|it| it.1.driver().properties() == driver.properties());
            DriverReport {
                release: driver.properties().release(),
                properties: driver.properties().clone(),
                devices: own
                    .map(|(number, device)| describe(&runtime, *number, device))
                    .collect(),
            }
        });
        output.report(&Report {
            drivers: drivers.collect(),
        })
    }
}

fn describe(runtime: &Runtime, number: usize, device: &Device) -> DeviceReport {
    // Reading sensors crashes some drivers. The other properties are still shown then.
    let telemetry = runtime.recover().and_then(|()| device.telemetry());
    if let Some(report) = telemetry.as_ref().err().and_then(ze_safe::Error::report) {
        warn(format_args!(
            "could not read the sensors of device {number}: {report}"
        ));
    }
    DeviceReport {
        number,
        model: model(device.properties()),
        properties: device.properties().clone(),
        sub_devices: device
            .sub_devices()
            .iter()
            .map(|it| it.properties().clone())
            .collect(),
        telemetry: telemetry.ok(),
    }
}

/// Returns the card's product name. A driver that simulates a card reports only its PCI id.
fn model(device: &DeviceProperties) -> Option<&'static str> {
    Some(match (device.vendor_id, device.device_id) {
        (0x8086, 0x56a0) => "Arc A770",
        (0x8086, 0x56a1) => "Arc A750",
        (0x8086, 0x56a2) => "Arc A580",
        (0x8086, 0x56a5) => "Arc A380",
        (0x8086, 0x56a6) => "Arc A310",
        (0x8086, 0xe20b) => "Arc B580",
        (0x8086, 0xe20c) => "Arc B570",
        _ => return None,
    })
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, driver) in self.drivers.iter().enumerate() {
            let gap = if position == 0 { "" } else { "\n" };
            writeln!(f, "{gap}{HEADING}driver {}{HEADING:#}", driver.release)?;
            row(f, "Level Zero", driver.properties.api_version)?;
            let extensions = driver.properties.extensions.len();
            row(
                f,
                "extensions",
                format_args!("{extensions}, which `--json` lists"),
            )?;
            driver.devices.iter().try_for_each(|device| device.fmt(f))?;
        }
        Ok(())
    }
}

impl Display for DeviceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = &self.properties;
        let DeviceProperties {
            compute, module, ..
        } = device;
        writeln!(
            f,
            "\n{HEADING}device {}: {}{HEADING:#}",
            self.number, device.name
        )?;
        let kind = match device.kind {
            DeviceKind::DiscreteGpu => "discrete GPU",
            DeviceKind::IntegratedGpu => "integrated GPU",
            DeviceKind::Cpu => "CPU",
            _ => "other",
        };
        row(
            f,
            "kind",
            format_args!("{kind}, {:04x}:{:04x}", device.vendor_id, device.device_id),
        )?;
        row(f, "model", list(self.model))?;
        row(f, "UUID", device.uuid)?;
        if let Some(pci) = &device.pci {
            let link = pci
                .generation
                .zip(pci.lanes)
                .map(|it| format!("PCIe {}.0 x{}", it.0, it.1));
            row(
                f,
                "PCI",
                list([pci.address.clone()].into_iter().chain(link)),
            )?;
        }
        row(
            f,
            "compute",
            format_args!(
                "{} execution units at {} MHz",
                device.execution_units, device.clock_mhz
            ),
        )?;
        row(
            f,
            "memory",
            list(
                device
                    .memory
                    .iter()
                    .map(|it| format!("{} {}", Bytes(it.size), it.name)),
            ),
        )?;
        row(
            f,
            "caches",
            list(device.caches.iter().map(|it| Bytes(it.size))),
        )?;
        row(
            f,
            "group size",
            format_args!("up to {}", compute.max_total_group_size),
        )?;
        row(f, "sub-groups", list(&compute.sub_group_sizes))?;
        row(f, "local memory", Bytes(compute.max_local_memory.into()))?;
        let features = [
            ("half", module.fp16),
            ("double", module.fp64),
            ("64-bit atomics", module.int64_atomics),
        ];
        let features =
            features.map(|(name, has)| format!("{}{name}", if has { "" } else { "no " }));
        row(
            f,
            "kernels",
            format_args!("SPIR-V {}, {}", module.spirv_version, list(features)),
        )?;
        let engines = device.queue_groups.iter();
        row(
            f,
            "engines",
            list(engines.map(|it| {
                format!(
                    "{} {}",
                    it.engines,
                    if it.compute { "compute" } else { "copy" }
                )
            })),
        )?;
        row(
            f,
            "sub-devices",
            list(self.sub_devices.iter().map(|it| &it.name)),
        )?;
        match self
            .telemetry
            .as_ref()
            .filter(|it| **it != Telemetry::default())
        {
            Some(telemetry) => show_telemetry(f, telemetry),
            None => row(f, "sensors", "none that this driver offers"),
        }
    }
}

fn show_telemetry(f: &mut fmt::Formatter<'_>, telemetry: &Telemetry) -> fmt::Result {
    let readings = |all: &[Reading], unit| {
        list(
            all.iter()
                .map(|it| format!("{:.0} {unit} ({})", it.value, it.sensor)),
        )
    };
    row(
        f,
        "in use",
        list(
            telemetry
                .memory
                .iter()
                .map(|it| format!("{} of {}", Bytes(it.used), Bytes(it.size))),
        ),
    )?;
    row(f, "temperature", readings(&telemetry.temperatures, "°C"))?;
    row(f, "power", readings(&telemetry.power, "W"))?;
    row(f, "frequency", readings(&telemetry.frequencies, "MHz"))?;
    row(
        f,
        "BARs",
        list(telemetry.bars.iter().map(|it| Bytes(it.size))),
    )
}
