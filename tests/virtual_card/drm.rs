//! Drives the card through Linux's interface, with no driver in between.

#[path = "../../tools/card/src/drm/i915/uapi.rs"]
#[allow(dead_code)]
mod i915;
#[path = "../../tools/card/src/drm/xe/uapi.rs"]
#[allow(dead_code)]
mod xe;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr, slice};

use bytemuck::{Pod, Zeroable};

use crate::{XE, is_one_of};

/// What the declarations of the ioctls call a pointer.
pub type UserPointer = u64;

/// An error is the value of `errno`.
type Result<T = ()> = std::result::Result<T, i32>;

pub const MIB: u64 = 1 << 20;

/// The words of `MI_STORE_DATA_IMM`.
pub fn store(address: u64, value: u32) -> Vec<u32> {
    vec![0x1000_0002, address as u32, (address >> 32) as u32, value]
}

/// The words of an `MI_SEMAPHORE_WAIT` for a word to equal `value`.
pub fn wait_for(address: u64, value: u32) -> Vec<u32> {
    vec![
        0x0e00_c003,
        value,
        address as u32,
        (address >> 32) as u32,
        0,
    ]
}

const BATCH_BUFFER_END: u32 = 0x0500_0000;

/// A buffer object in device memory.
pub struct Buffer {
    handle: u32,
    pub address: u64,
    size: u64,
    pub words: &'static [AtomicU32],
}

impl Buffer {
    pub fn first_word(&self) -> u32 {
        self.words[0].load(Ordering::Acquire)
    }
}

/// The card, with one address space and one queue.
pub struct Device {
    file: File,
    vm: u32,
    queue: u32,
}

impl Device {
    pub fn open() -> Self {
        let file = File::open("/dev/dri/renderD128").unwrap();
        let mut device = Self {
            file,
            vm: 0,
            queue: 0,
        };
        if is_one_of(XE) {
            device.vm = device
                .ioctl(xe::VM_CREATE, xe::VmCreate::zeroed())
                .unwrap()
                .vm_id;
            let engine = xe::EngineInstance::zeroed();
            let create = xe::ExecQueueCreate {
                width: 1,
                num_placements: 1,
                vm_id: device.vm,
                instances: pointer(&engine),
                ..Zeroable::zeroed()
            };
            device.queue = device
                .ioctl(xe::EXEC_QUEUE_CREATE, create)
                .unwrap()
                .exec_queue_id;
        } else {
            let create = i915::ContextCreate::zeroed();
            device.queue = device
                .ioctl(i915::GEM_CONTEXT_CREATE, create)
                .unwrap()
                .context_id;
        }
        device
    }

    /// Makes one of the kernel driver's own ioctls, and returns its argument afterwards.
    pub fn ioctl<T: Pod>(&self, number: u8, mut argument: T) -> Result<T> {
        const COMMAND_BASE: u32 = 0x40;
        let request = libc::_IOWR::<T>(b'd'.into(), COMMAND_BASE + u32::from(number));
        // SAFETY: the argument has the size that the request states, and its pointers are live.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request, &raw mut argument) } {
            0 => Ok(argument),
            _ => Err(io::Error::last_os_error().raw_os_error().unwrap()),
        }
    }

    /// A new object, which is mapped for the CPU but not yet bound for the GPU.
    pub fn buffer(&self, size: u64) -> Buffer {
        let (handle, offset) = if is_one_of(XE) {
            self.xe_object(size)
        } else {
            self.i915_object(size)
        };
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, self.file.as_raw_fd());
        // SAFETY: this is a new mapping, and it is never removed.
        let words = unsafe {
            let start = libc::mmap(
                ptr::null_mut(),
                size as _,
                access,
                libc::MAP_SHARED,
                fd,
                offset as _,
            );
            assert_ne!(start, libc::MAP_FAILED);
            slice::from_raw_parts(start.cast(), size as usize / 4)
        };
        let address = u64::from(handle) << 32;
        Buffer {
            handle,
            address,
            size,
            words,
        }
    }

    fn xe_object(&self, size: u64) -> (u32, u64) {
        const VRAM: u32 = 1 << 1;
        let create = xe::GemCreate {
            size,
            placement: VRAM,
            ..Zeroable::zeroed()
        };
        let handle = self.ioctl(xe::GEM_CREATE, create).unwrap().handle;
        let map = xe::GemMmapOffset {
            handle,
            ..Zeroable::zeroed()
        };
        (handle, self.ioctl(xe::GEM_MMAP_OFFSET, map).unwrap().offset)
    }

    fn i915_object(&self, size: u64) -> (u32, u64) {
        let region = i915::ClassInstance {
            class: i915::MEMORY_CLASS_DEVICE,
            instance: 0,
        };
        let regions = i915::MemoryRegions {
            num_regions: 1,
            regions: pointer(&region),
            ..Zeroable::zeroed()
        };
        let create = i915::GemCreateExt {
            size,
            extensions: pointer(&regions),
            ..Zeroable::zeroed()
        };
        let handle = self.ioctl(i915::GEM_CREATE_EXT, create).unwrap().handle;
        let map = i915::GemMmapOffset {
            handle,
            flags: i915::MMAP_OFFSET_FIXED,
            ..Zeroable::zeroed()
        };
        (
            handle,
            self.ioctl(i915::GEM_MMAP_OFFSET, map).unwrap().offset,
        )
    }

    /// Submits a batch that may use these buffers: xe binds them for good, and i915 lists them.
    pub fn submit(&self, commands: &[u32], buffers: &[&Buffer]) -> Result {
        let batch = self.buffer(64 << 10);
        for (word, &command) in batch
            .words
            .iter()
            .zip(commands.iter().chain(&[BATCH_BUFFER_END]))
        {
            word.store(command, Ordering::Relaxed);
        }
        let buffers = [buffers, &[&batch]].concat();
        if is_one_of(XE) {
            for buffer in buffers {
                self.bind(xe::VM_BIND_OP_MAP, buffer)?;
            }
            let exec = xe::Exec {
                exec_queue_id: self.queue,
                address: batch.address,
                num_batch_buffers: 1,
                ..Zeroable::zeroed()
            };
            return self.ioctl(xe::EXEC, exec).map(drop);
        }
        let objects = Vec::from_iter(buffers.iter().map(|buffer| i915::ExecObject {
            handle: buffer.handle,
            address: buffer.address,
            flags: i915::EXEC_OBJECT_PINNED,
            ..Zeroable::zeroed()
        }));
        let exec = i915::ExecBuffer {
            objects: pointer(objects.as_slice()),
            object_count: objects.len() as u32,
            context_id: self.queue.into(),
            ..Zeroable::zeroed()
        };
        self.ioctl(i915::GEM_EXECBUFFER2, exec).map(drop)
    }

    /// Keeps later batches from a buffer. Under i915 it is enough not to list it.
    pub fn unbind(&self, buffer: &Buffer) {
        if is_one_of(XE) {
            self.bind(xe::VM_BIND_OP_UNMAP, buffer).unwrap();
        }
    }

    fn bind(&self, op: u32, buffer: &Buffer) -> Result {
        let bind = xe::VmBindOp {
            op,
            object: buffer.handle,
            address: buffer.address,
            range: buffer.size,
            ..Zeroable::zeroed()
        };
        let request = xe::VmBind {
            vm_id: self.vm,
            num_binds: 1,
            bind,
            ..Zeroable::zeroed()
        };
        self.ioctl(xe::VM_BIND, request).map(drop)
    }

    pub fn is_banned(&self) -> bool {
        if is_one_of(XE) {
            let get = xe::ExecQueueGetProperty {
                exec_queue_id: self.queue,
                ..Zeroable::zeroed()
            };
            self.ioctl(xe::EXEC_QUEUE_GET_PROPERTY, get).unwrap().value != 0
        } else {
            let get = i915::ResetStats {
                context_id: self.queue,
                ..Zeroable::zeroed()
            };
            self.ioctl(i915::GET_RESET_STATS, get).unwrap().batch_active != 0
        }
    }
}

fn pointer<T: ?Sized>(value: &T) -> UserPointer {
    ptr::from_ref(value).expose_provenance() as u64
}
