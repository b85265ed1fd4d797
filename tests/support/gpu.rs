//! Starts a runtime, a context and a stream for a test, on the driver under test.

#![allow(
    unsafe_code,
    reason = "in this process, our own kernels have to be trusted"
)]

use std::fmt::Debug;

use ze_safe::{Context, DriverChoice, Kernel, Result, Runtime, Spirv, Stream};

use crate::kernel_file;

/// Where the driver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the test's process.
    InProcess,
    /// In a worker.
    Isolated,
}

impl Mode {
    /// Where this runtime's driver runs.
    pub fn of(runtime: &Runtime) -> Self {
        match runtime.worker_id() {
            Some(_) => Self::Isolated,
            None => Self::InProcess,
        }
    }
}

/// The value of `ZE_TEST_DRIVER`, or `cpu`.
pub fn test_driver() -> String {
    std::env::var("ZE_TEST_DRIVER").unwrap_or_else(|_| "cpu".into())
}

/// Whether the test runs on the virtual card. [`test_driver`] then names the card, except under
/// `cargo xtask test --gpu`.
pub fn on_card() -> bool {
    std::env::var_os("ZE_CARD").is_some()
}

/// The driver under test.
pub fn driver() -> DriverChoice {
    if test_driver() == "cpu" {
        DriverChoice::Cpu
    } else {
        DriverChoice::System
    }
}

/// Whether the driver under test executes work. Under `cargo xtask with-driver` it doesn't.
pub fn executes() -> bool {
    on_card() || matches!(test_driver().as_str(), "cpu" | "gpu")
}

/// A runtime, with a context and a stream on its default device.
#[derive(Debug)]
pub struct Gpu {
    /// Where its driver runs.
    pub mode: Mode,
    /// The runtime.
    pub runtime: Runtime,
    /// The context.
    pub context: Context,
    /// The stream.
    pub stream: Stream,
}

impl Gpu {
    /// Starts the driver under test. In a worker, the CPU device aborts at any misuse of the C API.
    pub fn new(mode: Mode) -> Result<Self> {
        Self::of(match mode {
            Mode::InProcess => Runtime::builder().driver(driver()).load()?,
            Mode::Isolated => ze_isolate::Builder::new()
                .driver(driver())
                .env("ZE_CPU_STRICT", "1")
                .env("ZE_CPU_CHECKS", "all")
                .spawn()?,
        })
    }

    /// Uses a runtime that has been started.
    pub fn of(runtime: Runtime) -> Result<Self> {
        let context = runtime.default_device()?.context()?;
        Ok(Self {
            mode: Mode::of(&runtime),
            stream: context.stream()?,
            context,
            runtime,
        })
    }

    /// Runs a test, and asserts that the runtime still works afterwards and that the CPU device saw
    /// no misuse of the C API.
    pub fn test(mode: Mode, test: impl FnOnce(&Self) -> Result<()>) {
        let gpu = Self::new(mode).unwrap();
        test(&gpu).unwrap();
        gpu.context.trim().unwrap();
        drop(gpu);
        let misuses = ze_cpu::misuses();
        assert!(misuses.is_empty(), "{misuses:#?}");
    }

    /// `kernels/NAME.spv`, ready to load in this mode.
    pub fn spirv(&self, name: &str) -> Spirv {
        let spirv = Spirv::parse(&kernel_file(name)).unwrap();
        match self.mode {
            // SAFETY: the tests keep our kernels in bounds, except on the CPU device, which stops a
            // kernel before it leaves them.
            Mode::InProcess => unsafe { spirv.trusted() },
            Mode::Isolated => spirv,
        }
    }

    /// A kernel of `kernels/FILE.spv`.
    pub fn kernel(&self, file: &str, name: &str) -> Result<Kernel> {
        self.context.module(&self.spirv(file))?.kernel(name)
    }

    /// Asserts that the device computed `expected`, if it executes anything.
    #[track_caller]
    pub fn assert_values<T: PartialEq + Debug>(&self, computed: &[T], expected: &[T]) {
        assert_eq!(computed.len(), expected.len());
        if executes()
            && let Some(at) = computed.iter().zip(expected).position(|(a, b)| a != b)
        {
            let window = at..computed.len().min(at + 8);
            panic!(
                "from element {at}: computed {:?}, expected {:?}",
                &computed[window.clone()],
                &expected[window]
            );
        }
    }
}
