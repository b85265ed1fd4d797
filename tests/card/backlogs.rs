//! A worker's watchdog lets a backlog run for longer than the wait time-out.

use std::time::Duration;

use ze_safe::DriverChoice;
use ze_workspace::Gpu;

use crate::{KERNELS, on_card};

#[test]
fn wait_behind_another_streams_long_backlog_is_not_a_hang() {
    on_card(&[("ZE_CARD_SLOW", "add=50")], || {
        let builder = ze_isolate::Builder::new().driver(DriverChoice::System);
        let gpu = Gpu::of(builder.wait_timeout(Duration::from_millis(600)).spawn()?)?;
        let (add, other) = (gpu.kernel(KERNELS, "add")?, gpu.context.stream()?);
        let (sum, kept) = (gpu.stream.upload(&[0u32])?, other.upload(&[7u32])?);
        for _ in 0..31 {
            gpu.stream.launch(&add, 1, (&sum, 1u32))?;
        }
        other.launch(&add, 1, (&kept, 1u32))?;
        assert_eq!(other.download(&kept)?, [8]);
        assert_eq!(gpu.stream.download(&sum)?, [31]);
        Ok(())
    });
}
