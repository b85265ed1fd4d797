//! The `--device` option.

use std::str::FromStr;

use ze_isolate::Builder;
use ze_safe::{Device, DriverChoice, Runtime};

use crate::failure::{Failure, InputError};
use crate::output::list;

#[derive(clap::Args)]
pub struct DeviceOption {
    /// The built-in CPU device, the best GPU, or a number from `ze info` [default: the best GPU,
    /// unless ZE_SAFE_DRIVER=cpu]
    #[arg(long, value_name = "cpu|gpu|N")]
    device: Option<Choice>,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Cpu,
    Gpu,
    Number(usize),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            number => number
                .parse()
                .map(Self::Number)
                .map_err(|_| "give `cpu`, `gpu` or a number from `ze info`"),
        }
    }
}

impl DeviceOption {
    pub fn driver(&self) -> ze_safe::Result<DriverChoice> {
        match self.device {
            Some(Choice::Cpu) => Ok(DriverChoice::Cpu),
            Some(Choice::Gpu) => Ok(DriverChoice::System),
            Some(Choice::Number(_)) | None => DriverChoice::from_env(),
        }
    }

    /// A builder for a worker with the chosen driver.
    pub fn builder(&self) -> ze_safe::Result<Builder> {
        Ok(Builder::new().driver(self.driver()?))
    }

    /// Returns the chosen device, for a command that uses only one.
    pub fn pick(&self, runtime: &Runtime) -> Result<Device, Failure> {
        let device = match self.device {
            Some(Choice::Number(number)) => numbered(runtime, number)?,
            _ => runtime.default_device()?,
        };
        if self.device == Some(Choice::Gpu) && !device.properties().kind.is_gpu() {
            let problem = format!("the loader found no GPU, only {}", device.name());
            return Err(InputError::new(problem, "run `ze doctor`, or choose `--device 0`").into());
        }
        Ok(device)
    }

    /// The devices to report on, with their numbers: all of them, unless a number was given.
    pub fn all(&self, runtime: &Runtime) -> Result<Vec<(usize, Device)>, InputError> {
        match self.device {
            Some(Choice::Number(number)) => Ok(vec![(number, numbered(runtime, number)?)]),
            _ => Ok(runtime.devices().into_iter().enumerate().collect()),
        }
    }
}

fn numbered(runtime: &Runtime, number: usize) -> Result<Device, InputError> {
    let devices = runtime.devices();
    devices.get(number).cloned().ok_or_else(|| {
        let named = devices
            .iter()
            .enumerate()
            .map(|(number, it)| format!("{number}: {}", it.name()));
        InputError::new(
            format!("there is no device {number}"),
            format!("the devices are {}", list(named)),
        )
    })
}
