//! A session's objects and recent commands.
//!
//! The backend's ids are reused, so each object gets a *key*, which never is. A destroyed object is
//! *retired*: it stays until the commands that came before its destruction have been dropped.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::ModuleOrigin;
use super::contents::{HostBytes, KnownContents};
use crate::protocol::reservation::mapped_len;
use crate::protocol::{self, DerivedList, Request, Step, request};
use crate::report::capture::{Action, Argument, Buffer, Kernel, Key, Launch, Memory, Span};
use crate::report::{Completion, Health};
use crate::types::{DeviceId, Engine, Id, Point};

/// A command that has finished is dropped once there are this many newer ones.
pub(super) const MAX_FINISHED: usize = 1024;
/// The most memory that commands take. Beyond this, even unfinished ones are dropped.
pub(super) const MAX_COMMAND_BYTES: usize = 16 << 20;
/// The most SPIR-V that is kept for retired modules. Beyond this, commands are dropped too.
const MAX_RETIRED_SPIRV: usize = 256 << 20;

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) records_uploaded_bytes: bool,
    /// The backend's objects, each with its context.
    live: FxHashMap<Id, (Id, Live)>,
    /// The objects whose creation has not been replied to, and so may be what fails.
    pub(super) creating: FxHashSet<Id>,
    /// The live and the retired objects.
    pub(super) objects: FxHashMap<Key, Object>,
    last_key: Key,
    /// Counts the changes to the lengths of growable buffers.
    pub(super) resizes: u64,
    /// Each entry, with the memory that it takes.
    pub(super) entries: VecDeque<(Entry, usize)>,
    totals: Totals,
    pub(super) host_bytes: HostBytes,
    /// The contents of buffers before the first of `entries`.
    pub(super) known: KnownContents,
    /// The number of commands that have been dropped.
    pub(super) dropped: u64,
    /// For each timeline, its last dropped command, if that had not finished.
    pub(super) dropped_unfinished: Vec<Position>,
}

/// Sums over the history's entries.
#[derive(Debug, Default)]
struct Totals {
    commands: usize,
    bytes: usize,
    retired_spirv: usize,
}

#[derive(Debug)]
pub(super) enum Live {
    Context,
    /// A buffer, a module or a kernel.
    Object(Key),
    Timeline(Arc<Timeline>),
    List(List),
}

#[derive(Debug)]
pub(super) enum Object {
    Buffer(BufferState),
    /// A target that is all of a growable buffer has the length `TO_END`.
    Table(Vec<Option<Span>>),
    Module(ModuleState),
    Kernel(Kernel),
}

#[derive(Debug)]
pub(super) struct BufferState {
    pub(super) buffer: Buffer,
    pub(super) kind: BufferKind,
    /// The last pointer table that was stored in it.
    pub(super) table: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BufferKind {
    Plain,
    Growable {
        capacity: u64,
        len: u64,
        /// The length before the first of the history's entries.
        first_len: u64,
    },
    DmaBuf,
}

#[derive(Debug)]
pub(super) struct ModuleState {
    pub(super) origin: Arc<ModuleOrigin>,
    kernels: Vec<Key>,
    pub(super) has_dropped_launches: bool,
}

#[derive(Debug)]
pub(super) struct Timeline {
    pub(super) device: DeviceId,
    pub(super) engine: Engine,
    /// The journal has this only once the timeline has been created.
    completion: OnceLock<Option<Arc<Completion>>>,
}

#[derive(Debug)]
pub(super) struct List {
    pub(super) engine: Engine,
    pub(super) steps: Vec<Arc<Step<'static>>>,
    /// Steps are converted at a replay, because a recovery records lists before it restores their tables.
    pub(super) converted: Option<Arc<ConvertedList>>,
}

#[derive(Debug)]
pub(super) struct ConvertedList {
    pub(super) key: Key,
    pub(super) actions: Vec<Action>,
    /// The history's `resizes` at the time of the conversion.
    pub(super) resizes: u64,
}

/// The place of a command on its timeline.
#[derive(Clone, Debug)]
pub(super) struct Position {
    pub(super) timeline: Arc<Timeline>,
    seq: u64,
}

#[derive(Debug)]
pub(super) enum Entry {
    Command {
        /// `None` for a write by the host.
        at: Option<Position>,
        action: Action,
        /// The list, if the action is a replay.
        list: Option<Arc<ConvertedList>>,
    },
    /// Work that a capture can't hold, with the omission that says so.
    Skipped(&'static str),
    Retired(Key),
    /// A growable buffer gets this length.
    Resized(Key, u64),
}

impl Position {
    pub(super) fn has_finished(&self) -> bool {
        let completion = self.timeline.completion.get().and_then(Option::as_ref);
        completion.is_some_and(|it| it.finished() >= self.seq)
    }
}

impl History {
    pub(super) fn new(records_uploaded_bytes: bool) -> Self {
        Self {
            records_uploaded_bytes,
            ..Self::default()
        }
    }

    /// Records a request. Returns the id of the object that it creates, if a capture can hold that.
    pub(super) fn add_request(&mut self, request: &Request<'_>, health: &Health) -> Option<Id> {
        let (id, context, live) = match *request {
            Request::CreateContext(request::CreateContext { id, .. }) => {
                self.insert(id, id, Live::Context);
                return None;
            }
            Request::CreateTimeline(request::CreateTimeline {
                id,
                context,
                device,
                engine,
                ..
            }) => {
                let completion = OnceLock::new();
                let timeline = Timeline {
                    device,
                    engine,
                    completion,
                };
                self.insert(id, context, Live::Timeline(timeline.into()));
                return None;
            }
            Request::Download(download) => {
                let action = Action::Read(self.span(download.from)?);
                self.add_command(self.position(download.at, health), action, None);
                return None;
            }
            Request::LoadModule(request::LoadModule { id, .. }) => {
                self.creating.insert(id);
                return Some(id);
            }
            Request::Allocate(request::Allocate {
                id,
                context,
                memory,
                len,
                ..
            }) => {
                let memory = match memory {
                    protocol::Memory::Device => Memory::Device,
                    protocol::Memory::Host => Memory::Host,
                    protocol::Memory::Shared => Memory::Shared,
                };
                (id, context, self.add_buffer(memory, len, BufferKind::Plain))
            }
            Request::AllocateExportable(request::AllocateExportable {
                id, context, len, ..
            })
            | Request::Import(request::Import {
                id, context, len, ..
            }) => (
                id,
                context,
                self.add_buffer(Memory::Device, len, BufferKind::DmaBuf),
            ),
            Request::Reserve(request::Reserve {
                id,
                context,
                capacity,
                len,
                ..
            }) => {
                let (mapped, kind) = (
                    mapped_len(len, capacity),
                    BufferKind::Growable {
                        capacity,
                        len,
                        first_len: len,
                    },
                );
                (
                    id,
                    context,
                    self.add_buffer(Memory::Device, mapped.max(1), kind),
                )
            }
            Request::CreateKernel(request::CreateKernel { id, module, name }) => {
                let (context, module) = (self.live.get(&module)?.0, self.key(module)?);
                let name = name.into();
                let key = self.add_object(Object::Kernel(Kernel { module, name }));
                self.module(module)?.kernels.push(key);
                (id, context, Live::Object(key))
            }
            Request::CreateList(ref list) => {
                let live = Live::List(List {
                    engine: list.engine,
                    steps: owned(&list.steps).collect(),
                    converted: None,
                });
                (list.id, list.context, live)
            }
            _ => return None,
        };
        self.insert(id, context, live);
        self.creating.insert(id);
        Some(id)
    }

    /// Notes the reply to an object's creation, which may say that a buffer starts as zeros.
    pub(super) fn finish_creation(&mut self, id: Id, is_zeroed: bool) {
        self.creating.remove(&id);
        if is_zeroed && let Some((buffer, state)) = self.buffer(id) {
            let (offset, len, pattern) = (0, state.buffer.len, Some([0; 4]));
            let to = Span {
                buffer,
                offset,
                len,
            };
            self.known.apply(&Action::Fill { to, pattern });
        }
    }

    pub(super) fn add_module(&mut self, id: Id, context: Id, origin: &Arc<ModuleOrigin>) {
        let key = self.add_object(Object::Module(ModuleState {
            origin: Arc::clone(origin),
            kernels: Vec::new(),
            has_dropped_launches: false,
        }));
        self.insert(id, context, Live::Object(key));
    }

    pub(super) fn derive_list(&mut self, list: &DerivedList<'_>) {
        if let Some(&(context, Live::List(ref base))) = self.live.get(&list.base) {
            let (engine, mut steps, converted) = (base.engine, base.steps.clone(), None);
            steps.splice(list.replaced.clone(), owned(&list.steps));
            self.insert(
                list.id,
                context,
                Live::List(List {
                    engine,
                    steps,
                    converted,
                }),
            );
        }
    }

    /// A growable buffer is captured with the most memory that it has had.
    pub(super) fn set_length(&mut self, id: Id, new_len: u64) {
        self.resizes += 1;
        if let Some(key) = self.key(id)
            && let Some(Object::Buffer(state)) = self.objects.get_mut(&key)
            && let BufferKind::Growable { capacity, len, .. } = &mut state.kind
        {
            *len = new_len;
            state.buffer.len = state.buffer.len.max(mapped_len(new_len, *capacity));
            self.push(Entry::Resized(key, new_len), 0);
        }
    }

    pub(super) fn destroy(&mut self, id: Id) {
        match self.live.remove(&id) {
            Some((_, Live::Object(key))) => self.retire(key),
            Some((_, Live::Context)) => {
                let owned = self.live.iter().filter(|(_, it)| it.0 == id);
                for id in Vec::from_iter(owned.map(|it| *it.0)) {
                    self.destroy(id);
                }
            }
            _ => {}
        }
    }

    /// Gives an id to an object. An earlier one has that id if it was a kernel, or was never created.
    fn insert(&mut self, id: Id, context: Id, live: Live) {
        self.destroy(id);
        self.live.insert(id, (context, live));
    }

    fn add_buffer(&mut self, memory: Memory, len: u64, kind: BufferKind) -> Live {
        let (buffer, table) = (Buffer { memory, len }, None);
        Live::Object(self.add_object(Object::Buffer(BufferState {
            buffer,
            kind,
            table,
        })))
    }

    pub(super) fn add_object(&mut self, object: Object) -> Key {
        let key = self.new_key();
        self.objects.insert(key, object);
        key
    }

    pub(super) fn new_key(&mut self) -> Key {
        self.last_key += 1;
        self.last_key
    }

    pub(super) fn key(&self, id: Id) -> Option<Key> {
        match self.live.get(&id)? {
            (_, Live::Object(key)) => Some(*key),
            _ => None,
        }
    }

    pub(super) fn buffer(&self, id: Id) -> Option<(Key, &BufferState)> {
        let key = self.key(id)?;
        match self.objects.get(&key)? {
            Object::Buffer(state) => Some((key, state)),
            _ => None,
        }
    }

    pub(super) fn list(&mut self, id: Id) -> Option<&mut List> {
        match self.live.get_mut(&id)? {
            (_, Live::List(list)) => Some(list),
            _ => None,
        }
    }

    fn module(&mut self, key: Key) -> Option<&mut ModuleState> {
        match self.objects.get_mut(&key)? {
            Object::Module(module) => Some(module),
            _ => None,
        }
    }

    pub(super) fn position(&self, at: Point, health: &Health) -> Option<Position> {
        let (_, Live::Timeline(timeline)) = self.live.get(&at.timeline)? else {
            return None;
        };
        (timeline.completion).get_or_init(|| health.journal.completion_of(at.timeline));
        let (timeline, seq) = (Arc::clone(timeline), at.seq);
        Some(Position { timeline, seq })
    }

    pub(super) fn add_command(
        &mut self,
        at: Option<Position>,
        action: Action,
        list: Option<Arc<ConvertedList>>,
    ) {
        // Each replay counts its list again, which also bounds the time that a capture takes to run.
        let steps = list.iter().flat_map(|it| &it.actions);
        let bytes = steps.chain([&action]).map(size_of_action).sum();
        self.totals.commands += 1;
        self.push(Entry::Command { at, action, list }, bytes);
    }

    pub(super) fn retire(&mut self, key: Key) {
        let bytes = match self.objects.get(&key) {
            Some(Object::Buffer(BufferState { table, .. })) => {
                (*table).into_iter().for_each(|it| self.retire(it));
                0
            }
            Some(Object::Table(targets)) => size_of_val(targets.as_slice()),
            Some(Object::Module(module)) => {
                self.totals.retired_spirv += module.spirv_len();
                0
            }
            _ => 0,
        };
        self.push(Entry::Retired(key), bytes + size_of::<Object>());
    }

    /// Adds an entry that takes `bytes` on the heap, and drops the old ones that are beyond the limits.
    pub(super) fn push(&mut self, entry: Entry, bytes: usize) {
        let bytes = bytes + size_of::<Entry>();
        self.entries.push_back((entry, bytes));
        self.totals.bytes += bytes;
        while self.must_drop_oldest()
            && let Some((entry, bytes)) = self.entries.pop_front()
        {
            self.totals.bytes -= bytes;
            self.drop_entry(entry);
        }
    }

    fn must_drop_oldest(&self) -> bool {
        let Totals {
            commands,
            bytes,
            retired_spirv,
        } = self.totals;
        let is_full = bytes > MAX_COMMAND_BYTES || retired_spirv > MAX_RETIRED_SPIRV;
        match self.entries.front() {
            None => false,
            Some((Entry::Retired(_) | Entry::Resized(..), _)) => true,
            Some(_) if is_full => self.entries.len() > 1,
            Some((Entry::Command { at: Some(at), .. }, _)) => {
                commands > MAX_FINISHED && at.has_finished()
            }
            Some(_) => commands > MAX_FINISHED,
        }
    }

    fn drop_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Command { at, action, list } => {
                self.totals.commands -= 1;
                self.dropped += 1;
                if let Some(at) = at.filter(|it| !it.has_finished()) {
                    let is_other = |it: &Position| !Arc::ptr_eq(&it.timeline, &at.timeline);
                    (self.dropped_unfinished).retain(|it| is_other(it) && !it.has_finished());
                    self.dropped_unfinished.push(at);
                }
                let steps = list.iter().flat_map(|it| &it.actions);
                steps.chain([&action]).for_each(|it| self.drop_action(it));
            }
            Entry::Skipped(_) => {}
            Entry::Resized(key, len) => {
                if let Some(Object::Buffer(state)) = self.objects.get_mut(&key)
                    && let BufferKind::Growable { first_len, .. } = &mut state.kind
                {
                    *first_len = len;
                }
            }
            Entry::Retired(key) => {
                self.known.remove_buffer(key);
                if let Some(Object::Module(module)) = self.objects.remove(&key) {
                    self.totals.retired_spirv -= module.spirv_len();
                    module
                        .kernels
                        .iter()
                        .for_each(|it| drop(self.objects.remove(it)));
                }
            }
        }
    }

    /// Makes the effects of an action part of the state that the remaining commands start from.
    fn drop_action(&mut self, action: &Action) {
        self.known.apply(action);
        for table in action.tables() {
            if let Some(Object::Table(targets)) = self.objects.get(&table) {
                targets
                    .iter()
                    .flatten()
                    .for_each(|&it| self.known.forget(it));
            }
        }
        if let Action::Launch(launch) = action
            && let Some(&Object::Kernel(Kernel { module, .. })) = self.objects.get(&launch.kernel)
            && let Some(module) = self.module(module)
        {
            module.has_dropped_launches = true;
        }
    }
}

impl ModuleState {
    fn spirv_len(&self) -> usize {
        self.origin
            .build
            .sources
            .iter()
            .map(|it| it.spirv.len())
            .sum()
    }
}

fn owned<'a>(steps: &'a [Step<'_>]) -> impl Iterator<Item = Arc<Step<'static>>> + 'a {
    steps.iter().map(|it| Arc::new(it.clone().into_owned()))
}

/// About the memory that an action takes, which is more than it takes in a file.
fn size_of_action(action: &Action) -> usize {
    let size_of_argument = |argument: &Argument| match argument {
        Argument::Value(bytes) => size_of::<Argument>() + bytes.len(),
        _ => size_of::<Argument>(),
    };
    let arguments = match action {
        Action::Launch(launch) => launch.arguments.iter().map(size_of_argument).sum(),
        _ => 0,
    };
    size_of::<Launch>() + arguments
}
