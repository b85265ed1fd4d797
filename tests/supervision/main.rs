//! Checks that the application survives every crash and hang of the driver, and gets an error that
//! names the cause. All of these tests run on the CPU device.

#![allow(unsafe_code, reason = "the tests fault, fork and send signals")]

mod backlogs;
mod batches;
mod builds;
mod calls;
mod corruption;
mod crashes;
mod first_error;
mod hangs;
mod host_memory;
mod lifetime;
mod output;
mod restarts;
mod shutdown;
mod side_effects;
mod sigterm;
mod standby;
mod support;
mod transfers;
mod unkillable;
mod wakers;
