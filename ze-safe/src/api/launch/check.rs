//! Checks a launch against its kernel's signature and its device, since Intel's driver doesn't.

use std::hint::cold_path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ze_spirv::{ParamKind, Type};

use super::arg::Value;
use super::{Arg, Arguments, ExpectedArg, Grid};
use crate::api::buffer::{AsView, View};
use crate::api::{Context, Kernel, PointerTable};
use crate::protocol::{Access, Argument, ArgumentWriter, Launch, LaunchExtras, Mode};
use crate::types::{Engine, Error, Result, Span};

/// The size of the widest scalar, in bytes. A pointer that is aligned to this passes the alignment
/// check for every type.
const WIDEST_SCALAR: u64 = 8;

/// Checks the arguments of one launch, and packs them for the protocol. Call [`add`](Self::add),
/// and then [`checked_launch`](Self::checked_launch) or
/// [`checked_launch_with_extras`](Self::checked_launch_with_extras).
pub(crate) struct LaunchChecker<'a> {
    context: &'a Context,
    engine: Engine,
    kernel: &'a Kernel,
    writer: ArgumentWriter,
    /// The index of the argument that is being checked.
    position: usize,
    /// The bytes of local memory that the kernel and its arguments so far need.
    local_memory: usize,
    /// Whether any buffer's allocation is 4 GiB or more, or exceeds the device's `max_allocation`.
    /// The launch then uses a second build of the module, with 64-bit offsets.
    large: bool,
    /// Present if the launch is being recorded.
    pub(crate) recording: Option<&'a mut LaunchRecording>,
}

/// The state that a `Recorder` shares with the [`LaunchChecker`] of each launch that it records.
/// The checker adds the launch's buffers and pointer tables, and looks up the tables that earlier
/// launches have used.
#[derive(Debug, Default)]
pub(crate) struct LaunchRecording {
    /// The launch's buffers and pointer tables, which the list has to keep alive.
    pub(crate) buffers: Vec<View>,
    pub(crate) tables: Vec<PointerTable>,
    /// The pointer tables that the list's earlier launches have used, keyed by
    /// `PointerTable::identity`, each with the spans of the buffers that it points to. A later
    /// launch with the same table doesn't have to check all those buffers again, or add them all to
    /// its packed arguments.
    pub(crate) checked_tables: FxHashMap<usize, (PointerTable, Arc<[Span]>)>,
}

impl<'a> LaunchChecker<'a> {
    #[inline(always)]
    pub(crate) fn new(context: &'a Context, engine: Engine, kernel: &'a Kernel) -> Self {
        let local_memory = kernel.properties().local_memory as usize;
        Self {
            context,
            engine,
            kernel,
            writer: ArgumentWriter::default(),
            position: 0,
            local_memory,
            large: false,
            recording: None,
        }
    }

    /// Checks and packs all the arguments.
    #[inline]
    pub(crate) fn add<'b>(&mut self, arguments: impl Arguments<'b>) -> Result<()> {
        self.kernel.check_runs_on(self.context, self.engine)?;
        // A module's program-scope variables are tracked as if they were one more buffer.
        if let Some(variables) = self.kernel.module().variables() {
            cold_path();
            self.add_indirect_access(variables.view())?;
        }
        // These are local variables so that they stay in registers. For a tuple, the compiler then
        // knows each position as a constant.
        let (parameters, mut position) = (self.kernel.parameters(), 0);
        arguments.visit(
            #[inline(always)]
            |argument| {
                self.position = position;
                let expected = parameters.get(position);
                position += 1;
                self.add_one(argument, expected)
            },
        )?;
        self.position = position;
        if position < parameters.len() {
            return Err(self.too_few());
        }
        Ok(())
    }

    /// Like [`checked_launch`](Self::checked_launch), for a grid that may have an offset. If there are `counts`,
    /// the launch is indirect, and `grid` gives the size of one group.
    pub(crate) fn checked_launch_with_extras(
        &self,
        grid: Grid,
        counts: Option<&View>,
    ) -> Result<Option<(Launch<'_>, Option<Box<LaunchExtras>>)>> {
        let name = self.kernel.name();
        let (grid, counts) = match counts {
            Some(counts) => (grid.as_one_group(name)?, Some(self.check_counts(counts)?)),
            None => (grid, None),
        };
        let Some(launch) = self.checked_launch(grid)? else {
            return Ok(None);
        };
        if counts.is_none() && !grid.has_offset() {
            return Ok(Some((launch, None)));
        }
        let offset = grid.checked_offset(name)?;
        Ok(Some((launch, Some(LaunchExtras { offset, counts }.into()))))
    }

    fn check_counts(&self, counts: &View) -> Result<Span> {
        let span = counts.span_in(self.context)?;
        span.filter(|it| it.len == size_of::<[u32; 3]>() as u64)
            .ok_or_else(|| {
                let problem = format!(
                    "an indirect launch of `{}` needs 3 group counts, but {} has {}",
                    self.kernel.name(),
                    counts.label(),
                    counts.bytes / size_of::<u32>() as u64
                );
                Error::invalid(problem, "pass a slice with the counts in x, y and z")
            })
    }

    /// Checks the grid, and returns the launch, or `None` if the grid is empty. This ignores the
    /// grid's offset.
    #[inline(always)]
    #[allow(unsafe_code, reason = "this is the check that makes a launch safe")]
    pub(crate) fn checked_launch(&self, grid: Grid) -> Result<Option<Launch<'_>>> {
        let compute = &self.context.device.properties().compute;
        let Some(shape) = grid.shape(self.kernel.name(), self.kernel.properties(), compute)? else {
            return Ok(None);
        };
        let kernel = self.kernel.id_for_launch(self.large)?;
        // SAFETY: every caller has first called `add`, which matched each argument to the kernel's
        // signature, and the caller's borrows keep the kernel and the buffers alive. If the driver
        // is in this process, the module could only be loaded because it is trusted.
        Ok(Some(unsafe {
            Launch::new(kernel, shape, self.writer.finish())
        }))
    }

    /// Checks one argument. Scalars and buffers take an inlined fast path: a tuple's types are
    /// known at compile time, so only the comparison with the parameter remains.
    #[inline(always)]
    fn add_one(&mut self, argument: &Arg<'_>, expected: Option<&ExpectedArg>) -> Result<()> {
        match (&argument.0, expected) {
            (&Value::Scalar(scalar_type, bits), Some(&expected))
                if expected == scalar_type.expected() =>
            {
                self.writer.push_scalar(bits, scalar_type.size);
            }
            (Value::Buffer(view), Some(&ExpectedArg::Buffer { written })) => {
                if !view.offset.is_multiple_of(WIDEST_SCALAR) {
                    cold_path();
                    self.check_alignment(view)?;
                }
                self.add_buffer(view, mode_of(written))?;
            }
            (Value::Overwritten(view), Some(&ExpectedArg::Buffer { written: true })) => {
                if !view.offset.is_multiple_of(WIDEST_SCALAR) {
                    cold_path();
                    self.check_alignment(view)?;
                }
                self.add_buffer(view, Mode::Overwrite)?;
            }
            // Pass a clone, so that the fast path can keep the argument in registers.
            _ => {
                cold_path();
                self.add_other(&argument.clone())?
            }
        }
        Ok(())
    }

    /// The slow path of [`add_one`](Self::add_one), for all other arguments and for mismatches.
    fn add_other(&mut self, argument: &Arg<'_>) -> Result<()> {
        let Some(param) = self.kernel.signature().params.get(self.position) else {
            return Err(self.mismatch(argument.to_string()));
        };
        match (&param.kind, &argument.0) {
            (&ParamKind::Buffer { written, .. }, Value::Table(table)) => {
                self.add_buffer(table.pointers.view(), mode_of(written))?;
                let mut targets = &table.targets;
                if let Some(recording) = &mut self.recording {
                    recording.tables.push(PointerTable::clone(table));
                    if recording.checked_tables.contains_key(&table.identity()) {
                        // The list already tracks all of this table's buffers. The launch only has
                        // to know which kinds of memory (device, host or shared) they are in, and
                        // whether any needs 64-bit addressing. A few representative buffers are
                        // enough for that.
                        targets = &table.one_target_per_kind;
                    }
                }
                targets
                    .iter()
                    .try_for_each(|target| self.add_indirect_access(target))?;
            }
            (ParamKind::Buffer { .. }, Value::Overwritten(_)) => {
                return Err(self.mismatch(format!("{argument}, which the kernel never writes")));
            }
            (ParamKind::Buffer { .. }, Value::Null) => self.writer.push(Argument::Null),
            (ParamKind::Local { .. }, &Value::Local(bytes)) => self.add_local(bytes)?,
            (
                ParamKind::Value(Type::Vector { element, count }),
                Value::Vector(scalar_type, given, bytes),
            ) if count == given && scalar_type.fits(element) => {
                self.writer.push(Argument::Value(bytes));
            }
            (&ParamKind::Value(Type::Aggregate { size, .. }), Value::Struct(bytes))
                if size == bytes.len() as u64 =>
            {
                self.writer.push(Argument::Value(bytes));
            }
            _ => return Err(self.mismatch(argument.to_string())),
        }
        Ok(())
    }

    #[inline(always)]
    fn add_buffer(&mut self, view: &View, mode: Mode) -> Result<()> {
        let span = view.span();
        self.use_buffer(view)?;
        match span {
            Some(span) => self.writer.push(Argument::Buffer(Access { span, mode })),
            None => {
                cold_path();
                self.writer.push(Argument::Null)
            }
        }
        Ok(())
    }

    /// Checks that the device can access a buffer, and notes that the launch uses it.
    #[inline(always)]
    fn use_buffer(&mut self, view: &View) -> Result<()> {
        if !view.has_same_context_and_device(self.context) {
            self.check_accessible(view)?;
        }
        self.large |= view.allocation.large;
        if let Some(recording) = &mut self.recording {
            cold_path();
            recording.buffers.push(view.clone());
        }
        Ok(())
    }

    #[cold]
    fn check_accessible(&self, view: &View) -> Result<()> {
        match view.span_in(self.context) {
            Err(Error::Invalid { .. }) => {
                Err(self.mismatch(format!("{} of another context", view.label())))
            }
            other => other.map(drop),
        }
    }

    /// Checks that a slice is aligned for the scalars that the kernel accesses. A GPU may not fault
    /// on a misaligned scalar, but read or write the neighbouring bytes instead.
    ///
    /// A pointer to a vector only has to be aligned for one element, because the compiler may have
    /// made the vector from adjacent scalars.
    fn check_alignment(&self, view: &View) -> Result<()> {
        let param = &self.kernel.signature().params[self.position];
        let ParamKind::Buffer { pointee, .. } = &param.kind else {
            return Ok(());
        };
        let align = match pointee {
            Type::Vector { element, .. } => element.size(),
            Type::Aggregate { align, .. } => Some(*align),
            scalar => scalar.size(),
        };
        let align = align.unwrap_or(1).clamp(1, WIDEST_SCALAR);
        if view.bytes == 0 || view.offset.is_multiple_of(align) {
            return Ok(());
        }
        Err(self.mismatch(format!(
            "a slice that starts at byte {}, which is not a multiple of {align}",
            view.offset
        )))
    }

    fn add_local(&mut self, bytes: usize) -> Result<()> {
        let left = (self.context.device.properties().compute.max_local_memory as usize)
            .saturating_sub(self.local_memory);
        if bytes == 0 {
            return Err(self.mismatch("0 bytes of local memory, but at least 1 is needed".into()));
        } else if bytes > left {
            return Err(self.mismatch(format!(
                "{bytes} bytes of local memory, but the device has only {left} left"
            )));
        }
        self.local_memory += bytes;
        self.writer.push(Argument::Local(bytes as u32));
        Ok(())
    }

    /// Adds memory that the kernel accesses indirectly: the target of a pointer table, or its
    /// module's program-scope variables.
    fn add_indirect_access(&mut self, view: &View) -> Result<()> {
        self.use_buffer(view)?;
        if let Some(span) = view.span() {
            self.writer.push(Argument::Indirect(Access {
                span,
                mode: Mode::Update,
            }));
        }
        Ok(())
    }

    #[cold]
    fn too_few(&self) -> Error {
        let given = count(self.position);
        self.mismatch(format!("nothing: the launch has only {given}"))
    }

    #[cold]
    fn mismatch(&self, given: String) -> Error {
        let params = &self.kernel.signature().params;
        let expected = match params.get(self.position) {
            Some(param) => param.to_string(),
            None => format!("nothing: the kernel takes only {}", count(params.len())),
        };
        Error::Argument {
            kernel: self.kernel.name().into(),
            position: self.position,
            expected,
            given,
        }
    }
}

/// How a kernel uses a buffer, given whether its signature says that it may write there.
#[inline(always)]
fn mode_of(written: bool) -> Mode {
    if written { Mode::Update } else { Mode::Read }
}

fn count(arguments: usize) -> String {
    format!(
        "{arguments} argument{}",
        if arguments == 1 { "" } else { "s" }
    )
}
