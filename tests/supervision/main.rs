//! Whatever the driver does, the application lives and learns why. All of this runs on the CPU device.

#![allow(unsafe_code, reason = "the tests fault, fork and send signals")]

mod builds;
mod calls;
mod deaths;
mod first_cause;
mod guest;
mod hangs;
mod hostile;
mod lifetime;
mod output;
mod restarts;
mod shutdown;
mod support;
mod transfers;
mod unkillable;
