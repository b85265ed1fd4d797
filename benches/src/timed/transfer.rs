//! Large copies between the application's memory and a buffer.

use anyhow::{Result, ensure};
use ze_safe::{Buffer, DriverChoice};

use super::{Sampler, time};
use crate::safe::Safe;

const BYTES: usize = 256 << 20;

/// Both ends of a transfer, with every page touched.
pub struct Transfer {
    pub job: Safe,
    buffer: Buffer<u8>,
    host: Vec<u8>,
}

impl Transfer {
    pub fn new(start: fn(DriverChoice) -> Result<Safe>, driver: DriverChoice) -> Result<Self> {
        // Intel's driver moves no bytes when it only simulates a card.
        let executes = std::env::var("ZE_TEST_DRIVER")
            .ok()
            .is_none_or(|it| it == "gpu");
        let job = start(if executes { driver } else { DriverChoice::Cpu })?;
        let buffer = job.context().device_buffer(BYTES)?;
        job.stream.fill(&buffer, 1)?;
        job.stream.synchronize()?;
        let host = vec![1; BYTES];
        Ok(Self { job, buffer, host })
    }

    pub fn upload(&mut self) -> Result<()> {
        self.job.stream.write(&self.buffer, &self.host)?;
        Ok(self.job.stream.synchronize()?)
    }

    pub fn download(&mut self) -> Result<()> {
        self.host[BYTES - 1] = 0;
        self.job.stream.read(&self.buffer, &mut self.host)?;
        ensure!(self.host[BYTES - 1] == 1, "the download moved nothing");
        Ok(())
    }
}

pub fn upload(start: fn(DriverChoice) -> Result<Safe>, driver: DriverChoice) -> Result<Sampler> {
    let mut transfer = Transfer::new(start, driver)?;
    Ok(Box::new(move || time(|| transfer.upload())))
}

pub fn download(start: fn(DriverChoice) -> Result<Safe>, driver: DriverChoice) -> Result<Sampler> {
    let mut transfer = Transfer::new(start, driver)?;
    Ok(Box::new(move || time(|| transfer.download())))
}
