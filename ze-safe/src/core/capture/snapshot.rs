//! Makes a capture from a history, and lists what it lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::contents::MAX_HOST_BYTES;
use super::history::{
    BufferKind, ConvertedList, Entry, History, MAX_COMMAND_BYTES, MAX_FINISHED, Object, Position,
};
use crate::report::capture::{Action, Capture, Command, Failure, Grid, Key, Platform, Span, Usage};
use crate::types::{self, Bytes, Engine, RangeMap};

/// The most contents in a file. Copies can make more of them than the host has written.
const MAX_CONTENTS: usize = 2 * MAX_HOST_BYTES;
/// The most writes and fills that give buffers their earlier contents.
const MAX_SETUP: usize = 1 << 17;

struct Snapshot<'a> {
    history: &'a History,
    capture: Capture,
    /// The bytes of contents so far.
    contents: usize,
    notes: BTreeSet<&'static str>,
}

impl History {
    /// Returns `None` if there is nothing to repeat, as when the driver fails during start-up.
    pub(super) fn into_capture(mut self, platform: Platform, failure: Failure) -> Option<Capture> {
        let creating = Vec::from_iter(self.creating.iter().copied());
        let lists = Vec::from_iter(
            creating
                .iter()
                .filter_map(|&id| Some((self.list(id)?.engine, self.convert_list(id)?))),
        );
        let mut snapshot = Snapshot {
            history: &self,
            capture: Capture::new(platform, failure),
            contents: 0,
            notes: BTreeSet::new(),
        };
        let mut positions = Vec::new();
        for (entry, _) in &self.entries {
            match entry {
                Entry::Command { at, action, list } => {
                    let engine = at.as_ref().map(|it| it.timeline.engine);
                    snapshot.add_command(engine.unwrap_or_default(), action, list.as_deref());
                    positions.extend(at);
                }
                Entry::Skipped(note) => drop(snapshot.notes.insert(note)),
                Entry::Retired(_) | Entry::Resized(..) => {}
            }
        }
        for (engine, list) in lists {
            snapshot.add_command(engine, &Action::Replay(list.key), Some(&list));
            (snapshot.notes).insert("a list that was still being recorded is replayed at the end");
        }
        let objects = creating.iter().filter_map(|&id| self.key(id));
        objects.for_each(|key| snapshot.add_object(key));
        snapshot.note_concurrency(&positions);
        snapshot.finish()
    }

    /// A table's target as the file has it. A growable buffer has an address even if it is empty.
    fn target(&self, mut span: Span) -> Span {
        if span.len == types::Span::TO_END
            && let Some(Object::Buffer(state)) = self.objects.get(&span.buffer)
            && let BufferKind::Growable { len, .. } = state.kind
        {
            span.len = len.max(1);
        }
        span
    }
}

impl Snapshot<'_> {
    fn add_command(&mut self, engine: Engine, action: &Action, list: Option<&ConvertedList>) {
        if let Some(list) = list.filter(|it| !self.capture.lists.contains_key(&it.key)) {
            let steps = list.actions.iter().map(|it| match self.import(it) {
                Action::Write { to, data: None } => Action::Fill { to, pattern: None },
                other => other,
            });
            let steps = steps.collect();
            self.capture.lists.insert(list.key, steps);
        }
        let (on_copy_engine, action) = (engine == Engine::Copy, self.import(action));
        self.capture.commands.push(Command {
            on_copy_engine,
            action,
        });
    }

    /// Adds the objects and the bytes that an action needs, and returns it as the file has it.
    fn import(&mut self, action: &Action) -> Action {
        let buffers = action.spans().into_iter().map(|it| it.0.buffer);
        buffers
            .chain(action.tables())
            .for_each(|it| self.add_object(it));
        match action {
            Action::Launch(launch) => self.add_object(launch.kernel),
            &Action::Write {
                to,
                data: Some(ref range),
            } => {
                let bytes = self.history.host_bytes.get(range);
                let bytes = bytes.filter(|_| self.contents + range.len() <= MAX_CONTENTS);
                let data = bytes.map(|it| self.capture.add_data(it));
                self.contents += data.as_ref().map_or(0, |it| it.len());
                return Action::Write { to, data };
            }
            _ => {}
        }
        action.clone()
    }

    fn add_object(&mut self, key: Key) {
        let capture = &mut self.capture;
        let note = match self.history.objects.get(&key) {
            Some(Object::Buffer(state)) => {
                capture.buffers.insert(key, state.buffer);
                match state.kind {
                    BufferKind::Plain => return,
                    BufferKind::Growable { .. } => {
                        "a growable buffer is replayed as an ordinary one, of the most memory that it had"
                    }
                    BufferKind::DmaBuf => {
                        "a dma-buf is replayed as an ordinary buffer, without what others wrote to it"
                    }
                }
            }
            Some(Object::Table(targets)) if !capture.tables.contains_key(&key) => {
                let resolved = targets.iter().map(|&it| Some(self.history.target(it?)));
                capture.tables.insert(key, resolved.collect());
                return targets
                    .iter()
                    .flatten()
                    .for_each(|it| self.add_object(it.buffer));
            }
            Some(Object::Kernel(kernel)) if !capture.kernels.contains_key(&key) => {
                capture.kernels.insert(key, kernel.clone());
                return self.add_object(kernel.module);
            }
            Some(Object::Module(module)) if !capture.modules.contains_key(&key) => {
                capture.add_module(key, &module.origin.build);
                if module.origin.is_native {
                    (self.notes)
                        .insert("a native binary is left out, and a replay builds its SPIR-V");
                }
                if !(module.origin.has_variables && module.has_dropped_launches) {
                    return;
                }
                "what earlier launches wrote to program-scope variables is left out"
            }
            _ => return,
        };
        self.notes.insert(note);
    }

    fn note_concurrency(&mut self, positions: &[&Position]) {
        let devices = FxHashSet::from_iter(positions.iter().map(|it| it.timeline.device));
        if devices.len() > 1 {
            (self.notes).insert("the commands ran on several devices, and a replay uses one");
        }
        let unfinished = positions.iter().filter(|it| !it.has_finished());
        if FxHashSet::from_iter(unfinished.map(|it| Arc::as_ptr(&it.timeline))).len() > 1 {
            (self.notes).insert(
                "several streams or queues had work in flight, and a replay may overlap it differently",
            );
        }
    }

    fn finish(mut self) -> Option<Capture> {
        let (history, capture) = (self.history, &self.capture);
        if capture.buffers.is_empty() && capture.modules.is_empty() {
            return None;
        }
        let mut coverage = Coverage::default();
        let buffers = Vec::from_iter(capture.buffers.keys().copied());
        // What a buffer gains by growing is zero, as it is in a replay.
        for &buffer in &buffers {
            if let Some(Object::Buffer(state)) = history.objects.get(&buffer)
                && let BufferKind::Growable {
                    first_len: offset, ..
                } = state.kind
                && offset < state.buffer.len
            {
                let len = state.buffer.len - offset;
                coverage.set(
                    Span {
                        buffer,
                        offset,
                        len,
                    },
                    true,
                );
            }
        }
        for action in buffers.into_iter().flat_map(|it| history.known.actions(it)) {
            let action = match action {
                // A replay's buffers start as zeros.
                Action::Fill {
                    to,
                    pattern: Some([0, 0, 0, 0]),
                } => {
                    coverage.set(to, true);
                    continue;
                }
                _ if self.capture.setup.len() == MAX_SETUP => continue,
                Action::Fill {
                    to,
                    pattern: Some(it),
                } if it != [it[0]; 4] => {
                    let skipped = (to.offset.wrapping_neg() % 4).min(to.len);
                    let to = to.part(skipped, (to.len - skipped) / 4 * 4);
                    Action::Fill {
                        to,
                        pattern: Some(it).filter(|_| to.len > 0),
                    }
                }
                other => self.import(&other),
            };
            if let Action::Write { to, data: Some(_) }
            | Action::Fill {
                to,
                pattern: Some(_),
            } = action
            {
                coverage.set(to, true);
                self.capture.setup.push(action);
            }
        }
        for command in &self.capture.commands {
            coverage.run(&command.action, &self.capture);
        }
        let notes = self.notes.into_iter().map(str::to_owned);
        let counted = [
            dropped_commands(history),
            coverage.omission(history.records_uploaded_bytes),
        ];
        self.capture.omissions = counted.into_iter().flatten().chain(notes).collect();
        Some(self.capture)
    }
}

fn dropped_commands(history: &History) -> Option<String> {
    let count = Some(history.dropped).filter(|&it| it > 0)?;
    let left_out = match count {
        1 => "1 earlier command is left out".to_owned(),
        _ => format!("{count} earlier commands are left out"),
    };
    Some(
        match history
            .dropped_unfinished
            .iter()
            .all(Position::has_finished)
        {
            true => format!(
                "{left_out}; a capture keeps {MAX_FINISHED} commands, and any that are unfinished"
            ),
            false => format!(
                "{left_out}, and may include the one that failed; a capture keeps {} of commands",
                Bytes(MAX_COMMAND_BYTES as u64)
            ),
        },
    )
}

/// Finds the bytes that a replay reads, and that the capture gives no value.
#[derive(Default)]
struct Coverage {
    defined: FxHashMap<Key, RangeMap<()>>,
    missing: FxHashMap<Key, RangeMap<()>>,
    lacks_group_counts: bool,
}

impl Coverage {
    fn set(&mut self, span: Span, is_defined: bool) {
        let defined = self.defined.entry(span.buffer).or_default();
        match is_defined {
            true => defined.add(span.range()),
            false => defined.remove(span.range()),
        }
    }

    /// Notes a read, and returns whether any of its bytes is missing.
    fn read(&mut self, span: Span) -> bool {
        let gaps = self
            .defined
            .entry(span.buffer)
            .or_default()
            .gaps(span.range());
        let add = |gap| self.missing.entry(span.buffer).or_default().add(gap);
        gaps.map(add).count() > 0
    }

    fn run(&mut self, action: &Action, capture: &Capture) {
        match *action {
            Action::Replay(list) => {
                return capture.lists[&list]
                    .iter()
                    .for_each(|it| self.run(it, capture));
            }
            Action::Write { to, data: None } | Action::Fill { to, pattern: None } => {
                return self.set(to, false);
            }
            // What the host reads can't make the device fail.
            Action::Read(_) => return,
            Action::Launch(ref launch) if let Grid::Indirect { counts, .. } = launch.grid => {
                self.lacks_group_counts |= self.read(counts);
            }
            _ => {}
        }
        let targets = action.tables().filter_map(|it| capture.tables.get(&it));
        let targets = targets.flatten().flatten().map(|&it| (it, Usage::Update));
        for (span, usage) in targets.chain(action.spans()).filter(|it| it.0.len > 0) {
            match usage {
                Usage::Overwrite => self.set(span, true),
                Usage::Read | Usage::Update => drop(self.read(span)),
            }
        }
    }

    fn omission(&self, records_uploaded_bytes: bool) -> Option<String> {
        let ranges = self.missing.values().flat_map(|it| it.parts(0..u64::MAX));
        let bytes = Bytes(ranges.map(|(it, ())| it.end - it.start).sum());
        let buffers = match self.missing.len() {
            0 => return None,
            1 => "1 buffer".to_owned(),
            count => format!("{count} buffers"),
        };
        let counts = match self.lacks_group_counts {
            true => ", including the group counts of an indirect launch,",
            false => "",
        };
        let reason = match records_uploaded_bytes {
            true => format!(
                "only the last {} that the host wrote are kept, and no results of earlier kernels",
                Bytes(MAX_HOST_BYTES as u64)
            ),
            false => "set ZE_SAFE_CAPTURE_CONTENTS=1 to capture contents".to_owned(),
        };
        Some(format!(
            "{bytes} that the commands may read in {buffers}{counts} are left out, and a replay has \
             zeros there; {reason}"
        ))
    }
}
