//! Runs a workload on the CPU device.

use std::time::Duration;

use anyhow::Result;
use ze_safe::{DriverChoice, Grid, Runtime, Spirv};

use crate::timing::best_time;
use crate::workloads::Workload;

/// What a kernel's output buffer holds before the launch.
#[derive(Clone, Copy)]
pub enum Output {
    Zeroed,
    /// Nothing has ever written it.
    Fresh,
}

/// Returns the best time and the output. Each call has its own runtime, since a kernel that fails a
/// check loses its context.
pub fn run(
    spirv: &[u8],
    workload: &Workload,
    output: Output,
    runs: usize,
) -> Result<(Duration, Vec<f32>)> {
    let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
    let context = runtime.default_device()?.context()?;
    #[allow(unsafe_code)]
    // SAFETY: the CPU device stops a kernel before any access that is out of bounds.
    let module = context.module(&unsafe { Spirv::parse(spirv)?.trusted() })?;
    let (stream, kernel) = (context.stream()?, module.kernel(workload.name)?);
    let allocate = |_| match output {
        Output::Zeroed => stream.upload(&vec![0f32; workload.expected.len()]),
        Output::Fresh => context.unzeroed_device_buffer(workload.expected.len()),
    };
    let outputs = (0..runs).map(allocate).collect::<Result<Vec<_>, _>>()?;
    let mut unused = outputs.iter();
    let (a, b) = (
        stream.upload(&workload.inputs[0])?,
        stream.upload(&workload.inputs[1])?,
    );
    let grid = Grid::from(workload.work_items).with_group_size(workload.group_size);
    stream.synchronize()?;
    let time = best_time(runs, || {
        let out = unused.next().expect("each run has an output");
        stream.launch(&kernel, grid, (out, &a, &b, workload.number))?;
        Ok(stream.synchronize()?)
    })?;
    Ok((time, stream.download(&outputs[0])?))
}
