//! A launch whose sizes have been checked and whose arguments have been resolved to memory. All the
//! threads of the launch share it.

use std::sync::atomic::{AtomicBool, Ordering};

use super::view::Bounds;
use crate::engine::code::Field;
use crate::engine::fault::Cause;
use crate::engine::limits::{MAX_GROUP_SIZE, MAX_LOCAL_MEMORY, group_items};
use crate::engine::{Argument, Fault, Kernel, Launch, ParameterKind};

/// This limit keeps the shared counter of work-groups from overflowing.
const MAX_GROUPS: u64 = 1 << 62;

/// Returns the fault for a launch that doesn't match the kernel or the device's limits.
macro_rules! invalid {
    ($problem:literal) => {
        return Err(Fault::new(Cause::InvalidLaunch).note("problem", &format_args!($problem)))
    };
}

pub struct Plan<'a> {
    pub kernel: &'a Kernel,
    pub launch: &'a Launch<'a>,
    /// What each argument refers to.
    pub bindings: Vec<Binding>,
    /// Bytes of local memory, arguments included.
    pub local_size: usize,
    /// Work items in a group.
    pub items: usize,
    pub groups: u64,
    /// A stride and a start that shuffle the groups: the `t`th group to run is `(t × stride +
    /// start) mod groups`.
    shuffle: Option<(u64, u64)>,
    is_stopped: AtomicBool,
}

/// The memory that an argument refers to.
pub enum Binding {
    Value,
    Local { offset: usize, size: usize },
    Global(Bounds),
}

impl<'a> Plan<'a> {
    pub fn new(kernel: &'a Kernel, launch: &'a Launch<'a>) -> Result<Self, Fault> {
        let size = launch.group_size;
        let Some(items) = group_items(size) else {
            invalid!(
                "a group must have 1 to {MAX_GROUP_SIZE} work items, but its size is {size:?}"
            );
        };
        if let Some(required) = kernel.required_group_size.filter(|&it| it != size) {
            invalid!("it requires groups of {required:?}, not {size:?}");
        }
        let counts = launch.group_count.into_iter().map(u64::from);
        let groups = counts.fold(1, u64::saturating_mul);
        if groups > MAX_GROUPS {
            invalid!("it has more than {MAX_GROUPS} groups");
        }
        let (bindings, local_size) = bind(kernel, launch)?;
        Ok(Self {
            kernel,
            launch,
            bindings,
            local_size,
            items: items as usize,
            groups,
            shuffle: (launch.seed.filter(|_| groups > 1)).map(|seed| shuffle(seed, groups)),
            is_stopped: AtomicBool::new(false),
        })
    }

    /// The id of the group that runs in position `turn`.
    pub fn group(&self, turn: u64) -> [u64; 3] {
        let index = self.shuffle.map_or(turn, |(stride, start)| {
            let index = u128::from(turn) * u128::from(stride) + u128::from(start);
            (index % u128::from(self.groups)) as u64
        });
        position(index, self.launch.group_count)
    }

    /// The local id of the work item that has this index in its group.
    pub fn local_id(&self, item: usize) -> [u64; 3] {
        position(item as u64, self.launch.group_size)
    }

    /// The global id of a group's first work item, in one dimension.
    pub fn origin(&self, group: [u64; 3], dimension: usize) -> u64 {
        let size = u64::from(self.launch.group_size[dimension]);
        group[dimension] * size + u64::from(self.launch.global_offset[dimension])
    }

    /// The global, local and group ids of a work item, for a report.
    pub fn describe(&self, group: [u64; 3], item: usize) -> String {
        let local = self.local_id(item);
        let global = [0, 1, 2].map(|dimension| self.origin(group, dimension) + local[dimension]);
        format!("{global:?}, which is {local:?} in group {group:?}")
    }

    /// The bits of one scalar of an argument.
    pub fn argument(&self, index: usize, field: Field) -> u64 {
        match &self.launch.arguments[index] {
            Argument::Pointer { address, .. } => *address,
            Argument::Local(size) => *size as u64,
            Argument::Value(bytes) => {
                let bytes = bytes[field.offset..][..field.size].iter();
                bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
            }
        }
    }

    /// Tells the other threads to stop.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
    }

    pub fn check_running(&self) -> Result<(), Fault> {
        if self.is_stopped.load(Ordering::Acquire) || self.launch.cancel.load(Ordering::Relaxed) {
            return Err(Fault::new(Cause::Cancelled));
        }
        Ok(())
    }
}

fn bind(kernel: &Kernel, launch: &Launch<'_>) -> Result<(Vec<Binding>, usize), Fault> {
    let (given, wanted) = (launch.arguments.len(), kernel.parameters.len());
    if given != wanted {
        invalid!("it takes {wanted} arguments, not {given}");
    }
    if kernel.local_memory_with(launch.arguments) > MAX_LOCAL_MEMORY as usize {
        invalid!(
            "it needs more than the {MAX_LOCAL_MEMORY} bytes of local memory that a group has"
        );
    }
    let mut bindings = Vec::with_capacity(given);
    let mut local_size = kernel.code.local_size;
    for (index, (parameter, argument)) in kernel.parameters.iter().zip(launch.arguments).enumerate()
    {
        bindings.push(match (*parameter, argument) {
            (ParameterKind::Value { size }, Argument::Value(bytes)) if bytes.len() == size => {
                Binding::Value
            }
            (ParameterKind::Pointer, &Argument::Pointer { address, length }) => {
                let bounds = Bounds::new(launch.memory.find_pointee(address), address);
                let narrowed = length.map(|length| bounds.clone().narrow(address, length));
                let Some(bounds) = narrowed.unwrap_or(Some(bounds)) else {
                    invalid!("argument {index} is longer than its allocation");
                };
                Binding::Global(bounds)
            }
            (ParameterKind::Local, &Argument::Local(size)) => {
                let offset = local_size.next_multiple_of(8);
                local_size = offset + size;
                Binding::Local { offset, size }
            }
            (kind, _) => {
                let wanted = match kind {
                    ParameterKind::Pointer => "a pointer".to_owned(),
                    ParameterKind::Local => "local memory".to_owned(),
                    ParameterKind::Value { size } => format!("a value of {size} bytes"),
                };
                invalid!("argument {index} must be {wanted}");
            }
        });
    }
    Ok((bindings, local_size))
}

fn position(index: u64, size: [u32; 3]) -> [u64; 3] {
    let [width, height, _] = size.map(u64::from);
    if index < width {
        return [index, 0, 0];
    }
    [
        index % width,
        index / width % height,
        index / width / height,
    ]
}

/// Picks a random start, and a stride that is coprime to `count`, so that every group is visited
/// once.
fn shuffle(seed: u64, count: u64) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let stride = random.u64(1..count);
        let (mut a, mut b) = (count, stride);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        if a == 1 {
            return (stride, random.u64(..count));
        }
    }
}
