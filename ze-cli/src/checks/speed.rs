//! Measures a device's latency and bandwidth, through a worker. Each figure is a median.

use std::fmt::{self, Display};
use std::time::Instant;

use serde::Serialize;

use super::values::{TestDevice, expect, pattern};
use crate::failure::Failure;
use crate::output::table;

const LAUNCHES: usize = 200;
const ROUNDS: usize = 5;
const TRANSFER_BYTES: usize = 32 << 20;

#[derive(Serialize)]
pub struct Speed {
    /// The time that the caller spends in one launch of a long series.
    launch_us: f64,
    /// The time from a launch until the caller knows that it has finished.
    launch_and_wait_us: f64,
    upload_gb_per_s: f64,
    download_gb_per_s: f64,
    device_copy_gb_per_s: f64,
}

pub fn measure(tested: &TestDevice) -> Result<Speed, Failure> {
    let stream = tested.context.stream()?;
    let (count, counter) = (tested.module()?.kernel("count")?, stream.upload(&[0u32])?);
    let launch = || stream.launch(&count, 1, (&counter,));
    let wait = |submitted: ze_safe::Result<()>| submitted.and_then(|()| stream.synchronize());
    let round_trip = median(LAUNCHES, || wait(launch()))?;
    let submission = median(LAUNCHES, launch)?;
    expect(&stream.download(&counter)?, &[2 * LAUNCHES as u32])?;

    let values = pattern(TRANSFER_BYTES / size_of::<u32>());
    let mut back = vec![0; values.len()];
    let (first, second) = (stream.upload(&back)?, stream.upload(&back)?);
    let upload = median(ROUNDS, || wait(stream.write(&first, &values)))?;
    let copy = median(ROUNDS, || wait(stream.copy(&first, &second)))?;
    let download = median(ROUNDS, || stream.read(&second, &mut back))?;
    expect(&back, &values)?;

    let rate = |seconds: f64| TRANSFER_BYTES as f64 / seconds / 1e9;
    Ok(Speed {
        launch_us: submission * 1e6,
        launch_and_wait_us: round_trip * 1e6,
        upload_gb_per_s: rate(upload),
        download_gb_per_s: rate(download),
        device_copy_gb_per_s: rate(copy),
    })
}

/// Runs `work` repeatedly, and returns its median time in seconds.
fn median(times: usize, mut work: impl FnMut() -> ze_safe::Result<()>) -> ze_safe::Result<f64> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    let mut durations = (0..times).map(time).collect::<Result<Vec<_>, _>>()?;
    durations.sort();
    Ok(durations[times / 2].as_secs_f64())
}

impl Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |gb_per_s: f64| format!("{gb_per_s:.1} GB/s");
        let round_trip = self.launch_and_wait_us;
        let rows = [
            ("launch", format!("{:.2} µs", self.launch_us)),
            ("launch + wait", format!("{round_trip:.1} µs")),
            ("upload", rate(self.upload_gb_per_s)),
            ("download", rate(self.download_gb_per_s)),
            ("device copy", rate(self.device_copy_gb_per_s)),
        ];
        table(f, &rows)
    }
}
