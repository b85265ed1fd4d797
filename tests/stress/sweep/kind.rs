//! The kinds of fault, and the error that each must produce.

use ze_safe::{Cause, Error};
use ze_workspace::signal_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A fatal signal: the fault's name in `ZE_CPU_FAULTS`, and the signal's name in a report.
    Signal(&'static str, &'static str),
    Overflow,
    Exit,
    Hang,
    DeviceLost,
    OutOfMemory,
    Unknown,
    Delay,
}

impl FaultKind {
    pub const ALL: [Self; 12] = [
        Self::Signal("segv", "SIGSEGV"),
        Self::Signal("bus", "SIGBUS"),
        Self::Signal("ill", "SIGILL"),
        Self::Signal("fpe", "SIGFPE"),
        Self::Signal("abort", "SIGABRT"),
        Self::Overflow,
        Self::Exit,
        Self::Hang,
        Self::DeviceLost,
        Self::OutOfMemory,
        Self::Unknown,
        Self::Delay,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Signal(name, _) => name,
            Self::Overflow => "overflow",
            Self::Exit => "exit",
            Self::Hang => "hang",
            Self::DeviceLost => "device_lost",
            Self::OutOfMemory => "out_of_device_memory",
            Self::Unknown => "unknown",
            Self::Delay => "delay:20",
        }
    }

    /// Whether the call returns an error code, and the driver goes on.
    pub fn returns_error_code(self) -> bool {
        matches!(self, Self::OutOfMemory | Self::Unknown)
    }

    pub fn is_fatal(self) -> bool {
        !self.returns_error_code() && self != Self::Delay
    }

    /// Whether `error` is right for this fault in `call`, or in a kernel if there is no call.
    pub fn explains(self, error: &Error, call: Option<&str>) -> bool {
        let report = error.report();
        let cause = report.map(|report| &report.cause);
        let names_call = report.and_then(|it| it.call.as_deref()) == call;
        let mentions_call = call.is_none_or(|call| error.to_string().contains(call));
        match (self, error) {
            (Self::Signal(_, name), _) => {
                error.report().and_then(signal_of) == Some(name) && names_call
            }
            (Self::Overflow, Error::Crashed(_)) => {
                cause == Some(&Cause::StackOverflow) && names_call
            }
            (Self::Exit, Error::Crashed(_)) => {
                matches!(cause, Some(Cause::Exit { status: 10, .. })) && names_call
            }
            // When a kernel hangs, the report names whichever call was waiting for it.
            (Self::Hang, Error::Hung(_)) => names_call || call.is_none(),
            // A call on another thread may be the first to see that the device is lost.
            (Self::DeviceLost, Error::DeviceLost(_)) => true,
            // Any failure in a running kernel is reported as a lost device.
            (Self::OutOfMemory | Self::Unknown, Error::DeviceLost(_)) => call.is_none(),
            (Self::OutOfMemory, Error::OutOfMemory { .. }) => mentions_call,
            (Self::Unknown, Error::Driver { .. }) => mentions_call,
            // The driver could not be started.
            (Self::OutOfMemory | Self::Unknown, Error::NoDevice { .. }) => mentions_call,
            _ => false,
        }
    }
}
