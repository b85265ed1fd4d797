//! Lifetime and hazard tracking: who uses what, and until when.
//!
//! Each context has one [`Tracker`] behind one lock. A submission takes that lock once, checks its
//! memory, orders itself after other timelines and posts, so no check can be outdated by the time
//! that the work runs. Under the lock the device may be polled once, but is never waited for.
//!
//! Work doesn't hold references. A block of memory remembers the [`Point`](crate::seam::Point)s
//! that last used it, and keeps them in the pool, where its next owner inherits them. So a launch
//! costs the same however much is in flight, and `drop` only has to say "no longer mine".
//!
//! # Lock order
//! The runtime's recovery lock, its list of contexts, a module's kernels or an event's state, a
//! tracker, and last the leaves: garbage, ids, the journal's names, and answers. `drop` takes only
//! leaves, and merely tries the tracker.

mod block;
mod call;
mod garbage;
mod host;
mod housekeeping;
mod mirror;
mod pool;
mod progress;
mod rebuild;
mod saved;
mod schedule;
mod submit;
mod summary;
mod timeline;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use block::Block;
pub(crate) use block::Loss;
pub(crate) use call::{Call, Locked};
use garbage::Bin;
pub(crate) use garbage::{Garbage, Owned};
pub(crate) use host::HostView;
pub(crate) use mirror::MAX_ALIGN;
use parking_lot::Mutex;
use pool::Pool;
pub(crate) use saved::{Fill, Saved};
use schedule::TimelineState;
pub(crate) use submit::{Kind, post};
pub(crate) use summary::summarise;
pub(crate) use timeline::Timeline;

use crate::id_map::IdMap;
use crate::seam::{Access, Command, DeviceId, Id, Pace, Point, Request, Step};
use crate::session::{Session, done};
use crate::{Engine, Result, Runtime};

/// What all the handles of one context share.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) runtime: Runtime,
    pub(crate) id: Id,
    device: DeviceId,
    tracker: Mutex<Tracker>,
    bin: Arc<Bin>,
    /// Promises that have not been kept yet. Work behind one can't be counted on to finish.
    pub(crate) open_promises: AtomicUsize,
}

/// The objects of a context that a submission or a recovery has to know about.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    objects: IdMap<Object>,
    /// The ids of the timelines among them.
    timelines: Vec<Id>,
    /// The streams for work that belongs to none of the user's, one for each device. All guards
    /// share them, so nothing that goes there may wait for a promise.
    services: Vec<(DeviceId, Id)>,
    /// The last number given to work, on any timeline. Since it only rises, an old point never
    /// looks pending on a new timeline with the same id.
    seq: u64,
    /// The session that the objects exist in.
    generation: u64,
    /// That session, once an operation has found it to be the runtime's. It spares later ones the
    /// runtime's lock.
    current: Option<Arc<Session>>,
    pool: Pool,
    /// Writes of pointer tables that may still be held. They name blocks without using them.
    pointer_stores: Vec<Point>,
}

#[derive(Debug)]
pub(crate) enum Object {
    Block(Box<Block>),
    Timeline(Box<TimelineState>),
    Module(Box<LoadedModule>),
    List {
        list: Arc<RecordedList>,
        last_replay: Option<Point>,
    },
}

/// What it takes to load a module again.
#[derive(Debug)]
pub(crate) struct LoadedModule {
    pub(crate) device: DeviceId,
    pub(crate) binary: Arc<[u8]>,
    pub(crate) kernels: Vec<(Id, String)>,
}

/// What it takes to record a list again.
#[derive(Debug)]
pub(crate) struct RecordedList {
    pub(crate) device: DeviceId,
    pub(crate) engine: Engine,
    pub(crate) steps: Vec<Step<'static>>,
    pub(crate) accesses: Vec<Access>,
    pub(crate) kernel_names: Vec<String>,
}

impl RecordedList {
    pub(crate) fn request(&self, id: Id, context: Id) -> Request<'_> {
        let (steps, accesses) = (
            self.steps.as_slice().into(),
            self.accesses.as_slice().into(),
        );
        Request::CreateList {
            id,
            context,
            device: self.device,
            engine: self.engine,
            steps,
            accesses,
        }
    }
}

impl Scope {
    pub(crate) fn new(runtime: &Runtime, device: DeviceId) -> Result<Arc<Self>> {
        let (session, id) = (runtime.session(), runtime.ids().take());
        session
            .ask(&Request::CreateContext { id, device }, done)
            .inspect_err(|_| runtime.ids().release(id))?;
        let scope = Arc::new(Self {
            runtime: runtime.clone(),
            id,
            device,
            tracker: Mutex::new(Tracker {
                generation: session.generation,
                ..Tracker::default()
            }),
            bin: Arc::default(),
            open_promises: AtomicUsize::new(0),
        });
        runtime.register(&scope, &session)?;
        Ok(scope)
    }

    pub(crate) fn device(&self) -> DeviceId {
        self.device
    }

    /// Begins an operation in the current session.
    #[inline]
    pub(crate) fn call(&self, pace: Pace) -> Call<'_> {
        Call::new(self, self.runtime.session(), pace)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let (session, ids) = (self.runtime.session(), Arc::clone(self.runtime.ids()));
        let mut tracker = std::mem::take(self.tracker.get_mut());
        let (id, bin, last_points) = (self.id, Arc::clone(&self.bin), tracker.last_points());
        Arc::clone(&session).after_release(last_points, move || {
            if tracker.generation == session.generation {
                // A failed session has nothing left to destroy.
                let _ = session.post(&Command::Destroy(id));
            }
            for (id, object) in tracker.objects.iter() {
                object.release(id, &ids);
            }
            bin.release_ids(&ids);
            ids.release(id);
        });
    }
}

impl Object {
    fn release(&self, id: Id, ids: &crate::session::Ids) {
        if let Self::Module(module) = self {
            module
                .kernels
                .iter()
                .for_each(|&(kernel, _)| ids.release(kernel));
        }
        ids.release(id);
    }
}

impl Tracker {
    #[inline]
    fn get(&self, id: Id) -> Option<&Object> {
        self.objects.get(id)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut Object> {
        self.objects.get_mut(id)
    }

    #[inline]
    fn block(&mut self, id: Id) -> &mut Block {
        match self.get_mut(id) {
            Some(Object::Block(block)) => block,
            _ => unreachable!("a buffer keeps its block"),
        }
    }

    #[inline]
    fn timeline(&mut self, id: Id) -> &mut TimelineState {
        match self.get_mut(id) {
            Some(Object::Timeline(timeline)) => timeline,
            _ => unreachable!("a stream or queue keeps its timeline"),
        }
    }

    /// The last point of each timeline that has had work.
    fn last_points(&mut self) -> Vec<Point> {
        let timelines = self.timelines.clone().into_iter();
        timelines
            .filter_map(|id| self.timeline(id).progress.last(id))
            .collect()
    }

    /// Whether `point` is known to be reached. A timeline is destroyed only once it is idle.
    #[inline]
    fn is_reached(&self, point: Point) -> bool {
        match self.get(point.timeline) {
            Some(Object::Timeline(timeline)) => timeline.progress.completed() >= point.seq,
            _ => true,
        }
    }
}
