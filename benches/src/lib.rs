//! The workloads that criterion and `cargo xtask bench` share. `docs/performance.md` has the method
//! and the figures.
//!
//! | module | job |
//! |---|---|
//! | `raw`, `safe` | the same job through raw calls and through the safe API |
//! | `timed` | the workloads that are timed against a baseline, and their targets |
//! | `counted` | what is counted: allocations, system calls, wake-ups and memory |
//! | `scaling` | the cases that run at two sizes, to show that cost is linear |
//! | `os` | CPU affinity, and statistics from `/proc` |

mod counted;
mod os;
mod raw;
mod safe;
mod scaling;
mod timed;

use anyhow::Result;
pub use counted::{COUNTS, CountingAllocator};
pub use os::move_to_core;
pub use scaling::check_scaling;
use serde::Serialize;
pub use timed::{LAUNCH, RUNTIME, Sampler, Variant, Workload};
use ze_safe::{DriverChoice, Error, Runtime};

const SAXPY: &[u8] = include_bytes!("saxpy.spv");

/// The module with the other two kernels of a transformer token, and the number of its stages: four
/// for each of 32 layers.
const TOKEN_KERNELS: &[u8] = include_bytes!("launch.spv");
const TOKEN_STAGES: usize = 128;

/// The work items of a launch, and the elements of its buffers: too few for the device to matter.
const ITEMS: usize = 64;

/// The operations that are measured. They are implemented once with raw calls and once with the
/// safe API.
trait Job: 'static {
    /// Launches `saxpy`, with all four arguments different from last time.
    fn launch(&mut self) -> Result<()>;

    /// Waits for the launches so far.
    fn wait(&mut self) -> Result<()>;

    /// Records launches, and returns a function that replays them a given number of times and then
    /// waits.
    fn record(self, launches: u32) -> Result<impl FnMut(u32) -> Result<()>>;

    /// Allocates device memory, and frees it.
    fn allocate(&mut self, bytes: usize) -> Result<()>;

    /// Launches many times, with no wait.
    fn burst(&mut self, launches: u32) -> Result<()> {
        (0..launches).try_for_each(|_| self.launch())
    }
}

/// Alternates between two sets of arguments, so that every launch has to set all of them.
#[derive(Default)]
struct AlternatingArguments(u32);

impl AlternatingArguments {
    #[inline]
    fn next<'a, B>(&mut self, [first, second]: &'a [B; 2]) -> (f32, &'a B, &'a B, u32) {
        self.0 ^= 1;
        match self.0 {
            0 => (0.5, first, second, ITEMS as u32),
            _ => (-0.5, second, first, ITEMS as u32 - 1),
        }
    }
}

/// One row of the results.
#[derive(Debug, Serialize)]
pub struct Figure {
    /// What was measured.
    pub name: String,
    /// The result, in `unit`.
    pub value: f64,
    /// The unit of `value` and `baseline`.
    pub unit: &'static str,
    /// What it is compared with.
    pub baseline: Option<f64>,
    /// The value divided by the baseline.
    pub ratio: Option<f64>,
    /// The upper limit on the ratio, or on the value if there is no ratio.
    pub target: Option<f64>,
}

impl Figure {
    /// A figure with no baseline and no target.
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self {
            name: name.into(),
            value,
            unit,
            baseline: None,
            ratio: None,
            target: None,
        }
    }
}

/// The driver that `ZE_SAFE_DRIVER` names, or the CPU device if that has no device.
pub fn driver() -> Result<DriverChoice> {
    // glibc's locks are cheaper until a process has had a second thread, which would favour
    // whichever variant runs first.
    std::thread::scope(|scope| drop(scope.spawn(|| ())));
    let (driver, runtime) = match Runtime::load() {
        Err(error @ Error::NoDevice { .. }) => {
            eprintln!("using the CPU device, because there is {error}");
            let builder = Runtime::builder().driver(DriverChoice::Cpu);
            (DriverChoice::Cpu, builder.load()?)
        }
        runtime => (DriverChoice::from_env()?, runtime?),
    };
    eprintln!("device: {}", runtime.device(0)?.name());
    Ok(driver)
}
