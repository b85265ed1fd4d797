//! The core: tracks memory, orders work between streams, and recovers from failures.
//!
//! The public handles in `api` check their arguments and then call the core. The core sends
//! commands and requests to a [backend](crate::protocol::Backend), which runs the driver in this
//! process or in a worker. The core's checks and tracking are the same in both modes. Some details
//! differ, such as where a guard points, how work is paced, and how many builds run at once.
//!
//! # Terms
//! The [protocol](crate::protocol) defines *timeline*, *point*, *sequence number*, *span*, *marker*
//! and *poisoned*. In the core, to *post* a command is to give it to the session, which passes it
//! to the backend or holds it. The core adds these terms:
//!
//! - A *session* is one backend, from its start until its first fatal error, such as a crash, a
//!   hang or a lost device. Its *generation* is its number among the runtime's sessions.
//! - A point is *synchronized* once the host has waited for it successfully, with a wait or a
//!   download. After a recovery, all older points count as synchronized.
//! - Work is *finished* if the core knows in any way that it is complete, for example from
//!   `Event::is_done`. The core may skip a wait only for synchronized work, and not for work that
//!   is merely finished, because the driver prints a kernel's output and frees its resources only
//!   during a wait.
//! - A *block* is one allocation of the driver. It backs a buffer or a staging slot, or is free in
//!   the context's memory pool.
//! - A worker allocates host memory in a memfd, the *shared file*. The parts of it that the
//!   application maps too are *shared pages*. Neither has to do with Level Zero's shared
//!   allocations.
//! - A *hazard* is earlier work that new work has to wait for, because both use the same block and
//!   at least one of them writes.
//! - A *guard* gives the host a slice of a buffer's memory. `Buffer::read` and `Buffer::write`
//!   return one. Its *claim* on that range makes conflicting work and guards fail. A *mirror* is
//!   the application's copy of a buffer, for a guard that can't point to the driver's memory.
//! - A *promise* is an event that the host will signal later. It is *kept* when the host does so.
//! - *Held work* has been accepted from the caller, but stays on the host for now. It is *released*
//!   when it is passed to the backend. See [`hold`].
//! - Work is *paced* if its device is under i915's *time limit*, which cancels work that is still
//!   unfinished 20 seconds (by default) after the driver got it. Such a device gets only a few
//!   seconds of work at a time. The rest is held.
//! - *Internal work* is work that the library adds around the user's, such as zeroing a new buffer.
//!   An *internal stream* is a stream that the library creates for such work, and for the uploads
//!   of a recovery.
//! - Bytes are *lost* if the core has marked them as unreadable, for example after a recovery.
//!   Reading them is an error until they are overwritten.
//! - *Staging memory* is pinned host memory, through which every transfer is copied. The backend
//!   has its own for small transfers. Most large ones use *slots*, which the core fills and reads
//!   itself.
//! - A *restore source* is what a recovery refills bytes from: a checkpoint, a file, a function, a
//!   pointer table's targets, or zeros. A *stamp* is a number that orders the calls which save or
//!   discard a buffer's contents. A higher one is newer.
//! - A recovery discards a stream's unfinished work, and the user has to learn of that. So the
//!   stream normally returns the crash's error once after the recovery. It doesn't if it has
//!   already *reported* the crash, which means returning that error from an earlier call.
//!   `Runtime::recover` documents the other exceptions.
//! - A *pointer table* is a device buffer that holds the addresses of other buffers, its *targets*.
//! - An *attempt* is one run of the closure that was given to `Runtime::retry`.
//! - A *capture* is a record of a session's recent commands, which is written to a file if the
//!   session fails.
//! - A *recorded list* is a `CommandList`, and a *replay* is one run of it on a queue.
//! - The *journal* is the record of recent operations from which a crash report is made.
//! - There is *room* unless a worker's command ring has overflowed, or too much work is held.
//!   Operations wait for room before they start.
//!
//! # Where to start reading
//! | operation | files |
//! |---|---|
//! | a launch | [`submit`] checks and orders it, and [`session`] passes it to the backend |
//! | an upload or a download | [`transfer`] splits it into chunks, and submits each like a launch; [`staging`] has the slots |
//! | a wait | [`timeline`], [`shared_wait`] |
//! | allocating and dropping a buffer | [`pool`], [`drop_queue`] |
//! | resizing a growable buffer | [`growable`] |
//! | exporting and importing a dma-buf | [`dma_buf`] |
//! | a guard | [`host_view`] creates it, and [`host_access`] tracks it |
//! | a recovery | [`recovery`] starts a session, [`rebuild`] recreates the objects, and [`restore`] uploads the contents that [`saved`] lists |
//! | a profile | [`profiler`] collects the times, and [`active_profile`] has the thread and the file |
//! | a capture | [`capture`] records the commands that the backend gets |
//!
//! # Tracking
//! Each context has one [`Tracker`], which holds its blocks, timelines, modules and recorded lists,
//! its memory pool and staging slots, and its counter of sequence numbers. *The context's lock*
//! protects the tracker. A submission takes that lock once, and under it checks its memory, orders
//! itself after other timelines and posts its command. So no other submission or guard can come
//! between the checks and the command. Code that holds the lock may poll the device, but never
//! sleeps waiting for its work.
//!
//! The lock is held for longer in these cases:
//! - A small blocking download spins for its result, for up to 50 µs in process or 100 µs with a
//!   worker.
//! - The host zeroes the shared pages that a new buffer has taken from the pool, at that buffer's
//!   first guard.
//! - A submission uploads what a guard has written to a mirror, which can be several MiB.
//! - In process, the driver allocates a new staging slot.
//! - A recovery creates the context's objects again.
//! - In process, a user's function from `Stream::run_raw` or `call_raw` runs.
//! - A driver older than 23.26 has refused a submission. Such a driver reports a GPU reset only
//!   during a long wait, so the backend spends up to 550 ms testing for one.
//!
//! The local backend has a separate lock of its own for each context.
//!
//! Work holds no references to its memory. Instead, each block stores the points that last used it.
//! It keeps them when it returns to the pool, so the next owner's work is ordered after them. A
//! launch therefore costs the same however much work is in flight, and dropping a buffer never
//! waits.
//!
//! # Lock order
//! 1. The runtime's recovery lock.
//! 2. The runtime's list of contexts.
//! 3. A module's kernels, an event's state, or `Mirror::refreshing`.
//! 4. The context's lock.
//! 5. The lock of the held work (`HeldWork::state`), or the profiler's lock (`Profiles::session`).
//! 6. A capture's history.
//! 7. The innermost locks: the drop queue, the allocator of ids, the profiles' logs, the journal's
//!    table of kernel names, and a timeline's pending waits and abandoned downloads.
//!
//! The `drop` of a handle never waits for the context's lock. If the lock is taken, the handle's
//! resource goes into the drop queue.

mod active_profile;
mod attempt;
mod block;
mod blocking;
mod build_slots;
mod call;
mod capture;
mod checkpoint_watch;
mod claims;
mod context;
mod dma_buf;
mod drop_queue;
mod fast_path;
mod file_or_function;
mod file_source;
mod growable;
mod hold;
mod host_access;
mod host_view;
mod ids;
mod internal_work;
mod list_accesses;
mod list_creation;
mod mirror;
mod pool;
mod profiler;
mod progress;
mod raw_bytes;
mod rebuild;
mod recorded_list;
mod recovery;
mod replays;
mod reply;
mod restore;
mod runtime;
mod saved;
mod session;
mod shared_wait;
mod staging;
mod strided;
mod submit;
mod timeline;
mod timeline_state;
mod transfer;

pub(crate) use active_profile::ActiveProfile;
pub(crate) use attempt::Attempt;
use block::LossReason;
pub(crate) use blocking::{block_on, block_on_timeout};
pub(crate) use call::{CallState, LockedContext};
pub(crate) use capture::ModuleOrigin;
use context::Tracker;
pub(crate) use context::{ContextShared, LoadedModule, TrackedObject};
pub(crate) use drop_queue::{DroppedResource, IdGuard};
pub(crate) use file_or_function::{FileOrFunction, WriteWithFn, WriteWithFunctions};
pub(crate) use file_source::FileSource;
pub(crate) use hold::{PROMISE_LIMIT, PromiseState};
pub(crate) use host_view::HostView;
use ids::Ids;
pub(crate) use mirror::MAX_ALIGN;
pub(crate) use raw_bytes::RawBytes;
pub(crate) use recorded_list::{ListKernels, RecordedList, RecordedStep};
pub(crate) use reply::on_thread;
use reply::{ReplyFuture, oneshot};
pub(crate) use runtime::RuntimeShared;
use saved::RestoreSource;
pub(crate) use session::Session;
pub(crate) use shared_wait::LastWait;
use shared_wait::SharedWait;
pub(crate) use submit::{Accesses, SubmitKind};
pub(crate) use timeline::TimelineHandle;
