//! Contexts, the commands that are submitted in them, and the threads that run those commands.

mod command;
mod context;
mod executor;
mod hardware_queue;
mod order;
mod printf;
mod scheduler;
mod signal;

pub(crate) use command::{Command, Launch, Operation};
pub(crate) use context::Context;
pub(crate) use executor::Executor;
pub(crate) use order::Job;
pub(crate) use printf::{PendingOutput, PrintfBuffer};
pub(crate) use scheduler::Scheduler;
pub(crate) use signal::Signal;
