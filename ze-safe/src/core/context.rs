//! The state that all the handles of one context share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::block::Block;
use super::drop_queue::DropQueue;
use super::fast_path::CachedSession;
use super::pool::Pool;
use super::recorded_list::RecordedList;
use super::replays::RecentReplays;
use super::staging::Staging;
use super::timeline_state::TimelineState;
use super::{CallState, Ids, RuntimeShared};
use crate::protocol::{Command, Mode, WaitMode, request};
use crate::types::info::DeviceProperties;
use crate::types::{BufferLabel, DeviceId, Id, IdMap, Point, Result};

/// What all the handles of one context share: its id, its tracker and its drop queue.
#[derive(Debug)]
pub(crate) struct ContextShared {
    pub(crate) runtime: Arc<RuntimeShared>,
    pub(crate) id: Id,
    pub(super) device: DeviceId,
    /// This mutex is what the core calls "the context's lock".
    pub(super) tracker: Mutex<Tracker>,
    pub(super) drop_queue: Arc<DropQueue>,
    /// The number of promises that have not been kept yet. Work that waits for one may never
    /// finish.
    pub(crate) unkept_promises: AtomicUsize,
}

/// The objects of a context, with the state that submissions and recoveries need.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    pub(super) objects: IdMap<TrackedObject>,
    /// The ids of the timelines in `objects`.
    pub(super) timelines: FxHashSet<Id>,
    /// The context's internal stream for each device, which runs work that belongs to none of the
    /// user's streams. All guards share it, so work on it must never wait for a promise.
    pub(super) internal_streams: Vec<(DeviceId, Id)>,
    /// The last number that the context has given out, as a sequence number, a claim's token or a
    /// [stamp](super::saved). It only rises. A new timeline counts all earlier numbers as
    /// synchronized, so it can safely reuse a destroyed timeline's id.
    pub(super) seq: u64,
    /// The generation of the session that the objects exist in.
    pub(super) generation: u64,
    pub(super) cached_session: CachedSession,
    pub(super) pool: Pool,
    pub(super) staging: Staging,
    /// The writes to pointer tables that may still be held. The backend looks up the targets'
    /// addresses only when it gets such a write, so no block is destroyed before then.
    pub(super) held_table_writes: Vec<Point>,
}

/// An object of a context. A recovery recreates it, unless it is a staging slot or an unused block
/// in the pool, which the recovery frees instead.
#[derive(Debug)]
pub(crate) enum TrackedObject {
    Block(Box<Block>),
    Timeline(Box<TimelineState>),
    Module(Box<LoadedModule>),
    List {
        list: Arc<RecordedList>,
        replays: RecentReplays,
    },
}

/// The data that a recovery needs to load a module again.
#[derive(Debug)]
pub(crate) struct LoadedModule {
    pub(crate) device: DeviceId,
    pub(crate) binary: Arc<[u8]>,
    pub(crate) prints: bool,
    pub(crate) kernels: Vec<(Id, String)>,
    /// What the module was built from. It is stored only for captures.
    pub(crate) origin: Option<Arc<super::ModuleOrigin>>,
}

impl ContextShared {
    pub(crate) fn new(runtime: &Arc<RuntimeShared>, device: DeviceId) -> Result<Arc<Self>> {
        let (session, id) = (runtime.session(), runtime.ids.take());
        session
            .request_blocking(request::CreateContext { id, device })
            .inspect_err(|_| runtime.ids.release(id))?;
        let context = Arc::new(Self {
            runtime: runtime.clone(),
            id,
            device,
            tracker: Mutex::new(Tracker {
                generation: session.generation,
                ..Tracker::default()
            }),
            drop_queue: Arc::default(),
            unkept_promises: AtomicUsize::new(0),
        });
        runtime.register(&context, &session)?;
        Ok(context)
    }

    /// The properties of one of the runtime's devices.
    #[inline]
    pub(super) fn properties(&self, device: DeviceId) -> &DeviceProperties {
        &self.runtime.inventory.device(device).properties
    }

    /// Sets the name that errors use for the buffer that owns a block.
    pub(crate) fn set_buffer_label(&self, block: Id, label: BufferLabel) {
        self.tracker.lock().block(block).contents.label = label;
    }

    /// Begins an operation in the current session or, inside `retry`, in the attempt's session.
    #[inline]
    pub(crate) fn begin_call(&self, wait_mode: WaitMode) -> CallState<'_> {
        CallState {
            context: self,
            session: self.runtime.session(),
            wait_mode,
            timeline_progress: None,
            recovering: false,
            checkpoint: None,
        }
    }
}

impl Drop for ContextShared {
    fn drop(&mut self) {
        let (session, ids) = (
            self.runtime.current_session(),
            Arc::clone(&self.runtime.ids),
        );
        let mut tracker = std::mem::take(self.tracker.get_mut());
        // If the allocation of a staging slot is still pending, dropping `staging` puts that slot's
        // id on the drop queue, so that it is freed below.
        tracker.staging = Staging::default();
        let (id, drop_queue, last_points) =
            (self.id, Arc::clone(&self.drop_queue), tracker.last_points());
        // The backend's context is destroyed only after all its held work has been released.
        Arc::clone(&session).after_release(last_points, move || {
            if tracker.generation == session.generation {
                // The error is ignored, because a failed session has nothing left to destroy.
                let _ = session.post(&Command::Destroy(id));
            }
            for (id, object) in tracker.objects.iter() {
                object.release(id, &ids);
            }
            drop_queue.release_ids(&ids);
            ids.release(id);
        });
    }
}

impl TrackedObject {
    /// Frees the object's id for reuse, and also the ids of a module's kernels.
    pub(super) fn release(&self, id: Id, ids: &Ids) {
        if let Self::Module(module) = self {
            for &(kernel, _) in &module.kernels {
                ids.release(kernel);
            }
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

    #[inline(always)]
    pub(super) fn block(&mut self, id: Id) -> &mut Block {
        match self.get_mut(id) {
            Some(TrackedObject::Block(block)) => block,
            _ => unreachable!("a live buffer's block is in the tracker"),
        }
    }

    #[inline(always)]
    pub(super) fn timeline(&mut self, id: Id) -> &mut TimelineState {
        match self.get_mut(id) {
            Some(TrackedObject::Timeline(timeline)) => timeline,
            _ => unreachable!("a live stream's or queue's timeline is in the tracker"),
        }
    }

    /// The last point of each timeline that has had work.
    pub(super) fn last_points(&mut self) -> Vec<Point> {
        let timelines = self.timelines.clone().into_iter();
        timelines
            .filter_map(|id| self.timeline(id).progress.last(id))
            .collect()
    }

    /// The last work that wrote or read a block.
    pub(super) fn uses_of(&self, block: Id) -> impl Iterator<Item = Point> {
        match self.get(block) {
            Some(TrackedObject::Block(block)) => block.uses.hazards(Mode::Overwrite),
            _ => unreachable!("the id is that of a block"),
        }
    }

    /// Whether `point` is synchronized. That includes every point of a destroyed timeline,
    /// because a timeline is destroyed only once it is idle.
    #[inline]
    pub(super) fn is_synchronized(&self, point: Point) -> bool {
        match self.get(point.timeline) {
            Some(TrackedObject::Timeline(timeline)) => {
                timeline.progress.synchronized() >= point.seq
            }
            _ => true,
        }
    }
}
