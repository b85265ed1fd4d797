//! Turns the errors of `ze-safe` into CubeCL's.

use cubecl_environment::backtrace::BackTrace;
use cubecl_server::compiler::CompilationError;
use cubecl_server::driver::DevicePoison;
use cubecl_server::server::{IoError, ServerError};
use ze_safe::{Error, Stream};

/// The driver's crash, hang or lost device, if it has had one since the last recovery.
pub(super) fn poison(stream: &Stream) -> Option<DevicePoison> {
    let failure = stream.context().device().runtime().health().err()?;
    Some(DevicePoison {
        reason: format!("{failure}\n  help: `cubecl_ze::recover` restarts the driver"),
        // The report says where the driver was. This thread's stack would only bury it.
        backtrace: BackTrace::default(),
    })
}

/// Converts the error of an operation on `stream`, and leaves the stream ready for more work.
pub(super) fn from_stream(stream: &Stream, error: Error) -> ServerError {
    if let Some(poison) = poison(stream) {
        return poison.into();
    }
    // In CubeCL a failure belongs to the tensors that it left unwritten, which `ze-safe` goes on
    // refusing. Clearing fails only if the driver has just crashed, which the next call reports.
    _ = stream.clear_error();
    let help = match error {
        Error::ContentsLost { .. } => {
            "\n  help: `cubecl_ze::checkpoint` saves tensors from a crash"
        }
        _ => "",
    };
    generic(format!("{error}{help}"))
}

/// Converts the error of a build. A crash of the compiler, in the build worker, spoils nothing else.
pub(super) fn from_build(stream: &Stream, kernel: &str, error: Error) -> CompilationError {
    match poison(stream) {
        Some(poison) => poison.into(),
        None => CompilationError::Generic {
            reason: format!("cannot build the kernel `{kernel}`: {error}"),
            backtrace: BackTrace::default(),
        },
    }
}

pub(super) fn from_allocation(size: u64, error: Error) -> IoError {
    let backtrace = BackTrace::default();
    match error {
        Error::OutOfMemory { .. } => IoError::OutOfMemory { size, backtrace },
        _ => IoError::Unknown {
            description: format!("cannot allocate {size} bytes: {error}"),
            backtrace,
        },
    }
}

pub(super) fn generic(reason: String) -> ServerError {
    let backtrace = BackTrace::default();
    ServerError::Generic { reason, backtrace }
}
