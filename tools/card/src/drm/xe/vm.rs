//! xe's address spaces, and what happens when one holds more than the card has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::uapi::*;
use super::{QUEUES, VMS, user_fences};
use crate::clock;
use crate::drm::{OBJECTS, Result};
use crate::kernel_log::{self, Level};
use crate::memory::{AddressSpace, Object, device_memory_used};
use crate::settings::settings;

/// How long xe tries to make room for a VM's objects.
const REBIND_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Vm {
    pub space: Arc<AddressSpace>,
    is_rebinding: AtomicBool,
    is_killed: AtomicBool,
}

pub fn create(create: &mut VmCreate) -> Result {
    if create.extensions != 0 || create.flags & VM_CREATE_FLAG_FAULT_MODE != 0 {
        stop!("unknown kind of xe VM: {create:x?}");
    }
    create.vm_id = VMS.insert(Arc::default());
    Ok(())
}

pub fn bind(request: &mut VmBind) -> Result {
    const KNOWN_FLAGS: u32 = VM_BIND_FLAG_READONLY | VM_BIND_FLAG_IMMEDIATE | VM_BIND_FLAG_DUMPABLE;
    let (vm, bind) = (VMS.get(request.vm_id)?, request.bind);
    if vm.is_killed.load(Ordering::Relaxed) {
        return Err(Errno::NOENT);
    }
    // The driver tries this flag to learn whether the kernel is new enough for it.
    if bind.flags & VM_BIND_FLAG_DECOMPRESS != 0 {
        return Err(Errno::INVAL);
    }
    if request.num_binds != 1 || bind.flags & !KNOWN_FLAGS != 0 {
        stop!("unknown kind of xe bind: {request:x?}");
    }
    let (address, size, source) = (bind.address, bind.range, bind.offset_or_user_pointer);
    match bind.op {
        VM_BIND_OP_MAP => {
            vm.space
                .bind(address, OBJECTS.get(bind.object)?, source, size)?;
            vm.clone().check_room();
        }
        VM_BIND_OP_MAP_USERPTR => {
            let read_only = bind.flags & VM_BIND_FLAG_READONLY != 0;
            let object = Object::over_user_pages(source, size, read_only)?;
            vm.space.bind(address, object, 0, size)?;
        }
        VM_BIND_OP_UNMAP => vm.space.unbind(address, size),
        VM_BIND_OP_PREFETCH => {}
        other => stop!("unknown xe bind operation {other}"),
    }
    let fences = user_fences(request.syncs, request.num_syncs)?;
    fences
        .into_iter()
        .try_for_each(|(fence, value)| fence.signal(value))
}

impl Vm {
    fn fits(&self) -> bool {
        let memory = settings().memory;
        device_memory_used() < memory || self.space.device_size() <= memory
    }

    /// A bind that doesn't fit succeeds, by evicting the VM's other objects. Its queues then stand
    /// still until all objects can be brought back, and if that takes too long xe kills the VM.
    fn check_room(self: Arc<Self>) {
        if self.fits() || self.is_rebinding.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut queues = QUEUES.all();
        queues.retain(|queue| Arc::ptr_eq(&queue.vm, &self));
        queues.iter().for_each(|it| it.queue.set_paused(true));
        let deadline = Instant::now() + REBIND_PATIENCE;
        let rebind = move || {
            clock::poll(|| (self.fits() || Instant::now() >= deadline).then_some(()));
            if self.fits() {
                queues.iter().for_each(|it| it.queue.set_paused(false));
                return self.is_rebinding.store(false, Ordering::Relaxed);
            }
            let error = -Errno::NOMEM.raw_os_error();
            kernel_log::write_drm(Level::Warning, format_args!("VM worker error: {error}"));
            self.is_killed.store(true, Ordering::Relaxed);
            queues.iter().for_each(|it| it.queue.kill());
        };
        let started = thread::Builder::new()
            .name("ze-card-rebind".into())
            .spawn(rebind);
        started.unwrap_or_else(|error| stop!("cannot start a thread: {error}"));
    }
}
