//! The state that all the handles of one context share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;

use super::block::Block;
use super::garbage::DropQueue;
use super::pool::Pool;
use super::schedule::TimelineState;
use super::{CallState, Ids, RuntimeShared, Session};
use crate::protocol::{Access, Command, Step, WaitMode, request};
use crate::types::info::DeviceProperties;
use crate::types::{DeviceId, Engine, Id, IdMap, Point, Result};

/// What all the handles of one context share.
#[derive(Debug)]
pub(crate) struct ContextShared {
    pub(crate) runtime: Arc<RuntimeShared>,
    pub(crate) id: Id,
    pub(super) device: DeviceId,
    pub(super) tracker: Mutex<Tracker>,
    pub(super) bin: Arc<DropQueue>,
    /// Promises that have not been kept yet. Work behind one can't be counted on to finish.
    pub(crate) open_promises: AtomicUsize,
}

/// The objects of a context that a submission or a recovery has to know about.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    pub(super) objects: IdMap<TrackedObject>,
    /// The ids of the timelines among them.
    pub(super) timelines: Vec<Id>,
    /// The streams for work that belongs to none of the user's, one for each device. All guards
    /// share them, so nothing that goes there may wait for a promise.
    pub(super) services: Vec<(DeviceId, Id)>,
    /// The last number given to work, on any timeline. Since it only rises, an old point never
    /// looks pending on a new timeline with the same id.
    pub(super) seq: u64,
    /// The session that the objects exist in.
    pub(super) generation: u64,
    /// That session, once an operation has found it to be the runtime's. It spares later ones the
    /// runtime's lock.
    pub(super) current: Option<Arc<Session>>,
    pub(super) pool: Pool,
    /// Writes of pointer tables that may still be held. They name blocks without using them.
    pub(super) pointer_stores: Vec<Point>,
}

#[derive(Debug)]
pub(crate) enum TrackedObject {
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
    pub(crate) fn request(&self, id: Id, context: Id) -> request::CreateList<'_> {
        request::CreateList {
            id,
            context,
            device: self.device,
            engine: self.engine,
            steps: self.steps.as_slice().into(),
            accesses: self.accesses.as_slice().into(),
        }
    }
}

impl ContextShared {
    pub(crate) fn new(runtime: &Arc<RuntimeShared>, device: DeviceId) -> Result<Arc<Self>> {
        let (session, id) = (runtime.session(), runtime.ids.take());
        session
            .request_blocking(request::CreateContext { id, device })
            .inspect_err(|_| runtime.ids.release(id))?;
        let shared = Arc::new(Self {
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
        runtime.register(&shared, &session)?;
        Ok(shared)
    }

    /// What one of the runtime's devices says about itself.
    #[inline]
    pub(super) fn properties(&self, device: DeviceId) -> &DeviceProperties {
        &self.runtime.inventory.device(device).properties
    }

    /// Begins an operation in the current session.
    #[inline]
    pub(crate) fn call(&self, wait_mode: WaitMode) -> CallState<'_> {
        CallState::new(self, self.runtime.session(), wait_mode)
    }
}

impl Drop for ContextShared {
    fn drop(&mut self) {
        let (session, ids) = (self.runtime.session(), Arc::clone(&self.runtime.ids));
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

impl TrackedObject {
    pub(super) fn release(&self, id: Id, ids: &Ids) {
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
    pub(super) fn get(&self, id: Id) -> Option<&TrackedObject> {
        self.objects.get(id)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut TrackedObject> {
        self.objects.get_mut(id)
    }

    #[inline]
    pub(super) fn block(&mut self, id: Id) -> &mut Block {
        match self.get_mut(id) {
            Some(TrackedObject::Block(block)) => block,
            _ => unreachable!("a buffer keeps its block"),
        }
    }

    #[inline]
    pub(super) fn timeline(&mut self, id: Id) -> &mut TimelineState {
        match self.get_mut(id) {
            Some(TrackedObject::Timeline(timeline)) => timeline,
            _ => unreachable!("a stream or queue keeps its timeline"),
        }
    }

    /// The last point of each timeline that has had work.
    pub(super) fn last_points(&mut self) -> Vec<Point> {
        let timelines = self.timelines.clone().into_iter();
        timelines
            .filter_map(|id| self.timeline(id).progress.last(id))
            .collect()
    }

    /// Whether `point` is known to be reached. A timeline is destroyed only once it is idle.
    #[inline]
    pub(super) fn is_reached(&self, point: Point) -> bool {
        match self.get(point.timeline) {
            Some(TrackedObject::Timeline(timeline)) => timeline.progress.completed() >= point.seq,
            _ => true,
        }
    }
}
