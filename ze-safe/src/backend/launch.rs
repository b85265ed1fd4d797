//! Turns a launch into driver calls. The arguments and the group size are passed to the driver only
//! if they may have changed since the kernel's last launch.
//!
//! A launch's *shape* is either its global size, or its group count and group size.

#![allow(unsafe_code, reason = "running a kernel is unsafe")]

use std::ffi::CString;
use std::hint::cold_path;
use std::sync::Arc;

use ze_sys::ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION as INVALID_GROUP_SIZE;

use super::commands::CommandAppender;
use super::context::LocalContext;
use super::groups::{self, GroupCache, Groups};
use super::objects::ObjectTable;
use super::timeline::StreamAppender;
use crate::backend::ffi::{self, ArgumentSetter, CommandList, Event, KernelArgument, Module};
use crate::protocol::{
    Access, Argument, BoundArgument, Launch, LaunchExtras, PackedArgument, Shape,
};
use crate::report::Activity;
use crate::types::info::KernelProperties;
use crate::types::{Error, Point, Result};

impl LocalContext {
    /// The fast path of [`submit`](Self::submit) for a launch.
    #[inline(always)]
    pub(super) fn launch(self: &Arc<Self>, at: Point, launch: &Launch<'_>) -> Result<()> {
        let state = &mut *self.lock()?;
        let allows_fast_path = state.allows_fast_path();
        let timeline = state.timelines.find(at.timeline)?;
        if !allows_fast_path
            || timeline.failures.has_failure()
            || timeline.is_marker_due_at_next_launch(state.long_work_per_marker)
        {
            cold_path();
            // SAFETY: `submit_locked` is unsafe only for a replay, and this is a launch.
            return unsafe { self.submit_locked(state, &launch.to_work(at)) };
        }
        let (pools, seq) = (&mut state.pools, at.seq);
        let mut appender = StreamAppender {
            timeline,
            pools,
            seq,
        };
        if let Err(error) = state
            .objects
            .launch(appender.list_for_next_command()?, launch, None)
        {
            let error =
                state.annotate_and_detect_device_loss(error, Activity::launch(at, launch.kernel()));
            return state.finish_submission(&launch.to_work(at), Err(error));
        }
        appender.timeline.count_long_work(1);
        Ok(())
    }
}

impl ObjectTable {
    /// Sets a kernel's arguments and group size, and appends the launch to a list. If there is an
    /// `event`, the launch signals it.
    #[inline(always)]
    pub(super) fn launch(
        &self,
        list: &mut CommandList,
        launch: &Launch<'_>,
        event: Option<&Event>,
    ) -> Result<()> {
        ffi::exit::fail_if_exiting()?;
        let mut kernel = self.kernel(launch.kernel())?.borrow_mut();
        if let Err(error) = kernel.set_arguments(launch, self) {
            // It is unknown which arguments the driver accepted, so the next launch sets
            // them all.
            kernel.arguments.clear();
            return Err(error);
        }
        // This has to come after `set_arguments`. Until then the kernel has an earlier launch's
        // arguments. If the driver refused that launch for using too much local memory, it would
        // refuse to suggest a group size too.
        let count = match kernel.shape {
            Some((shape, count)) if shape == launch.shape() => count,
            _ => kernel.set_shape(launch.shape())?,
        };
        // SAFETY: the kernel now has the arguments and the group size of a `Launch`, whose
        // creator has guaranteed that it is safe to run.
        unsafe { kernel.raw.launch(list, count, event) }
    }

    /// Like [`launch`](Self::launch), for a launch that may be indirect or have a global offset.
    #[inline(never)]
    pub(super) fn launch_with_extras(
        &self,
        list: &mut CommandList,
        launch: &Launch<'_>,
        extras: &LaunchExtras,
        event: Option<&Event>,
    ) -> Result<()> {
        ffi::exit::fail_if_exiting()?;
        let mut kernel = self.kernel(launch.kernel())?.borrow_mut();
        let set = kernel.set_arguments(launch, self);
        set.inspect_err(|_| kernel.arguments.clear())?;
        let count = kernel.set_shape_and_offset(launch.shape(), extras.offset)?;
        // SAFETY: as in `launch`. The counts are three `u32`s of a buffer, in an allocation that is
        // in the table. In this process, the caller of `Spirv::trusted` guarantees that their
        // values are valid.
        unsafe {
            match extras.counts {
                Some(counts) => kernel.raw.launch_indirect(list, self.range(counts)?, event),
                None => kernel.raw.launch(list, count, event),
            }
        }
    }
}

/// Passes argument `index` of a launch to the driver, unless the driver already has that value.
/// `bound` records the value that the driver was last given for this parameter, and is updated
/// here.
#[inline(always)]
fn set_if_changed(
    setter: &mut ArgumentSetter<'_>,
    index: u32,
    argument: PackedArgument<'_>,
    bound: &mut BoundArgument,
    objects: &ObjectTable,
) -> Result<()> {
    if !argument.update_binding(bound) {
        return Ok(());
    }
    let argument = match argument.unpack() {
        Argument::Buffer(it) => KernelArgument::Buffer(objects.range(it.span)?),
        Argument::Value(bytes) => KernelArgument::Value(bytes),
        Argument::Local(bytes) => KernelArgument::NullOrLocal(bytes as usize),
        // For a null pointer, the driver expects `argSize` to be the size of a pointer, and
        // `pArgValue` to be null.
        _ => KernelArgument::NullOrLocal(size_of::<usize>()),
    };
    // SAFETY: the arguments of a `Launch` match its kernel's parameters, and an allocation in the
    // table is alive.
    unsafe { setter.set(index, argument) }
}

/// A kernel, with a copy of the arguments and the group size that the driver currently has for it.
pub(crate) struct LocalKernel {
    raw: ffi::Kernel,
    pub(crate) name: String,
    pub(crate) properties: KernelProperties,
    /// The value that the driver was last given for each parameter. This is empty if it is not known
    /// which values the driver holds.
    arguments: Vec<BoundArgument>,
    /// The value of [`ObjectTable::removals_and_resizes`] when `arguments` were set. If it has changed, an id
    /// in `arguments` may now name a different allocation, so they all have to be set again.
    removals_and_resizes: u64,
    group_size: Option<[u32; 3]>,
    /// The last launch's shape and group count. A launch with a global offset sets this to `None`,
    /// so that the next launch resets the offset.
    shape: Option<(Shape, [u32; 3])>,
    /// The global offset, which the driver keeps for later launches.
    offset: [u32; 3],
    /// The group sizes that the driver has rejected. Intel's driver accepts a size that it has just
    /// rejected if it is asked a second time, so the first error is remembered and returned again.
    rejected_sizes: Vec<([u32; 3], Error)>,
    groups_by_global_size: Box<GroupCache>,
}

impl LocalKernel {
    pub(crate) fn new(module: &Arc<Module>, name: &str) -> Result<Self> {
        let c_name = CString::new(name).map_err(|_| {
            Error::invalid(
                format!("the kernel name {name:?} contains a NUL character"),
                "remove the NUL character",
            )
        })?;
        let raw = ffi::Kernel::new(module, &c_name)?;
        Ok(Self {
            properties: raw.properties()?,
            raw,
            name: name.to_owned(),
            arguments: Vec::new(),
            removals_and_resizes: 0,
            group_size: None,
            shape: None,
            offset: [0; 3],
            rejected_sizes: Vec::new(),
            groups_by_global_size: Box::default(),
        })
    }

    pub(crate) fn belongs_to(&self, module: &Arc<Module>) -> bool {
        Arc::ptr_eq(&self.raw.module, module)
    }

    /// Returns a group size that divides `global` and that the kernel can run with.
    pub(crate) fn suggest_group_size(&mut self, global: [u32; 3]) -> Result<[u32; 3]> {
        self.groups(Shape::Global(global)).map(|groups| groups.size)
    }

    /// Returns the groups of a launch, once the driver has accepted their size for this kernel.
    pub(super) fn accepted_groups(&mut self, shape: Shape) -> Result<Groups> {
        self.set_shape(shape)?;
        self.groups(shape)
    }

    /// Passes to the driver those of a launch's arguments that differ from the previous launch's.
    #[inline(never)]
    fn set_arguments(&mut self, launch: &Launch<'_>, objects: &ObjectTable) -> Result<()> {
        if self.removals_and_resizes != objects.removals_and_resizes {
            cold_path();
            self.removals_and_resizes = objects.removals_and_resizes;
            self.arguments.clear();
        }
        // Arguments are packed into cells of a fixed size, and most take exactly one.
        let Some(arguments) = launch.arguments().if_one_cell_each(self.arguments.len()) else {
            cold_path();
            return self.set_arguments_slow_path(launch, objects);
        };
        let mut setter = self.raw.argument_setter();
        for ((argument, bound), index) in arguments.zip(&mut self.arguments).zip(0..) {
            set_if_changed(&mut setter, index, argument, bound, objects)?;
        }
        Ok(())
    }

    /// Handles what [`set_arguments`](Self::set_arguments) can't: a value of more than 16 bytes,
    /// which is always set again, memory that the kernel reaches through stored pointers
    /// ([`Argument::Indirect`]), or an empty `self.arguments`.
    #[inline(never)]
    fn set_arguments_slow_path(
        &mut self,
        launch: &Launch<'_>,
        objects: &ObjectTable,
    ) -> Result<()> {
        let mut index = 0;
        for argument in launch.arguments().iter() {
            if let Some(Access { span, .. }) = argument.indirect() {
                (self.raw).allow_indirect_access(objects.memory(span.allocation)?.kind)?;
                continue;
            }
            if index == self.arguments.len() {
                self.arguments.push(BoundArgument::UNKNOWN);
            }
            let bound = &mut self.arguments[index];
            let setter = &mut self.raw.argument_setter();
            set_if_changed(setter, index as u32, argument, bound, objects)?;
            index += 1;
        }
        Ok(())
    }

    /// Sets the group size for a launch with no global offset, and returns the number of groups.
    #[inline(never)]
    fn set_shape(&mut self, shape: Shape) -> Result<[u32; 3]> {
        self.set_shape_and_offset(shape, [0; 3])
    }

    #[inline(always)]
    fn set_shape_and_offset(&mut self, shape: Shape, offset: [u32; 3]) -> Result<[u32; 3]> {
        self.shape = None;
        let Groups { count, size } = self.groups(shape)?;
        if self.group_size != Some(size) {
            self.set_group_size(size)?;
        }
        if self.offset != offset {
            self.raw.set_global_offset(offset)?;
            self.offset = offset;
        }
        self.shape = (offset == [0; 3]).then_some((shape, count));
        Ok(count)
    }

    #[inline]
    fn groups(&mut self, shape: Shape) -> Result<Groups> {
        match shape {
            Shape::Groups { count, size } => self.check_limits(Groups { count, size }),
            Shape::Global(global) => match self.groups_by_global_size.get(global) {
                Some(groups) => Ok(groups),
                None => self.choose_groups(global),
            },
        }
    }

    /// Chooses the groups for a global size, and caches them.
    fn choose_groups(&mut self, global: [u32; 3]) -> Result<Groups> {
        let size = match self.properties.required_group_size {
            Some(required) => required,
            None => groups::shrink_to_divide(self.raw.suggest_group_size(global)?, global),
        };
        let groups = Groups::dividing(global, size).ok_or_else(|| {
            Error::invalid(
                format!(
                    "kernel `{}` demands groups of {size:?}, which don't divide the grid {global:?}",
                    self.name
                ),
                "round the grid up to a multiple of that, and check bounds in the kernel",
            )
        })?;
        self.groups_by_global_size
            .insert(global, self.check_limits(groups)?);
        Ok(groups)
    }

    #[inline]
    fn check_limits(&self, groups: Groups) -> Result<Groups> {
        let device = &self.raw.module.device.properties.compute;
        groups.check(&self.name, &self.properties, device)?;
        Ok(groups)
    }

    fn set_group_size(&mut self, size: [u32; 3]) -> Result<()> {
        if let Some((_, error)) = self.rejected_sizes.iter().find(|(it, _)| *it == size) {
            return Err(error.clone());
        }
        let outcome = self.raw.set_group_size(size);
        self.group_size = outcome.is_ok().then_some(size);
        if let Err(error @ Error::Driver { code, .. }) = &outcome
            && *code == INVALID_GROUP_SIZE.0
        {
            self.rejected_sizes.push((size, error.clone()));
        }
        outcome
    }
}
