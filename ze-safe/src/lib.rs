//! A safe API for Intel GPUs, over Level Zero.
//!
//! ```
//! use ze_safe::{DriverChoice, Runtime, Spirv};
//!
//! # #[cfg(feature = "cpu")] {
//! # let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv")).unwrap();
//! let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?; // on a GPU: Runtime::load()?
//! let context = runtime.default_device()?.context()?;
//! let stream = context.stream()?;
//!
//! // SAFETY: `saxpy` touches only the first `n` elements, and we pass the buffers' length.
//! let spirv = unsafe { Spirv::parse(&bytes)?.trusted() };
//! let saxpy = context.module(&spirv)?.kernel("saxpy")?;
//!
//! let x = stream.upload(&[1.0f32; 1024])?;
//! let y = stream.upload(&[2.0f32; 1024])?;
//! stream.launch(&saxpy, 1024, (3.0f32, &x, &y, 1024u32))?;
//! assert_eq!(stream.download(&y)?[0], 5.0);
//! # }
//! # Ok::<(), ze_safe::Error>(())
//! ```
//!
//! With `ze_isolate::spawn()` in place of [`Runtime::load`], the driver runs in a separate process,
//! the *worker*. The program then needs no `unsafe`, and it survives a crash of the driver: it gets
//! an [`Error`], and can call [`Runtime::recover`].
//!
//! If you are new to GPUs, these are the nearest equivalents in ordinary Rust:
//!
//! | on the CPU | here |
//! |---|---|
//! | the heap | a [`Context`] |
//! | `Vec<T>`, `&v[a..b]` | [`Buffer<T>`], [`Buffer::slice`] |
//! | `RwLock<[T]>` | [`HostBuffer`] or [`SharedBuffer`], with [`read`](Buffer::read) and [`write`](Buffer::write) |
//! | a thread | a [`Stream`] |
//! | a shared library, a function | a [`Module`], a [`Kernel`] |
//! | a parallel `for` loop | [`Stream::launch`] over a [`Grid`] |
//! | `join` | [`Stream::synchronize`], or an [`Event`] |
//! | a closure | a [`CommandList`], replayed on a [`Queue`] |
//!
//! # Rules that hold for the whole API
//! - Handles are `Send` and `Sync`, have no lifetimes, and are cheap to clone. Each keeps alive the
//!   objects that it was made from, so you can drop handles in any order. `drop` never waits, and
//!   `mem::forget` only leaks.
//! - Work that shares a buffer is ordered automatically, both between streams and with respect to
//!   the host's reads and writes.
//! - A wait for the device's results has three forms, such as `wait`, `wait_timeout` and
//!   `wait_async`. Builds, allocation, uploads and recovery have an `_async` form too. The futures
//!   are `Send`, work on any executor, and can be dropped at any time.
//! - A read never returns stale data as `Ok`. When work fails, the memory that it should have
//!   written is *poisoned*: reading it returns that failure until it is overwritten.
//!
//! # Methods with similar names
//! | method | what it does | blocks the host? |
//! |---|---|---|
//! | [`Stream::wait`] | makes the stream's later work wait for an event | no |
//! | [`Event::wait`] | makes the calling thread wait for an event | yes |
//! | [`Stream::write`] | copies a slice into any buffer, in stream order | only if much work is queued, such as 12 to 24 MiB of uploads |
//! | [`Buffer::write`] | locks a host or shared buffer, and returns a guard that acts as `&mut [T]` | until the work that uses the buffer has finished |
//!
//! # Types of other crates
//! The only types of other crates in this API are those of `bytemuck` 1, `serde` 1, `half` 2, and two
//! crates that are released with this one: `ze-sys` in [`raw`], and `ze-spirv` in a kernel's
//! [signature](Kernel::signature).
//!
//! # Features
//! All are on by default.
//! - `compile`: `Spirv::compile`, which runs an installed OpenCL C compiler.
//! - `cpu`: the built-in device, which runs kernels with no GPU and checks every access.
//! - `half`: `half::f16` and `bf16`, as arguments and as elements.

// The layers, from the top down. Each uses only those below it, which `cargo xtask layers` checks.
mod api;

mod toolchain;

mod core;

mod backend;

mod protocol;

mod report;

mod types;

#[doc(hidden)]
pub mod __private;

pub use api::{
    AnyBuffer, Arg, Arguments, Buffer, CommandList, Context, Device, Driver, Enqueue, Event,
    EventPool, Fence, Grid, GrowableBuffer, HostBuffer, Kernel, Module, ModuleBuilder,
    NativeBinary, Overwrite, PointerTable, Profile, Profiler, Promise, Queue, ReadGuard, Recorder,
    Region, Runtime, RuntimeBuilder, SharedBuffer, Stream, WriteGuard, memory, typed,
};
#[cfg(feature = "compile")]
pub use toolchain::CompileOptions;
pub use toolchain::Spirv;
pub use types::{
    Advice, Cause, CrashReport, Diagnosis, DriverChoice, Engine, Error, Frame, Result,
    StreamActivity, info, raw,
};
