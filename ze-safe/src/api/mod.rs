//! The public handles, and the checks of their arguments.
//!
//! A handle checks its arguments, and passes plain data on to [the core](crate::core), which orders
//! and submits the work. An operation that can wait is written once, as an `async fn` that takes a
//! [`WaitMode`](crate::protocol::WaitMode). Its blocking, `_timeout` and `_async` forms all run
//! that function, whose name usually ends in `_impl`.
//!
//! # Terms
//! - A *timeline* is a stream or a queue, and a *point* is a position in its work.
//! - A *block* is the memory that a buffer got from its context's pool, and a *span* is a range of
//!   bytes in a block.
//! - A *session* is one run of the backend. A crash, a hang or a lost device ends it, and a
//!   recovery starts the next one.
//! - A *guard* gives the host direct access to the elements of a host or shared buffer.
//! - A *promise* says that the host is going to signal an event.

mod buffer;
mod context;
mod device;
mod driver;
mod enqueue;
mod event;
mod launch;
mod list;
mod module;
mod runtime;
mod steps;
mod stream;

pub use buffer::{
    AnyBuffer, Buffer, GrowableBuffer, HostBuffer, PointerTable, ReadGuard, Region, SharedBuffer,
    WriteGuard, memory,
};
pub use context::Context;
pub use device::Device;
pub use driver::Driver;
pub use enqueue::Enqueue;
pub use event::{Event, EventPool, Promise};
pub use launch::{Arg, Arguments, Grid, Overwrite, typed};
pub use list::{CommandList, Fence, Queue, Recorder};
pub use module::{Kernel, Module, ModuleBuilder, NativeBinary};
pub use runtime::{Profile, Profiler, Runtime, RuntimeBuilder, connect};
pub use stream::Stream;
