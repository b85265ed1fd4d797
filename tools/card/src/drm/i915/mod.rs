//! Linux's `i915` driver, as it is in the mainline kernel.
//!
//! Each batch comes with a list of the objects that it uses, and has a time limit.

mod context;
mod query;
mod uapi;

use std::sync::Arc;
use std::time::Instant;

use rustix::io::Errno;

use self::context::CONTEXTS;
pub(super) use self::uapi::GEM_WAIT;
use self::uapi::*;
use super::{Call, Handles, OBJECTS, Result};
use crate::clock;
use crate::gpu::Batch;
use crate::memory::{AddressSpace, DEVICE_PAGE_SIZE, Object, PAGE_SIZE, Placement};
use crate::settings::settings;

/// A VM has no state here, since each batch gets an address space of its own.
static VMS: Handles<()> = Handles::new();

pub(super) fn ioctl(number: u8, call: Call) -> Result {
    match number {
        GETPARAM => call.answer(query::parameter),
        QUERY => call.answer(query::answer),
        REG_READ => call.answer(query::read_register),
        GEM_VM_CREATE => call.answer(create_vm),
        GEM_VM_DESTROY => call.answer(|it: &mut VmControl| VMS.remove(it.vm_id).map(drop)),
        GEM_CONTEXT_CREATE => call.answer(context::create),
        GEM_CONTEXT_DESTROY => call.answer(context::destroy),
        GEM_CONTEXT_GETPARAM => call.answer(context::get_parameter),
        GEM_CONTEXT_SETPARAM => call.answer(context::set_parameter),
        GET_RESET_STATS => call.answer(context::reset_stats),
        GEM_CREATE_EXT => call.answer(create_object),
        GEM_USERPTR => call.answer(create_user_object),
        GEM_MMAP_OFFSET => call.answer(mmap_offset),
        // Linux refuses this on a discrete card.
        GEM_SET_DOMAIN => call.answer(|_: &mut GemSetDomain| Err(Errno::NODEV)),
        GEM_EXECBUFFER2 => call.answer(execute),
        GEM_WAIT => call.answer(wait),
        _ => call.unknown(),
    }
}

fn create_vm(create: &mut VmControl) -> Result {
    if create.flags != 0 || create.extensions != 0 {
        return Err(Errno::INVAL);
    }
    create.vm_id = VMS.insert(Arc::new(()));
    Ok(())
}

fn create_object(create: &mut GemCreateExt) -> Result {
    let mut classes = Vec::new();
    let mut next = create.extensions;
    while !next.is_null() {
        let extension: UserExtension = next.read()?;
        match extension.name {
            GEM_CREATE_EXT_MEMORY_REGIONS => {
                let list: MemoryRegions = next.read()?;
                let regions = list.regions.read_array::<ClassInstance>(list.num_regions)?;
                classes.extend(regions.iter().map(|region| region.class));
            }
            // Linux has this only from Meteor Lake on.
            GEM_CREATE_EXT_SET_PAT => return Err(Errno::NODEV),
            other => stop!("unknown extension {other:#x} of i915's GEM_CREATE_EXT"),
        }
        next = extension.next;
    }
    let placement = match classes[..] {
        [MEMORY_CLASS_DEVICE] => Placement::Device,
        _ => Placement::Anywhere,
    };
    let page_size = if classes.contains(&MEMORY_CLASS_DEVICE) {
        DEVICE_PAGE_SIZE
    } else {
        PAGE_SIZE
    };
    create.size = (create.size.checked_next_multiple_of(page_size)).ok_or(Errno::TOOBIG)?;
    create.handle = OBJECTS.insert(Object::create(create.size, placement)?);
    Ok(())
}

fn create_user_object(create: &mut GemUserptr) -> Result {
    if create.flags & !USERPTR_READ_ONLY != 0 {
        stop!("unknown flags {:#x} in i915's GEM_USERPTR", create.flags);
    }
    let object = Object::over_user_pages(create.address, create.size, create.flags != 0)?;
    create.handle = OBJECTS.insert(object);
    Ok(())
}

fn mmap_offset(map: &mut GemMmapOffset) -> Result {
    // On a discrete card, the object's placement decides the kind of mapping.
    if map.flags != MMAP_OFFSET_FIXED {
        return Err(Errno::NODEV);
    }
    map.offset = OBJECTS.get(map.handle)?.mmap_offset()?;
    Ok(())
}

fn execute(exec: &mut ExecBuffer) -> Result {
    if exec.flags & !(EXEC_RING_MASK | EXEC_NO_RELOC) != 0 {
        stop!("unknown flags {:#x} in i915's EXECBUFFER2", exec.flags);
    }
    let context = CONTEXTS.get(exec.context_id as u32)?;
    let listed = exec.objects.read_array::<ExecObject>(exec.object_count)?;
    let mut objects = Vec::new();
    for entry in &listed {
        if entry.flags & EXEC_OBJECT_PINNED == 0 || entry.relocation_count != 0 {
            stop!("unknown kind of object in i915's EXECBUFFER2: {entry:x?}");
        }
        objects.push((entry.address, OBJECTS.get(entry.handle)?));
    }
    let space = AddressSpace::with(objects)?;
    // Linux evicts whatever the batch doesn't list, so only the list has to fit.
    if space.device_size() > settings().memory {
        return Err(Errno::NOMEM);
    }
    // The time limit counts from now, even while the batch waits behind earlier ones.
    let timeout = settings().request_timeout;
    let commands = listed.last().ok_or(Errno::INVAL)?;
    let batch = Batch {
        space: Arc::new(space),
        address: commands.address + u64::from(exec.batch_start_offset),
        unlisted_commands: context.unlisted_commands(&listed)?,
        fences: Vec::new(),
        deadline: (!timeout.is_zero()).then(|| Instant::now() + timeout),
    };
    context.queue().submit(batch).map_err(|_| Errno::IO)
}

/// Waits for the batches that list an object. One that was cancelled counts as finished.
fn wait(wait: &mut GemWait) -> Result {
    let (object, deadline) = (OBJECTS.get(wait.handle)?, clock::deadline(wait.timeout));
    let queues = CONTEXTS.all().into_iter().map(|context| context.queue());
    let last_uses: Vec<_> = queues.map(|it| (it.last_use_of(&object), it)).collect();
    let finished = (last_uses.iter())
        .all(|(last, queue)| last.is_none_or(|last| queue.wait_for(last, deadline)));
    finished.then_some(()).ok_or(Errno::TIME)
}
