//! The one driver that all of a process's clients share.

use std::sync::OnceLock;

use parking_lot::Mutex;
use ze_safe::Runtime;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Why [`init`] refused a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InitError {
    /// A runtime is already in use.
    #[error("cubecl-ze already has a runtime\n  help: call `init` once, before using any device")]
    AlreadyStarted,
    /// The runtime's driver is in this process.
    #[error(
        "the runtime has no worker, so a kernel could corrupt this process\n  \
         help: get one from `ze_isolate::spawn`, or call the unsafe `init_in_process`"
    )]
    NoWorker,
}

/// Returns the runtime on which all clients work. Unless [`init`] has supplied one, the first call
/// starts a worker with [`ze_isolate::spawn`].
///
/// CubeCL's errors hold only text. After a crash, [`Runtime::health`] returns the typed error, with
/// its report. Recover with this crate's [`recover`](crate::recover), not with the runtime's.
///
/// # Errors
/// Those of [`ze_isolate::spawn`], such as [`ze_safe::Error::NoDevice`]. A later call tries again.
pub fn runtime() -> ze_safe::Result<&'static Runtime> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = ze_isolate::spawn()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Makes all clients use `runtime`, such as one from a [`ze_isolate::Builder`] with other time-outs.
///
/// # Errors
/// [`InitError`] if a runtime is already in use, or if this one has no worker.
pub fn init(runtime: Runtime) -> Result<(), InitError> {
    if runtime.worker_id().is_none() {
        return Err(InitError::NoWorker);
    }
    RUNTIME.set(runtime).or(Err(InitError::AlreadyStarted))
}

/// Like [`init`], but also accepts a runtime from [`Runtime::load`], whose driver is in this
/// process. A crash of that driver ends the process.
///
/// # Safety
/// Every kernel that this process launches through CubeCL has to stay within its buffers, as
/// [`ze_safe::Spirv::trusted`] requires. That includes checked launches, because CubeCL emits no
/// bounds checks for them at present. A cube count that is in a buffer has to be within the device's
/// `max_cube_count`.
///
/// # Errors
/// [`InitError::AlreadyStarted`] if a runtime is already in use.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// use cubecl::prelude::*;
/// use cubecl::std::tensor::TensorHandle;
/// use ze_safe::{DriverChoice, Runtime};
///
/// let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
/// // SAFETY: the only kernel is CubeCL's fill, which checks its index.
/// unsafe { cubecl_ze::init_in_process(runtime) }?;
///
/// let client = cubecl_ze::client()?;
/// let zeros = TensorHandle::zeros(&client, [3], f32::elem_type_native());
/// assert_eq!(*client.read_one(zeros.handle)?, [0; 12]);
/// assert_eq!(cubecl_ze::runtime()?.worker_id(), None);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[expect(unsafe_code, reason = "the caller has a duty")]
pub unsafe fn init_in_process(runtime: Runtime) -> Result<(), InitError> {
    RUNTIME.set(runtime).or(Err(InitError::AlreadyStarted))
}

/// Parses a kernel that CubeCL has compiled, for a module on [`runtime`].
#[expect(unsafe_code, reason = "a driver in this process has to trust kernels")]
pub(crate) fn parse_kernel(bytes: &[u8]) -> ze_safe::Result<ze_safe::Spirv> {
    let spirv = ze_safe::Spirv::parse(bytes)?;
    // SAFETY: the mark matters only to a driver in this process. Such a runtime can only have come
    // from `init_in_process`, whose caller vouches for every kernel.
    Ok(unsafe { spirv.trusted() })
}
