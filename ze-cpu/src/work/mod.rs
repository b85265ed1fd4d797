//! Asynchronous work: commands, and the threads that run them.

mod command;
mod context;
mod hardware_queue;
mod lane;
mod order;
mod scheduler;
mod signal;

pub(crate) use command::{Command, Launch, Operation};
pub(crate) use context::Context;
pub(crate) use lane::Lane;
pub(crate) use order::Job;
pub(crate) use scheduler::Scheduler;
pub(crate) use signal::Signal;
