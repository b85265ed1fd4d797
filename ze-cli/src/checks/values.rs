//! Tests whose results are known. Each compares every value, so they fail on a driver that accepts
//! work without executing it.

use std::fmt::Debug;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use ze_safe::{Arg, Context, Device, Engine, Error, Grid, Module, Runtime, Spirv, Stream};

use super::Check;
use crate::failure::Failure;

const KERNELS: &[u8] = include_bytes!("selftest.spv");
/// Elements in a test's buffers.
const LENGTH: usize = 1 << 16;
const GROUP: usize = 64;

/// A test. On success, it returns a short description of what it did.
pub type Test = fn(&TestDevice) -> Result<String, Failure>;

/// The tests that any usable device must pass.
pub const BASIC: &[(&str, Test)] = &[("copy", copy), ("build", build), ("launch", launch)];

pub const THOROUGH: &[(&str, Test)] = &[
    ("fill", fill),
    ("host memory", host_memory),
    ("local memory", local_memory),
    ("events", events),
    ("recovery", recovery),
];

/// A device to test.
pub struct TestDevice {
    runtime: Runtime,
    pub context: Context,
    module: std::cell::OnceCell<Module>,
}

impl TestDevice {
    pub fn new(runtime: &Runtime, device: &Device) -> ze_safe::Result<Self> {
        Ok(Self {
            runtime: runtime.clone(),
            context: device.context()?,
            module: Default::default(),
        })
    }

    /// Runs a test, in a new worker if the previous test crashed the old one.
    pub fn check(&self, name: &'static str, test: Test) -> Check {
        let recovered = self.runtime.recover().map_err(Failure::from);
        Check::of(name, recovered.and_then(|()| test(self)))
    }

    pub fn module(&self) -> ze_safe::Result<&Module> {
        if let Some(module) = self.module.get() {
            return Ok(module);
        }
        let module = self.context.module(&Spirv::parse(KERNELS)?)?;
        Ok(self.module.get_or_init(|| module))
    }
}

pub fn expect<T: PartialEq + Debug>(found: &[T], expected: &[T]) -> Result<(), Failure> {
    let wrong = || (0..expected.len()).filter(|&it| found.get(it) != expected.get(it));
    let Some(first) = wrong().next() else {
        return Ok(());
    };
    let mut text = format!(
        "{} of {} values are wrong: number {first} is {:?}, and should be {:?}",
        wrong().count(),
        expected.len(),
        found[first],
        expected[first]
    );
    if std::env::var("SetCommandStreamReceiver").is_ok_and(|it| it != "0" && it != "-1") {
        text += "\n  likely: SetCommandStreamReceiver makes the driver simulate a GPU that executes nothing";
    }
    Err(Failure::Wrong(text))
}

/// Returns distinct, non-zero numbers, so that memory which was never written can't pass a test.
pub fn pattern(length: usize) -> Vec<u32> {
    (1..=length as u32)
        .map(|it| it.wrapping_mul(0x9e37_79b9))
        .collect()
}

fn copy(tested: &TestDevice) -> Result<String, Failure> {
    let stream = tested.context.stream()?;
    // A driver makes small and large copies in different ways.
    for length in [2, 32 * LENGTH] {
        let values = pattern(length);
        let duplicate = tested.context.device_buffer(length)?;
        stream.copy(&stream.upload(&values)?, &duplicate)?;
        expect(&stream.download(&duplicate)?, &values)?;
    }
    Ok("8 bytes and 8 MiB, to the device, within it and back".into())
}

fn build(tested: &TestDevice) -> Result<String, Failure> {
    let start = Instant::now();
    let kernels = tested.module()?.kernel_names().len();
    Ok(format!(
        "{kernels} kernels in {} ms",
        start.elapsed().as_millis()
    ))
}

/// Computes `2x + y` in place, and checks it.
fn scale_add(
    tested: &TestDevice,
    stream: &Stream,
    interrupt: impl FnOnce(&[&dyn ze_safe::AnyBuffer]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let ramp = |slope: f32| (1..=LENGTH).map(|it| slope * it as f32).collect::<Vec<_>>();
    let kernel = tested.module()?.kernel("scale_add")?;
    let (x, y) = (stream.upload(&ramp(1.0))?, stream.upload(&ramp(3.0))?);
    interrupt(&[&x, &y])?;
    stream.launch(&kernel, LENGTH, (2.0f32, &x, &y))?;
    expect(&stream.download(&y)?, &ramp(5.0))
}

fn launch(tested: &TestDevice) -> Result<String, Failure> {
    scale_add(tested, &tested.context.stream()?, |_| Ok(()))?;
    Ok(format!("{LENGTH} results are right"))
}

fn fill(tested: &TestDevice) -> Result<String, Failure> {
    for engine in [Engine::Compute, Engine::Copy] {
        let stream = tested.context.stream_on(engine)?;
        let buffer = tested.context.device_buffer::<u16>(LENGTH)?;
        let mut expected = vec![0; LENGTH];
        // Some drivers have filled two-byte patterns wrongly at certain offsets.
        stream.fill(&buffer.slice(3..LENGTH - 5)?, 0xbeef)?;
        expected[3..LENGTH - 5].fill(0xbeef);
        expect(&stream.download(&buffer)?, &expected)?;
    }
    Ok("part of a zeroed buffer, on the compute and copy engines".into())
}

fn host_memory(tested: &TestDevice) -> Result<String, Failure> {
    let (context, values) = (&tested.context, pattern(LENGTH));
    let (host, shared) = (context.host_buffer(LENGTH)?, context.shared_buffer(LENGTH)?);
    host.write()?.copy_from_slice(&values);
    context.stream()?.copy(&host, &shared)?;
    expect(&shared.read()?, &values)?;
    Ok("from a host buffer to a shared one".into())
}

fn local_memory(tested: &TestDevice) -> Result<String, Failure> {
    let (stream, values) = (tested.context.stream()?, pattern(LENGTH));
    let sums = tested.context.device_buffer::<u32>(LENGTH / GROUP)?;
    let arguments = (&stream.upload(&values)?, &sums, Arg::local::<u32>(GROUP));
    let grid = Grid::groups([sums.len()], [GROUP]);
    stream.launch(&tested.module()?.kernel("group_sums")?, grid, arguments)?;
    let sum = |group: &[u32]| group.iter().fold(0, |sum: u32, &it| sum.wrapping_add(it));
    expect(
        &stream.download(&sums)?,
        &values.chunks(GROUP).map(sum).collect::<Vec<_>>(),
    )?;
    Ok(format!("{} sums across barriers", sums.len()))
}

fn events(tested: &TestDevice) -> Result<String, Failure> {
    let (first, second) = (tested.context.stream()?, tested.context.stream()?);
    let count = tested.module()?.kernel("count")?;
    let (counter, host_event) = (first.upload(&[40u32])?, tested.context.event());
    first.synchronize()?;
    let promise = host_event.promise()?;
    first.wait(&host_event)?;
    first.launch(&count, 1, (&counter,))?;
    second.wait(&first.record()?)?;
    let last = second.launch_timed(&count, 1, (&counter,))?;
    if last.is_done()? {
        return Err(Failure::Wrong(
            "a launch finished before the event that it waits for".into(),
        ));
    }
    promise.signal();
    last.wait()?;
    expect(&second.download(&counter)?, &[42])?;
    Ok(format!(
        "from the host through two streams; a kernel took {:.1?}",
        last.elapsed()?
    ))
}

fn recovery(tested: &TestDevice) -> Result<String, Failure> {
    let stream = tested.context.stream()?;
    scale_add(tested, &stream, |buffers| {
        stream.checkpoint(buffers)?;
        let worker = tested
            .runtime
            .worker_id()
            .and_then(|id| Pid::from_raw(id.cast_signed()));
        worker
            .and_then(|worker| kill_process(worker, Signal::KILL).ok())
            .ok_or_else(|| Failure::Wrong("the worker could not be killed".into()))?;
        // Creating a context waits for the worker's reply, so it must report the crash.
        match tested.context.device().context() {
            Err(Error::Crashed(_)) => Ok(tested.runtime.recover()?),
            other => Err(Failure::Wrong(format!("a dead worker gave {other:?}"))),
        }
    })?;
    Ok("killed the worker, and finished the job from a checkpoint".into())
}
