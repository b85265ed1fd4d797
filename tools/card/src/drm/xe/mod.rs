//! Linux's `xe` driver, in the long-running mode that Intel's driver asks for.
//!
//! Memory is bound to a VM until it is unbound, and work has no time limit.

mod query;
mod uapi;
mod vm;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustix::io::Errno;

pub(super) use self::uapi::WAIT_USER_FENCE;
use self::uapi::*;
use self::vm::Vm;
use super::{Call, Handles, OBJECTS, Result, UserPointer};
use crate::clock;
use crate::gpu::{Batch, EngineClass, Queue, ResetCause};
use crate::kernel_log::{self, Level};
use crate::memory::{Object, PAGE_SIZE, Placement};

const SYSTEM_REGION: u16 = 0;
const VRAM_REGION: u16 = 1;

static VMS: Handles<Vm> = Handles::new();
static QUEUES: Handles<ExecQueue> = Handles::new();

struct ExecQueue {
    vm: Arc<Vm>,
    queue: Arc<Queue>,
}

pub(super) fn ioctl(number: u8, call: Call) -> Result {
    match number {
        DEVICE_QUERY => call.answer(query::answer),
        GEM_CREATE => call.answer(create_object),
        GEM_MMAP_OFFSET => call.answer(mmap_offset),
        VM_CREATE => call.answer(vm::create),
        VM_DESTROY => call.answer(|it: &mut Destroy| VMS.remove(it.id).map(drop)),
        VM_BIND => call.answer(vm::bind),
        EXEC_QUEUE_CREATE => call.answer(create_queue),
        EXEC_QUEUE_DESTROY => call.answer(destroy_queue),
        EXEC_QUEUE_GET_PROPERTY => call.answer(queue_property),
        EXEC => call.answer(exec),
        WAIT_USER_FENCE => call.answer(wait_user_fence),
        _ => call.unknown(),
    }
}

fn create_object(create: &mut GemCreate) -> Result {
    if create.extensions != 0 {
        stop!("unknown extension of xe's GEM_CREATE");
    }
    let placement = match create.placement {
        0 => return Err(Errno::INVAL),
        regions if regions == 1 << VRAM_REGION => Placement::Device,
        _ => Placement::Anywhere,
    };
    create.handle = OBJECTS.insert(Object::create(create.size, placement)?);
    Ok(())
}

fn mmap_offset(map: &mut GemMmapOffset) -> Result {
    map.offset = match map.flags {
        0 => OBJECTS.get(map.handle)?.mmap_offset()?,
        // Writing to this page only flushes earlier writes, so any page will do.
        MMAP_OFFSET_FLAG_PCI_BARRIER => {
            Object::create(PAGE_SIZE, Placement::Anywhere)?.mmap_offset()?
        }
        other => stop!("unknown flags {other:#x} in xe's GEM_MMAP_OFFSET"),
    };
    Ok(())
}

/// The extensions set the priority and the time slice, which the card has no use for.
fn create_queue(create: &mut ExecQueueCreate) -> Result {
    if create.width != 1 {
        stop!("unknown width {} of an xe queue", create.width);
    }
    let class = match create.instances.read::<EngineInstance>()?.class {
        ENGINE_CLASS_RENDER => EngineClass::Render,
        ENGINE_CLASS_COPY => EngineClass::Copy,
        ENGINE_CLASS_COMPUTE => EngineClass::Compute,
        _ => return Err(Errno::INVAL),
    };
    let (vm, queue) = (VMS.get(create.vm_id)?, Queue::new(class, log_reset));
    create.exec_queue_id = QUEUES.insert(Arc::new(ExecQueue { vm, queue }));
    Ok(())
}

fn destroy_queue(destroy: &mut Destroy) -> Result {
    QUEUES.remove(destroy.id)?.queue.kill();
    Ok(())
}

fn log_reset(queue: &Queue, cause: ResetCause) {
    let (class, id) = (queue.class.name(), queue.id);
    let engine = format!("engine_class={class}, logical_mask: 0x1, guc_id={id}");
    if cause == ResetCause::Fault {
        let text = format_args!("GT0: Engine memory CAT error: {engine}");
        kernel_log::write_drm(Level::Info, text);
    }
    kernel_log::write_drm(Level::Info, format_args!("GT0: Engine reset: {engine}"));
}

fn queue_property(get: &mut ExecQueueGetProperty) -> Result {
    if get.property != EXEC_QUEUE_GET_PROPERTY_BAN {
        stop!("unknown property {} of an xe queue", get.property);
    }
    get.value = QUEUES.get(get.exec_queue_id)?.queue.is_banned().into();
    Ok(())
}

/// The address and value of each fence that an operation signals when it is done.
fn user_fences(syncs: UserPointer, count: u32) -> Result<Vec<(UserPointer, u64)>> {
    let fence = |sync: SyncEntry| match sync.kind {
        SYNC_TYPE_USER_FENCE => (sync.address, sync.value),
        other => stop!("unknown xe sync type {other}"),
    };
    Ok(syncs.read_array(count)?.into_iter().map(fence).collect())
}

fn exec(exec: &mut Exec) -> Result {
    let ExecQueue { vm, queue } = &*QUEUES.get(exec.exec_queue_id)?;
    if exec.num_batch_buffers != 1 {
        return Err(Errno::INVAL);
    }
    let fences = user_fences(exec.syncs, exec.num_syncs)?.into_iter();
    let batch = Batch {
        space: vm.space.clone(),
        address: exec.address,
        fences: fences.map(|(at, value)| (at.bits(), value)).collect(),
        unlisted_commands: None,
        deadline: None,
    };
    queue.submit(batch).map_err(|_| Errno::CANCELED)
}

fn wait_user_fence(wait: &mut WaitUserFence) -> Result {
    let compare = match (wait.op, wait.flags) {
        (UFENCE_WAIT_OP_EQ, 0) => u64::eq,
        (UFENCE_WAIT_OP_NEQ, 0) => u64::ne,
        (UFENCE_WAIT_OP_GTE, 0) => u64::ge,
        (op, flags) => stop!("unknown xe fence wait {op} with flags {flags:#x}"),
    };
    let queue = match wait.exec_queue_id {
        0 => None,
        id => Some(QUEUES.get(id)?),
    };
    let (fence, deadline) = (wait.address.fence()?, clock::deadline(wait.timeout));
    clock::poll(|| {
        let value = fence.load(Ordering::Acquire);
        if compare(&(value & wait.mask), &(wait.value & wait.mask)) {
            Some(Ok(()))
        } else if queue.as_ref().is_some_and(|it| it.queue.is_banned()) {
            kernel_log::write_drm(Level::Info, format_args!("exec queue reset detected"));
            Some(Err(Errno::IO))
        } else {
            let is_late = deadline.is_some_and(|it| Instant::now() >= it);
            is_late.then_some(Err(Errno::TIME))
        }
    })
}
