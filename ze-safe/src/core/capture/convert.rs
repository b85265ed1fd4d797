//! Turns the protocol's work into the actions of a capture.
//!
//! This is the only place where the user's data enters a history. The pattern of a fill counts as such
//! data, because a recorded write is a fill whose pattern is all that it writes.

use std::sync::Arc;

use super::history::{BufferKind, ConvertedList, Entry, History, Object};
use crate::protocol::{self, LaunchExtras, Mode, Op, Pitch, Shape, Step, Work};
use crate::report::Health;
use crate::report::capture::{Action, Argument, Grid, Launch, Region, Span, Usage};
use crate::types::{self, Id};

const RAW_CALLS: &str = "raw calls are left out, and so is what they wrote";
const HINTS: &str = "prefetches and advice about memory are left out";
const UNKNOWN: &str = "a command is left out, because it names an object that was not recorded";

/// A fill with an unusual pattern becomes a write of about this many bytes, and copies that double them.
const SEED_LEN: usize = 16 << 10;

impl History {
    pub(super) fn add_work(&mut self, work: &Work<'_>, health: &Health) {
        let at = self.position(work.at, health);
        let mut list = None;
        let actions = match &work.op {
            // Internal fills only zero new buffers.
            Op::Step(Step::Fill { to, .. }) if work.internal => {
                self.zeroing(*to).map(|it| vec![it])
            }
            Op::Step(step) => self.step(step),
            Op::Timed { launch, extras, .. } => {
                self.launch(launch, extras.as_deref()).map(|it| vec![it])
            }
            &Op::Upload { to, bytes } => self.write(to, Some(bytes)).map(|it| vec![it]),
            // No upload takes this route while contents are captured.
            &Op::UploadFromSlot { to, .. } => self.write(to, None).map(|it| vec![it]),
            Op::StorePointers { to, targets } => {
                self.store_pointers(*to, targets).map(|()| Vec::new())
            }
            &Op::Replay(id) => {
                list = self.convert_list(id);
                list.as_ref().map(|it| vec![Action::Replay(it.key)])
            }
            Op::Raw { buffers, .. } => {
                self.push(Entry::Skipped(RAW_CALLS), 0);
                let written = buffers.accesses().filter(|it| it.mode != Mode::Read);
                let written = written
                    .filter_map(|it| self.span(it.span))
                    .filter(|it| it.len > 0);
                Some(
                    written
                        .map(|to| Action::Fill { to, pattern: None })
                        .collect(),
                )
            }
            // The order of the commands covers these.
            Op::Mark | Op::Await { .. } | Op::ClearError => return,
        };
        match actions {
            Some(actions) => {
                (actions.into_iter()).for_each(|it| self.add_command(at.clone(), it, list.take()));
            }
            None => self.push(Entry::Skipped(UNKNOWN), 0),
        }
    }

    pub(super) fn add_host_write(&mut self, to: types::Span, bytes: Option<&[u8]>) {
        if let Some(action) = self.write(to, bytes) {
            self.add_command(None, action, None);
        }
    }

    pub(super) fn add_host_zeroing(&mut self, span: types::Span) {
        if let Some(action) = self.zeroing(span) {
            self.add_command(None, action, None);
        }
    }

    /// Returns a list's steps as actions. It converts them again if their lengths or bytes are outdated.
    pub(super) fn convert_list(&mut self, id: Id) -> Option<Arc<ConvertedList>> {
        let converted = self.list(id)?.converted.clone();
        let has_its_bytes = |action: &Action| match action {
            Action::Write { data: Some(it), .. } => self.host_bytes.get(it).is_some(),
            _ => true,
        };
        if let Some(list) = converted
            && list.resizes == self.resizes
            && list.actions.iter().all(has_its_bytes)
        {
            return Some(list);
        }
        let mut actions = Vec::new();
        for step in self.list(id)?.steps.clone() {
            actions.extend(self.step(&step)?);
        }
        let (key, resizes) = (self.new_key(), self.resizes);
        let converted = Arc::new(ConvertedList {
            key,
            actions,
            resizes,
        });
        self.list(id)?.converted = Some(Arc::clone(&converted));
        Some(converted)
    }

    pub(super) fn span(&self, span: types::Span) -> Option<Span> {
        let (buffer, state) = self.buffer(span.allocation)?;
        let len = match state.kind {
            BufferKind::Growable { len, .. } if span.len == types::Span::TO_END => len,
            _ => span.len,
        };
        let offset = span.offset;
        Some(Span {
            buffer,
            offset,
            len,
        })
    }

    fn step(&mut self, step: &Step<'_>) -> Option<Vec<Action>> {
        let action = match *step {
            Step::Launch(ref launch) => self.launch(launch, None)?,
            Step::LaunchWithExtras(ref launch, ref extras) => self.launch(launch, Some(extras))?,
            Step::Copy { from, to } => Action::Copy {
                from: self.span(from)?,
                to: self.span(to)?,
            },
            Step::CopyRegion {
                from,
                from_pitch,
                to,
                to_pitch,
                extent,
            } => Action::CopyRegion {
                from: self.region(from, from_pitch)?,
                to: self.region(to, to_pitch)?,
                extent,
            },
            Step::Fill { to, ref pattern } => return Some(self.fill(self.span(to)?, pattern)),
            Step::Barrier => return Some(Vec::new()),
            Step::Prefetch(_) | Step::Advise(..) => {
                self.push(Entry::Skipped(HINTS), 0);
                return Some(Vec::new());
            }
        };
        Some(vec![action])
    }

    fn region(&self, span: types::Span, pitch: Pitch) -> Option<Box<Region>> {
        Some(Box::new(Region {
            span: self.span(span)?,
            row_pitch: pitch.row,
            slice_pitch: pitch.slice,
        }))
    }

    fn zeroing(&self, span: types::Span) -> Option<Action> {
        let (to, pattern) = (self.span(span)?, Some([0; 4]));
        Some(Action::Fill { to, pattern })
    }

    fn write(&mut self, to: types::Span, bytes: Option<&[u8]>) -> Option<Action> {
        let bytes = bytes.filter(|_| self.records_uploaded_bytes);
        Some(Action::Write {
            to: self.span(to)?,
            data: bytes.map(|it| self.host_bytes.add(it)),
        })
    }

    fn fill(&mut self, to: Span, pattern: &[u8]) -> Vec<Action> {
        let fill = |pattern| vec![Action::Fill { to, pattern }];
        match *pattern {
            _ if !self.records_uploaded_bytes => return fill(None),
            [] => return fill(Some([0; 4])),
            [first, ..] if pattern.iter().all(|&it| it == first) => return fill(Some([first; 4])),
            [a, b, c, d] if to.offset.is_multiple_of(4) => return fill(Some([a, b, c, d])),
            _ => {}
        }
        let seed = to.part(0, SEED_LEN.next_multiple_of(pattern.len()) as u64);
        let bytes = Vec::from_iter(pattern.iter().copied().cycle().take(seed.len as usize));
        let data = Some(self.host_bytes.add(&bytes));
        let mut actions = vec![Action::Write { to: seed, data }];
        let mut filled = seed.len;
        while filled < to.len {
            let rest = to.part(filled, filled);
            actions.push(Action::Copy {
                from: to.part(0, rest.len),
                to: rest,
            });
            filled += rest.len;
        }
        actions
    }

    /// Adds one chunk of a pointer table. A replay makes its own table, so this is no command.
    fn store_pointers(&mut self, to: types::Span, targets: &[types::Span]) -> Option<()> {
        // An empty span stands for an empty buffer. `TO_END` is kept, since the buffer may yet grow.
        let target = |it: &types::Span| {
            let (span, len) = (self.span(*it)?, it.len);
            (len > 0).then_some(Span { len, ..span })
        };
        let targets = Vec::from_iter(targets.iter().map(target));
        let (buffer, state) = self.buffer(to.allocation)?;
        match state.table {
            Some(table) if to.offset > 0 => {
                if let Object::Table(earlier) = self.objects.get_mut(&table)? {
                    earlier.extend(targets);
                }
            }
            previous => {
                previous.into_iter().for_each(|it| self.retire(it));
                let table = self.add_object(Object::Table(targets));
                if let Object::Buffer(state) = self.objects.get_mut(&buffer)? {
                    state.table = Some(table);
                }
            }
        }
        Some(())
    }

    fn launch(
        &self,
        launch: &protocol::Launch<'_>,
        extras: Option<&LaunchExtras>,
    ) -> Option<Action> {
        let LaunchExtras { offset, counts } = extras.copied().unwrap_or_default();
        let grid = match (launch.shape(), counts) {
            (Shape::Global(size) | Shape::Groups { size, .. }, Some(counts)) => Grid::Indirect {
                counts: self.span(counts)?,
                size,
            },
            (Shape::Global(size), None) => Grid::Global(size),
            (Shape::Groups { count, size }, None) => Grid::Groups { count, size },
        };
        let mut given = launch.arguments().iter().peekable();
        let mut arguments = Vec::new();
        while let Some(argument) = given.next() {
            // A table is followed by its targets. Other indirect accesses come first, and stand for
            // a module's variables.
            let is_table = given.peek().is_some_and(|it| it.indirect().is_some());
            arguments.push(match argument.unpack() {
                protocol::Argument::Buffer(it) if is_table => {
                    Argument::Table(self.buffer(it.span.allocation)?.1.table?)
                }
                protocol::Argument::Buffer(it) => {
                    let usage = match it.mode {
                        Mode::Read => Usage::Read,
                        Mode::Overwrite if counts.is_none() => Usage::Overwrite,
                        Mode::Update | Mode::Overwrite => Usage::Update,
                    };
                    Argument::Buffer(self.span(it.span)?, usage)
                }
                protocol::Argument::Indirect(_) => continue,
                protocol::Argument::Null => Argument::Null,
                protocol::Argument::Local(bytes) => Argument::Local(bytes),
                protocol::Argument::Value(bytes) => Argument::Value(bytes.into()),
            });
        }
        let kernel = self.key(launch.kernel())?;
        Some(Action::Launch(Box::new(Launch {
            kernel,
            grid,
            offset,
            arguments,
        })))
    }
}
