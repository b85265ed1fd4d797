//! The objects behind the application's handles, and the rules for using each of them.

mod event;
mod exclusive;
mod kernel;
mod list;
mod module;
mod module_source;
mod mutable;
mod queue;
pub(crate) mod registry;

pub(crate) use event::{CounterUse, Event, EventPool};
pub(crate) use kernel::Kernel;
pub(crate) use list::List;
pub(crate) use module::{BuildLog, Module};
pub(crate) use module_source::{ModuleSource, SpirvInput};
pub(crate) use queue::{Fence, Queue};
pub(crate) use registry::HasHandle;
