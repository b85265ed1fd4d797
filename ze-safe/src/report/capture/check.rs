//! The rules that a capture has to meet. A replay and the writer of C rely on them, since a file can
//! come from anyone.

use std::ops::Range;

use super::{Action, Argument, Capture, Grid, Launch, Region, Span};
use crate::types::Bytes;

/// The longest buffer. Sums and small multiples of offsets therefore can't overflow.
const MAX_BUFFER_LEN: u64 = 1 << 48;
/// The longest argument that is passed by value.
const MAX_VALUE_LEN: usize = 64 << 10;

type Checked = Result<(), String>;

fn require(holds: bool, problem: &str) -> Checked {
    holds.then_some(()).ok_or_else(|| problem.to_owned())
}

/// Where an action is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Stream,
    List,
}

struct Checker<'a> {
    capture: &'a Capture,
    /// The bytes of `data` that no range has claimed yet. Without this limit, a small file could make
    /// a replay copy the same bytes a million times.
    unclaimed: usize,
}

impl Capture {
    /// Returns the first rule that this breaks.
    pub(super) fn check(&self) -> Checked {
        let mut checker = Checker {
            capture: self,
            unclaimed: self.data.len(),
        };
        for module in self.modules.values() {
            require(!module.sources.is_empty(), "a module has no SPIR-V")?;
            require(!module.flags.contains('\0'), "flags contain a NUL")?;
            (module.sources.iter()).try_for_each(|it| checker.claim(&it.spirv))?;
        }
        for kernel in self.kernels.values() {
            let has_module = self.modules.contains_key(&kernel.module);
            require(has_module, "a kernel's module is missing")?;
            require(!kernel.name.contains('\0'), "a name contains a NUL")?;
        }
        let mut lens = self.buffers.values().map(|it| it.len);
        if let Some(len) = lens.find(|it| !(1..=MAX_BUFFER_LEN).contains(it)) {
            let limit = Bytes(MAX_BUFFER_LEN);
            return Err(format!("a buffer has {len} bytes, and not 1 to {limit}"));
        }
        for table in self.tables.values() {
            require(!table.is_empty(), "a pointer table is empty")?;
            (table.iter().flatten()).try_for_each(|&it| checker.span(it))?;
        }
        for step in self.lists.values().flatten() {
            checker.action(step, Place::List)?;
        }
        let commands = self.commands.iter().map(|it| &it.action);
        (self.setup.iter().chain(commands)).try_for_each(|it| checker.action(it, Place::Stream))
    }
}

impl Checker<'_> {
    fn claim(&mut self, range: &Range<usize>) -> Checked {
        let is_in_bounds = self.capture.data.get(range.clone()).is_some();
        require(
            is_in_bounds && range.len() <= self.unclaimed,
            "it refers to more data than it has",
        )?;
        self.unclaimed -= range.len();
        Ok(())
    }

    fn span(&self, span: Span) -> Checked {
        let buffer = self.capture.buffers.get(&span.buffer);
        let len = buffer.ok_or("a buffer is missing")?.len;
        require(
            span.len <= len && span.offset <= len - span.len,
            "a range reaches beyond the end of its buffer",
        )
    }

    fn action(&mut self, action: &Action, place: Place) -> Checked {
        for (span, _) in action.spans() {
            self.span(span)?;
            let may_be_empty = matches!(action, Action::Launch(_));
            require(may_be_empty || span.len > 0, "a copy or fill is empty")?;
        }
        let on_a_stream = require(place == Place::Stream, "a list has a step that no list can");
        match action {
            Action::Launch(launch) => self.launch(launch),
            Action::Copy { from, to } => require(from.len == to.len, "a copy's lengths differ"),
            Action::CopyRegion { from, to, extent } => require(
                is_box(from, *extent) && is_box(to, *extent),
                "a region doesn't match its extent",
            ),
            Action::Fill { to, pattern } => require(
                pattern.is_none_or(|it| it == [it[0]; 4]) || (to.offset | to.len) % 4 == 0,
                "a fill is not aligned for its pattern",
            ),
            Action::Write {
                to,
                data: Some(data),
            } => {
                self.claim(data)?;
                require(data.len() as u64 == to.len, "a write's lengths differ")
            }
            Action::Write { data: None, .. } | Action::Read(_) => on_a_stream,
            Action::Replay(list) => {
                require(self.capture.lists.contains_key(list), "a list is missing")?;
                on_a_stream
            }
        }
    }

    fn launch(&self, launch: &Launch) -> Checked {
        let Capture {
            kernels, tables, ..
        } = self.capture;
        require(kernels.contains_key(&launch.kernel), "a kernel is missing")?;
        let (count, size) = match launch.grid {
            Grid::Global(size) => ([1; 3], size),
            Grid::Groups { count, size } => (count, size),
            Grid::Indirect { counts, size } => {
                require(counts.len == 12, "a launch lacks three group counts")?;
                ([1; 3], size)
            }
        };
        require(!count.contains(&0) && !size.contains(&0), "a grid is empty")?;
        launch.arguments.iter().try_for_each(|it| match it {
            Argument::Table(key) => require(tables.contains_key(key), "a table is missing"),
            Argument::Value(bytes) => require(
                (1..=MAX_VALUE_LEN).contains(&bytes.len()),
                "an argument is empty or longer than 64 KiB",
            ),
            Argument::Buffer(..) | Argument::Null | Argument::Local(_) => Ok(()),
        })
    }
}

/// Whether a region's span runs from the first byte of a box of this extent to its last.
fn is_box(region: &Region, extent: [u32; 3]) -> bool {
    let [width, rows, slices] = extent.map(u128::from);
    let [row, slice] = [region.row_pitch, region.slice_pitch].map(u128::from);
    !extent.contains(&0)
        && width <= row
        && rows * row <= slice
        && slice % row == 0
        && width + (rows - 1) * row + (slices - 1) * slice == region.span.len.into()
}
