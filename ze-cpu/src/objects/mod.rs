//! What the application's handles stand for, and the rules for using each.

mod context;
mod event;
mod exclusive;
mod kernel;
mod life;
mod list;
mod module;
mod queue;
mod recipe;
pub(crate) mod registry;

pub(crate) use context::Context;
pub(crate) use event::{Event, EventPool};
pub(crate) use kernel::Kernel;
pub(crate) use life::{Kind, Life};
pub(crate) use list::List;
pub(crate) use module::{BuildLog, Module};
pub(crate) use queue::{Fence, Queue};
pub(crate) use recipe::{Input, Recipe};
pub(crate) use registry::Handled;
