//! The public handles, and the checks of their arguments.
//!
//! A handle checks what it is given, and passes plain data on to [`core`](crate::core), which orders
//! and submits the work.

mod buffer;
mod context;
mod device;
mod driver;
mod event;
mod launch;
mod list;
mod module;
mod runtime;
mod steps;
mod stream;

pub use buffer::{
    AnyBuffer, Buffer, HostBuffer, PointerTable, ReadGuard, Region, SharedBuffer, WriteGuard,
    memory,
};
pub use context::Context;
pub use device::Device;
pub use driver::Driver;
pub use event::{Event, EventPool, Promise};
pub use launch::{Arg, Arguments, Grid, typed};
pub use list::{CommandList, Fence, Queue, Recorder};
pub use module::{Kernel, Module, ModuleBuilder, NativeBinary};
pub use runtime::{Runtime, RuntimeBuilder, connect};
pub use stream::Stream;
