//! Launches a kernel, and tells the driver only what has changed since the last launch.

use std::ffi::CString;
use std::mem;
use std::sync::Arc;

use ze_sys::ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION as INVALID_GROUP_SIZE;

use super::Memories;
use super::groups::{self, GroupCache, Groups};
use crate::info::KernelProperties;
use crate::native::driver::{self, CommandList, Event, Module};
use crate::seam::{Access, Argument, Arguments, Bound, Launch, Shape};
use crate::{Error, Result};

/// A kernel, with a mirror of the state that the driver keeps for it.
pub(in crate::native) struct Kernel {
    raw: driver::Kernel,
    pub(in crate::native) name: String,
    pub(in crate::native) properties: KernelProperties,
    arguments: Vec<Bound>,
    /// The context's count of frees when they were set. After a free, an id may mean other memory.
    frees: u64,
    group_size: Option<[u32; 3]>,
    /// The last shape that `group_size` was set for, and its count of groups.
    shape: Option<(Shape, [u32; 3])>,
    /// Intel's driver accepts a group size that it has just refused, so it isn't asked twice.
    refused: Vec<([u32; 3], Error)>,
    suggestions: Box<GroupCache>,
}

impl Kernel {
    pub(in crate::native) fn new(module: &Arc<Module>, name: &str) -> Result<Self> {
        let c_name = CString::new(name).map_err(|_| {
            Error::invalid(format!("{name:?} can't name a kernel"), "remove the NUL")
        })?;
        let raw = driver::Kernel::new(module, &c_name)?;
        Ok(Self {
            properties: raw.properties()?,
            raw,
            name: name.to_owned(),
            arguments: Vec::new(),
            frees: 0,
            group_size: None,
            shape: None,
            refused: Vec::new(),
            suggestions: Box::default(),
        })
    }

    pub(in crate::native) fn belongs_to(&self, module: &Arc<Module>) -> bool {
        Arc::ptr_eq(&self.raw.module, module)
    }

    /// A group size that divides `global` and that the kernel can run with.
    pub(in crate::native) fn suggest_group_size(&mut self, global: [u32; 3]) -> Result<[u32; 3]> {
        self.groups(Shape::Global(global)).map(|groups| groups.size)
    }

    /// Sets the kernel's state and appends it, which `&mut self` makes one step.
    #[inline]
    pub(super) fn launch(
        &mut self,
        list: &mut CommandList,
        launch: &Launch<'_>,
        memories: &Memories,
        timer: Option<&Event>,
    ) -> Result<()> {
        let count = match self.shape {
            Some((shape, count)) if shape == launch.shape => count,
            _ => self.set_shape(launch.shape)?,
        };
        if let Err(error) = self.set_arguments(&launch.arguments, memories) {
            // There is no telling what the driver has kept.
            self.arguments.clear();
            return Err(error);
        }
        list.launch(&mut self.raw, count, timer)
    }

    #[inline(never)]
    fn set_arguments(&mut self, arguments: &Arguments<'_>, memories: &Memories) -> Result<()> {
        if mem::replace(&mut self.frees, memories.frees()) != memories.frees() {
            self.arguments.clear();
        }
        let count = arguments.len_at_most();
        if self.arguments.len() < count {
            self.arguments.resize(count, Bound::UNKNOWN);
        }
        let (raw, mut parameters) = (&mut self.raw, self.arguments.iter_mut().zip(0..));
        for argument in arguments.iter() {
            if let Some(Access { span, .. }) = argument.indirect() {
                raw.allow_indirect_access(memories.get(span.memory)?.kind)?;
            } else if let Some((bound, index)) = parameters.next()
                && argument.replaces(bound)
            {
                match argument.unpack() {
                    Argument::Buffer(it) => raw.set_buffer(index, memories.region(it.span)?)?,
                    Argument::Value(bytes) => raw.set_value(index, bytes)?,
                    Argument::Local(bytes) => raw.set_none(index, bytes as usize)?,
                    _ => raw.set_none(index, size_of::<usize>())?,
                }
            }
        }
        Ok(())
    }

    /// Returns the count of groups.
    #[inline(never)]
    fn set_shape(&mut self, shape: Shape) -> Result<[u32; 3]> {
        self.shape = None;
        let Groups { count, size } = self.groups(shape)?;
        if self.group_size != Some(size) {
            self.set_group_size(size)?;
        }
        self.shape = Some((shape, count));
        Ok(count)
    }

    #[inline]
    fn groups(&mut self, shape: Shape) -> Result<Groups> {
        match shape {
            Shape::Groups { count, size } => self.checked(Groups { count, size }),
            Shape::Global(global) => match self.suggestions.get(global) {
                Some(groups) => Ok(groups),
                None => self.divide(global),
            },
        }
    }

    fn divide(&mut self, global: [u32; 3]) -> Result<Groups> {
        let size = match self.properties.required_group_size {
            Some(required) => required,
            None => groups::fit(self.raw.suggest_group_size(global)?, global),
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
        self.suggestions.insert(global, self.checked(groups)?);
        Ok(groups)
    }

    #[inline]
    fn checked(&self, groups: Groups) -> Result<Groups> {
        let device = &self.raw.module.device.properties.compute;
        groups.check(&self.name, &self.properties, device)?;
        Ok(groups)
    }

    fn set_group_size(&mut self, size: [u32; 3]) -> Result<()> {
        if let Some((_, error)) = self.refused.iter().find(|(it, _)| *it == size) {
            return Err(error.clone());
        }
        let outcome = self.raw.set_group_size(size);
        self.group_size = outcome.is_ok().then_some(size);
        if let Err(error @ Error::Driver { code, .. }) = &outcome
            && *code == INVALID_GROUP_SIZE.0
        {
            self.refused.push((size, error.clone()));
        }
        outcome
    }
}
