//! i915's contexts. Intel's driver gives each one a single engine, so each has a single queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::uapi::*;
use crate::drm::{Handles, OBJECTS, Result};
use crate::gpu::{EngineClass, Queue, ResetCause};
use crate::kernel_log::{self, Level, Task};
use crate::memory::{ADDRESS_BITS, AddressSpace};
use crate::settings::settings;

pub static CONTEXTS: Handles<Context> = Handles::new();

pub struct Context {
    queue: Mutex<Arc<Queue>>,
    /// The handles of the objects that its batches have listed, by address.
    listed: Mutex<BTreeMap<u64, u32>>,
}

impl Context {
    pub fn queue(&self) -> Arc<Queue> {
        self.queue.lock().clone()
    }

    /// Returns the memory outside `entries`, a batch's list of objects, from which that batch may
    /// also fetch commands.
    ///
    /// Driver 22.43 lists the command buffer of an immediate copy list only in the list's first
    /// batch, because `handlePostSubmissionState` then clears all the listed objects. That works on
    /// a real card, where an object stays bound until it is evicted. So for that driver and engine
    /// alone, commands may be in any object that was listed before.
    pub fn unlisted_commands(&self, entries: &[ExecObject]) -> Result<Option<AddressSpace>> {
        if !settings().is_old_driver || self.queue().class != EngineClass::Copy {
            return Ok(None);
        }
        let (mut listed, space) = (self.listed.lock(), AddressSpace::default());
        listed.retain(|_, handle| OBJECTS.get(*handle).is_ok());
        for (&address, &handle) in listed.iter() {
            if let Ok(object) = OBJECTS.get(handle) {
                space.bind(address, object.clone(), 0, object.size())?;
            }
        }
        listed.extend(entries.iter().map(|entry| (entry.address, entry.handle)));
        Ok(Some(space))
    }
}

pub fn create(create: &mut ContextCreate) -> Result {
    let queue = Queue::new(EngineClass::Render, log_reset);
    create.context_id = CONTEXTS.insert(Arc::new(Context {
        queue: Mutex::new(queue),
        listed: Mutex::default(),
    }));
    let mut next = create.extensions;
    while !next.is_null() {
        let extension: UserExtension = next.read()?;
        if extension.name != CONTEXT_CREATE_EXT_SETPARAM {
            stop!(
                "unknown extension {:#x} of i915's CONTEXT_CREATE",
                extension.name
            );
        }
        let mut parameter: ContextParam = next.after::<UserExtension>(1).read()?;
        parameter.context_id = create.context_id;
        set_parameter(&mut parameter)?;
        next = extension.next;
    }
    Ok(())
}

/// The driver's contexts are not persistent, so their work ends with them.
pub fn destroy(destroy: &mut ContextDestroy) -> Result {
    CONTEXTS.remove(destroy.context_id)?.queue().kill();
    Ok(())
}

pub fn get_parameter(get: &mut ContextParam) -> Result {
    get.value = bytemuck::cast::<u64, _>(match get.param {
        CONTEXT_PARAM_GTT_SIZE => 1 << ADDRESS_BITS,
        CONTEXT_PARAM_PERSISTENCE => 1,
        // This parameter selects which slices (groups of execution units) are powered, and the card
        // has none to switch off.
        CONTEXT_PARAM_SSEU => return Err(Errno::NODEV),
        other => stop!("unknown i915 context parameter {other:#x}"),
    });
    Ok(())
}

pub fn set_parameter(set: &mut ContextParam) -> Result {
    /// Intel's own builds of i915 have parameters with this bit, which the driver tries.
    const PRIVATE: u64 = 1 << 31;
    match set.param {
        CONTEXT_PARAM_ENGINES => set_engine(set),
        CONTEXT_PARAM_VM | CONTEXT_PARAM_PRIORITY => Ok(()),
        CONTEXT_PARAM_PERSISTENCE | CONTEXT_PARAM_RECOVERABLE if set.value.bits() == 0 => Ok(()),
        other if other & PRIVATE != 0 => Err(Errno::INVAL),
        _ => stop!("unknown i915 context parameter in {set:x?}"),
    }
}

/// The value is a pointer to extensions, followed by the engines.
fn set_engine(set: &ContextParam) -> Result {
    if set.size as usize != size_of::<u64>() + size_of::<ClassInstance>() {
        stop!("unknown i915 context with several engines");
    }
    let class = match set.value.after::<u64>(1).read::<ClassInstance>()?.class {
        ENGINE_CLASS_RENDER => EngineClass::Render,
        ENGINE_CLASS_COPY => EngineClass::Copy,
        ENGINE_CLASS_COMPUTE => EngineClass::Compute,
        _ => return Err(Errno::NOENT),
    };
    *CONTEXTS.get(set.context_id)?.queue.lock() = Queue::new(class, log_reset);
    Ok(())
}

/// A context that isn't recoverable is banned at its first hang. A cancelled request doesn't count.
pub fn reset_stats(stats: &mut ResetStats) -> Result {
    stats.batch_active = CONTEXTS.get(stats.context_id)?.queue().is_banned().into();
    (stats.reset_count, stats.batch_pending) = (0, 0);
    Ok(())
}

/// i915 doesn't report GPU page faults, so the card reports one as a hang.
fn log_reset(queue: &Queue, _: ResetCause) {
    let engine_mask = 1
        << match queue.class {
            EngineClass::Render => ENGINE_CLASS_RENDER,
            EngineClass::Copy => ENGINE_CLASS_COPY,
            EngineClass::Compute => ENGINE_CLASS_COMPUTE,
        };
    let creator @ Task { name, id } = &queue.creator;
    kernel_log::write_drm(
        Level::Info,
        format_args!("GPU HANG: ecode 12:{engine_mask:x}:85defffa, in {name} [{id}]"),
    );
    let text = format_args!("{creator} context reset due to GPU hang");
    kernel_log::write_drm(Level::Notice, text);
}
