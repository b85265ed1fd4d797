//! What the application's handles stand for, and the rules for using each.

mod event;
mod exclusive;
mod kernel;
mod list;
mod module;
mod queue;
mod recipe;
pub(crate) mod registry;

pub(crate) use event::{Event, EventPool};
pub(crate) use kernel::Kernel;
pub(crate) use list::List;
pub(crate) use module::{BuildLog, Module};
pub(crate) use queue::{Fence, Queue};
pub(crate) use recipe::{Input, Recipe};
pub(crate) use registry::Handled;
