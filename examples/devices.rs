//! Lists the drivers and their devices.

#![forbid(unsafe_code)]

mod common;

use ze_safe::{Device, Error, Result};

fn main() -> Result<()> {
    let runtime = common::spawn()?;
    for driver in runtime.drivers() {
        let properties = driver.properties();
        println!(
            "driver {}, Level Zero {}",
            properties.release(),
            properties.api_version
        );
        driver.devices().iter().try_for_each(describe)?;
    }

    // Environment variables can change the order of devices, so store a UUID to remember a device.
    let default = runtime.default_device()?;
    assert_eq!(runtime.device_by_uuid(default.properties().uuid)?, default);
    println!("\nThe default is {}.", default.name());
    Ok(())
}

fn describe(device: &Device) -> Result<()> {
    let properties = device.properties();
    let memory: u64 = properties.memory.iter().map(|memory| memory.size).sum();
    println!("\n  {} ({:?})", device.name(), properties.kind);
    println!("    uuid         {}", properties.uuid);
    println!("    memory       {} MiB", memory >> 20);
    println!(
        "    group size   up to {}",
        properties.compute.max_total_group_size
    );
    println!(
        "    double       {}",
        if properties.module.fp64 { "yes" } else { "no" }
    );
    for sub_device in device.sub_devices() {
        println!("    sub-device   {}", sub_device.name());
    }
    match device.telemetry() {
        Ok(telemetry) => {
            for memory in telemetry.memory {
                println!("    in use       {} MiB", memory.used >> 20);
            }
            for reading in telemetry.temperatures {
                println!(
                    "    temperature  {:.0} °C ({})",
                    reading.value, reading.sensor
                );
            }
        }
        Err(Error::Unsupported { .. }) => println!("    sensors      none"),
        Err(error) => return Err(error),
    }
    Ok(())
}
