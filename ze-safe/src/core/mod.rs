//! Lifetime and hazard tracking: who uses what, and until when.
//!
//! Each context has one [`Tracker`](context::Tracker) behind one lock. A submission takes that lock once, checks its
//! memory, orders itself after other timelines and posts, so no check can be outdated by the time
//! that the work runs. Under the lock the device may be polled once, but is never waited for.
//!
//! Work doesn't hold references. A block of memory remembers the [`Point`](crate::types::Point)s
//! that last used it, and keeps them in the pool, where its next owner inherits them. So a launch
//! costs the same however much is in flight, and `drop` only has to say "no longer mine".
//!
//! # Lock order
//! The runtime's recovery lock, its list of contexts, a module's kernels or an event's state, a
//! tracker, and last the leaves: garbage, ids, the journal's names, and answers. `drop` takes only
//! leaves, and merely tries the tracker.

mod block;
mod blocking;
mod call;
mod context;
mod garbage;
mod hold;
mod host;
mod housekeeping;
mod ids;
mod mirror;
mod pool;
mod progress;
mod rebuild;
mod recovery;
mod reply;
mod runtime;
mod saved;
mod schedule;
mod session;
mod submit;
mod summary;
mod timeline;
mod transfer;

use block::Loss;
pub(crate) use blocking::{block_on, block_on_timeout};
pub(crate) use call::{CallState, LockedContext};
use context::Tracker;
pub(crate) use context::{ContextShared, LoadedModule, RecordedList, TrackedObject};
pub(crate) use garbage::{DroppedResource, IdGuard};
pub(crate) use hold::{PROMISE_LIMIT, PromiseState};
pub(crate) use host::HostView;
use ids::Ids;
pub(crate) use mirror::MAX_ALIGN;
pub(crate) use reply::on_thread;
use reply::{ReplyFuture, oneshot};
pub(crate) use runtime::RuntimeShared;
pub(crate) use saved::{FillFn, RestoreSource};
pub(crate) use session::Session;
pub(crate) use submit::SubmitKind;
pub(crate) use summary::combined_accesses;
pub(crate) use timeline::TimelineHandle;
