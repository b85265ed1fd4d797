//! A kernel, and the arguments and group size that its next launch will take.

use std::sync::Arc;

use ze_sys::*;

use super::Module;
use super::exclusive::Exclusive;
use crate::engine::{self, Argument, IndirectAccess, MAX_GROUP_SIZE, ParameterKind};
use crate::error::{Error, Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::misuse::{require_unless_lenient, tolerate};
use crate::settings::settings;
use crate::work::{Launch, PrintfBuffer};

/// Larger groups run no faster, and leave fewer groups to spread over the cores.
const MAX_SUGGESTED_GROUP_SIZE: u32 = 256;

#[derive(Debug)]
pub(crate) struct Kernel {
    pub lifetime: Arc<Lifetime>,
    pub module: Arc<Module>,
    pub code: Arc<engine::Kernel>,
    pub printf_buffer: Option<Arc<PrintfBuffer>>,
    state: Exclusive<State>,
}

#[derive(Clone, Debug)]
struct State {
    arguments: Vec<Option<Binding>>,
    group_size: [u32; 3],
    global_offset: [u32; 3],
    indirect_access: ze_kernel_indirect_access_flags_t,
}

#[derive(Clone, Debug)]
struct Binding {
    argument: Argument,
    /// The allocation that a pointer argument points into. The application may free it while the
    /// argument is still set.
    allocation: Option<Arc<Lifetime>>,
}

impl Kernel {
    pub fn new(module: Arc<Module>, name: &[u8]) -> Result<Self> {
        let code = module.kernel(name)?;
        Ok(Self {
            lifetime: Lifetime::new(Kind::Kernel, Some(&module.lifetime)),
            state: Exclusive::new(State {
                arguments: vec![None; code.parameters().len()],
                group_size: code.required_group_size().unwrap_or([1; 3]),
                global_offset: [0; 3],
                indirect_access: 0,
            }),
            printf_buffer: settings().quirks.buffered_printf.then(Arc::default),
            module,
            code,
        })
    }

    /// Returns the same kernel with a copy of its state, which later calls on its handle don't change.
    pub fn snapshot(&self) -> Result<Self> {
        Ok(Self {
            lifetime: self.lifetime.clone(),
            module: self.module.clone(),
            code: self.code.clone(),
            printf_buffer: self.printf_buffer.clone(),
            state: Exclusive::new(self.state.read(&self.lifetime)?.clone()),
        })
    }

    /// Checks an argument's index and size, and returns the kind of its parameter.
    pub fn parameter(&self, index: u32, size: usize, has_value: bool) -> Result<ParameterKind> {
        let (name, parameters) = (self.code.name(), self.code.parameters());
        require!(
            (index as usize) < parameters.len(),
            ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX,
            "`{name}` has {} parameters, so there is no argument {index}",
            parameters.len()
        );
        let kind = parameters[index as usize];
        let expected = match kind {
            ParameterKind::Local => {
                let problem = "is local memory, which takes a size and no value";
                let code = ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
                require!(size > 0, code, "argument {index} of `{name}` {problem}");
                require_unless_lenient!(!has_value, code, "argument {index} of `{name}` {problem}");
                size
            }
            ParameterKind::Pointer if !has_value => size,
            ParameterKind::Pointer => size_of::<u64>(),
            ParameterKind::Value { size } => size,
        };
        if size != expected {
            let message =
                format!("argument {index} of `{name}` takes {expected} bytes, not {size}");
            let error = Error::misuse(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE, message);
            // Intel's driver refuses an empty value too.
            if size == 0 && kind != ParameterKind::Pointer {
                return Err(error);
            }
            tolerate(error)?;
        }
        Ok(kind)
    }

    /// Sets an argument that [`Self::parameter`] has checked.
    pub fn set_argument(&self, index: u32, argument: Argument) -> Result {
        let allocation = match argument {
            Argument::Pointer {
                address: address @ 1..,
                ..
            } => Some(self.pointee(index, address as usize)?),
            _ => None,
        };
        self.state.write(&self.lifetime)?.arguments[index as usize] = Some(Binding {
            argument,
            allocation,
        });
        Ok(())
    }

    /// Lets a pointer argument reach only `size` bytes from where it points, until it is set again.
    pub fn set_bounds(&self, index: u32, size: usize) -> Result {
        let mut state = self.state.write(&self.lifetime)?;
        let binding = state.arguments.get_mut(index as usize);
        let argument = binding.and_then(Option::as_mut).map(|it| &mut it.argument);
        let Some(Argument::Pointer { address, length }) = argument else {
            let name = self.code.name();
            let message = format!("argument {index} of `{name}` is not set to a pointer");
            return Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
        };
        self.module
            .context
            .memory
            .resolve(*address as usize, size)?;
        *length = Some(size);
        Ok(())
    }

    fn pointee(&self, index: u32, address: usize) -> Result<Arc<Lifetime>> {
        let name = self.code.name();
        let Some(allocation) = self.module.context.memory.resolve(address, 0)? else {
            let message =
                format!("argument {index} of `{name}`, {address:#x}, is in no allocation");
            return Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
        };
        require!(
            allocation.size() as u64 <= 1 << 32 || self.module.source.large_buffers,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "argument {index} of `{name}` is in an allocation above 4 GiB, \
             but the module was built without -ze-opt-greater-than-4GB-buffer-required"
        );
        // In a reservation this is only the first mapping that the kernel may use.
        let mut lifetimes = allocation.lifetimes(address - allocation.address(), 1);
        Ok(lifetimes.next().unwrap_or(&allocation.lifetime).clone())
    }

    pub fn set_group_size(&self, size: [u32; 3]) -> Result {
        let problem = match self.code.required_group_size() {
            Some(required) if size != required => format!("it requires {required:?}"),
            _ if engine::group_items(size).is_none() => {
                format!("a group must have from 1 to {MAX_GROUP_SIZE} work items")
            }
            _ => {
                self.state.write(&self.lifetime)?.group_size = size;
                return Ok(());
            }
        };
        let name = self.code.name();
        let message = format!("`{name}` can't run in groups of {size:?}: {problem}");
        let code = ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
        Err(Error::new(code, message))
    }

    /// Returns the size that the kernel requires, if it has one. Otherwise picks a size that
    /// divides the grid, as large as possible in x, then y, then z.
    pub fn suggest_group_size(&self, grid: [u32; 3]) -> Result<[u32; 3]> {
        require!(
            !grid.contains(&0),
            ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
            "a grid of {grid:?} is empty"
        );
        let mut capacity = MAX_SUGGESTED_GROUP_SIZE;
        let largest_divisor = |length: u32| {
            let mut sizes = (1..=capacity.min(length)).rev();
            let size = sizes.find(|&it| length.is_multiple_of(it)).unwrap_or(1);
            capacity /= size;
            size
        };
        let required = self.code.required_group_size();
        Ok(required.unwrap_or_else(|| grid.map(largest_divisor)))
    }

    pub fn set_global_offset(&self, offset: [u32; 3]) -> Result {
        self.state.write(&self.lifetime)?.global_offset = offset;
        Ok(())
    }

    pub fn indirect_access(&self) -> Result<ze_kernel_indirect_access_flags_t> {
        Ok(self.state.read(&self.lifetime)?.indirect_access)
    }

    pub fn set_indirect_access(&self, flags: ze_kernel_indirect_access_flags_t) -> Result {
        self.state.write(&self.lifetime)?.indirect_access = flags;
        Ok(())
    }

    /// Checks the kernel's current arguments and group size, and copies them into a launch.
    pub fn launch(&self, group_count: [u32; 3]) -> Result<Launch> {
        let name = self.code.name();
        let state = self.state.read(&self.lifetime)?;
        let group_size = state.group_size;
        require!(
            (0..3).all(|axis| group_size[axis].checked_mul(group_count[axis]).is_some()),
            ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
            "{group_count:?} groups of {group_size:?} overflow the 32-bit global size of `{name}`"
        );

        let mut arguments = Vec::with_capacity(state.arguments.len());
        let mut uses = Vec::with_capacity(state.arguments.len() + 1);
        uses.push(self.lifetime.clone());
        for (index, binding) in state.arguments.iter().enumerate() {
            let Some(binding) = binding else {
                let message = format!("argument {index} of `{name}` was never set");
                return Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
            };
            if let Some(allocation) = &binding.allocation {
                require!(
                    !allocation.is_destroyed(),
                    ZE_RESULT_ERROR_INVALID_ARGUMENT,
                    "argument {index} of `{name}` is in {allocation}, which was freed"
                );
                uses.push(allocation.clone());
            }
            arguments.push(binding.argument.clone());
        }
        self.check_local_memory(&arguments)?;

        let has = |flag| state.indirect_access & flag != 0;
        Ok(Launch {
            code: self.code.clone(),
            arguments,
            group_size,
            group_count,
            indirect_counts: None,
            global_offset: state.global_offset,
            indirect_access: IndirectAccess {
                host: has(ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST),
                device: has(ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE),
                shared: has(ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED),
            },
            printf_buffer: self.printf_buffer.clone(),
            uses,
        })
    }

    fn check_local_memory(&self, arguments: &[Argument]) -> Result {
        let total = self.code.local_memory_with(arguments);
        let limit = engine::MAX_LOCAL_MEMORY as usize;
        if total <= limit {
            return Ok(());
        }
        let name = self.code.name();
        let message =
            format!("`{name}` needs {total} bytes of local memory, but the limit is {limit}");
        Err(Error::new(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, message))
    }
}
