//! `ze info`.

use std::fmt::{self, Display};

use serde::Serialize;
use ze_safe::__private::Bytes;
use ze_safe::info::{
    ArithmeticProperties, DeviceKind, DeviceProperties, DriverProperties, FloatAtomics, IpVersion,
    MatrixShape, Reading, Telemetry,
};
use ze_safe::{Device, Runtime};

use crate::device::DeviceOption;
use crate::failure::Failure;
use crate::output::{HEADING, Output, list, table, warn};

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
    ip_version: Option<IpVersion>,
    /// `None` if the driver doesn't report matrix units.
    matrix_shapes: Option<Vec<MatrixShape>>,
    arithmetic: ArithmeticProperties,
    sub_devices: Vec<DeviceProperties>,
    telemetry: Option<Telemetry>,
}

pub fn run(target: &DeviceOption, output: &mut Output) -> Result<(), Failure> {
    let runtime = target.builder()?.spawn()?;
    let devices = target.all(&runtime)?;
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
        ip_version: device.ip_version().ok(),
        matrix_shapes: device.matrix_shapes().ok().map(<[_]>::to_vec),
        arithmetic: device.arithmetic().clone(),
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
            let extensions = driver.properties.extensions.len();
            let rows = [
                ("Level Zero", driver.properties.api_version.to_string()),
                ("extensions", format!("{extensions}, which `--json` lists")),
            ];
            table(f, &rows)?;
            driver.devices.iter().try_for_each(|device| device.fmt(f))?;
        }
        Ok(())
    }
}

impl Display for DeviceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = &self.properties;
        let (compute, module) = (&device.compute, &device.module);
        let (number, name) = (self.number, &device.name);
        writeln!(f, "\n{HEADING}device {number}: {name}{HEADING:#}")?;
        let kind = match device.kind {
            DeviceKind::DiscreteGpu => "discrete GPU",
            DeviceKind::IntegratedGpu => "integrated GPU",
            DeviceKind::Cpu => "CPU",
            _ => "other",
        };
        let ids = format!("{:04x}:{:04x}", device.vendor_id, device.device_id);
        let pci = device
            .pci
            .iter()
            .map(|pci| match (pci.generation, pci.lanes) {
                (Some(generation), Some(lanes)) => {
                    format!("{}, PCIe {generation}.0 x{lanes}", pci.address)
                }
                _ => pci.address.clone(),
            });
        let (units, mhz) = (device.execution_units, device.clock_mhz);
        let memory = device.memory.iter();
        let memory = memory.map(|it| format!("{} {}", Bytes(it.size), it.name));
        let group_size = compute.max_total_group_size;
        let local_memory = Bytes(compute.max_local_memory.into());
        let features = [
            ("half", module.fp16),
            ("double", module.fp64),
            ("64-bit atomics", module.int64_atomics),
        ];
        let arithmetic = [
            ("integer dot products", self.arithmetic.integer_dot_product),
            ("bfloat16 conversions", self.arithmetic.bf16_conversions),
        ];
        let has_or_lacks = |(name, has)| format!("{}{name}", if has { "" } else { "no " });
        let features = features.map(has_or_lacks);
        let kernels = format!("SPIR-V {}, {}", module.spirv_version, list(features));
        let engines = device.queue_groups.iter().map(|it| {
            let kind = if it.compute { "compute" } else { "copy" };
            format!("{} {kind}", it.engines)
        });
        let sub_devices = self.sub_devices.iter().map(|it| &it.name);
        let rows = [
            ("kind", format!("{kind}, {ids}")),
            ("model", list(self.model)),
            ("IP version", list(self.ip_version)),
            ("UUID", device.uuid.to_string()),
            ("PCI", list(pci)),
            ("compute", format!("{units} execution units at {mhz} MHz")),
            ("memory", list(memory)),
            (
                "caches",
                list(device.caches.iter().map(|it| Bytes(it.size))),
            ),
            ("group size", format!("up to {group_size}")),
            ("sub-groups", list(&compute.sub_group_sizes)),
            ("local memory", local_memory.to_string()),
            ("kernels", kernels),
            ("arithmetic", list(arithmetic.map(has_or_lacks))),
            ("f16 atomics", atomics(self.arithmetic.fp16_atomics)),
            ("f32 atomics", atomics(self.arithmetic.fp32_atomics)),
            ("f64 atomics", atomics(self.arithmetic.fp64_atomics)),
            ("matrix units", matrix_units(self.matrix_shapes.as_deref())),
            ("engines", list(engines)),
            ("sub-devices", list(sub_devices)),
        ];
        table(f, &rows)?;
        match &self.telemetry {
            Some(telemetry) if *telemetry != Telemetry::default() => show_telemetry(f, telemetry),
            _ => table(f, &[("sensors", "none that this driver offers".into())]),
        }
    }
}

fn atomics(has: FloatAtomics) -> String {
    let operations = [
        (
            "load and store",
            has.global_load_store,
            has.local_load_store,
        ),
        ("add", has.global_add, has.local_add),
        ("min and max", has.global_min_max, has.local_min_max),
    ];
    list(operations.iter().filter_map(|it| match *it {
        (name, true, true) => Some(name.into()),
        (name, true, false) => Some(format!("{name} in global memory")),
        (name, false, true) => Some(format!("{name} in local memory")),
        (_, false, false) => None,
    }))
}

/// Shows each shape on a line of its own.
fn matrix_units(shapes: Option<&[MatrixShape]>) -> String {
    match shapes {
        None => "not reported by this driver".into(),
        Some([]) => "none".into(),
        Some(shapes) => Vec::from_iter(shapes.iter().map(ToString::to_string)).join("\n"),
    }
}

fn show_telemetry(f: &mut fmt::Formatter<'_>, telemetry: &Telemetry) -> fmt::Result {
    let readings = |all: &[Reading], unit| {
        let show = |it: &Reading| format!("{:.0} {unit} ({})", it.value, it.sensor);
        list(all.iter().map(show))
    };
    let memory = telemetry.memory.iter();
    let memory = memory.map(|it| format!("{} of {}", Bytes(it.used), Bytes(it.size)));
    let rows = [
        ("in use", list(memory)),
        ("temperature", readings(&telemetry.temperatures, "°C")),
        ("power", readings(&telemetry.power, "W")),
        ("frequency", readings(&telemetry.frequencies, "MHz")),
        ("BARs", list(telemetry.bars.iter().map(|it| Bytes(it.size)))),
    ];
    table(f, &rows)
}
