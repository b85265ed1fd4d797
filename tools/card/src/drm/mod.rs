//! Linux's side of the card: the ioctls of the DRM core, of `xe` and of `i915`.
//!
//! Only what Intel's driver has been seen to use is here. Anything else stops the process, since a
//! made-up answer could send the driver down a path that it never takes on a real card.

mod i915;
#[allow(unsafe_code)]
mod prime;
#[allow(unsafe_code)]
mod user;
mod xe;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use rustix::io::Errno;

pub use self::user::UserPointer;
use crate::counts::Counter;
use crate::memory::Object;
use crate::model::KernelDriver;
use crate::settings::settings;

type Result<T = ()> = std::result::Result<T, Errno>;

const IOCTL_TYPE: u8 = b'd';
const VERSION: u8 = 0x00;
const GEM_CLOSE: u8 = 0x09;
const PRIME_HANDLE_TO_FD: u8 = 0x2d;
const PRIME_FD_TO_HANDLE: u8 = 0x2e;
/// The numbers from here on belong to the kernel driver.
const COMMAND_BASE: u8 = 0x40;

/// The size that the card reports for the system's memory.
const SYSTEM_MEMORY: u64 = 32 << 30;

static OBJECTS: Handles<Object> = Handles::new();

pub fn ioctl(request: u32, argument: UserPointer) -> Result {
    let call = Call { request, argument };
    let [number, kind, ..] = request.to_le_bytes();
    let driver = settings().model.kernel_driver;
    let wait = match driver {
        KernelDriver::Xe => xe::WAIT_USER_FENCE,
        KernelDriver::I915 => i915::GEM_WAIT,
    };
    // How often a driver waits depends on how fast the card happens to run.
    Counter::Ioctls.add_if(number != COMMAND_BASE + wait);
    match (number, driver) {
        _ if kind != IOCTL_TYPE => call.unknown(),
        (VERSION, _) => call.answer(version),
        (GEM_CLOSE, _) => call.answer(|it: &mut GemClose| OBJECTS.remove(it.handle).map(drop)),
        (PRIME_HANDLE_TO_FD, _) => call.answer(prime::export),
        (PRIME_FD_TO_HANDLE, _) => call.answer(prime::import),
        (COMMAND_BASE.., KernelDriver::Xe) => xe::ioctl(number - COMMAND_BASE, call),
        (COMMAND_BASE.., KernelDriver::I915) => i915::ioctl(number - COMMAND_BASE, call),
        _ => call.unknown(),
    }
}

/// The object that the driver maps at this offset, if it is a dma-buf.
pub fn dma_buf_at(offset: u64) -> Option<Arc<Object>> {
    let is_there = |it: &Object| it.dma_buf().is_some() && it.mmap_offset() == Ok(offset);
    OBJECTS.get(OBJECTS.find(is_there)?).ok()
}

/// An ioctl that is waiting for its answer.
#[derive(Clone, Copy)]
struct Call {
    request: u32,
    argument: UserPointer,
}

impl Call {
    /// Copies the argument in, runs the handler, and copies it out if the request says so.
    fn answer<T: Pod + Debug>(self, handler: impl FnOnce(&mut T) -> Result) -> Result {
        const COPIES_OUT: u32 = 1 << 31;
        let size = (self.request >> 16) & 0x3fff;
        if size as usize != size_of::<T>() {
            self.unknown();
        }
        let mut argument = self.argument.read()?;
        let result = handler(&mut argument);
        trace!("{argument:x?} -> {result:?}");
        if self.request & COPIES_OUT != 0 {
            self.argument.write(argument)?;
        }
        result
    }

    fn unknown(self) -> ! {
        let driver = settings().model.kernel_driver.name();
        stop!("unknown ioctl {:#010x} under {driver}", self.request)
    }
}

/// Objects of one kind, by the number that the driver knows them by. No number is used twice.
struct Handles<T>(Mutex<(u32, BTreeMap<u32, Arc<T>>)>);

impl<T> Handles<T> {
    const fn new() -> Self {
        Self(Mutex::new((0, BTreeMap::new())))
    }

    fn insert(&self, value: Arc<T>) -> u32 {
        let (last, values) = &mut *self.0.lock();
        *last += 1;
        values.insert(*last, value);
        *last
    }

    fn get(&self, handle: u32) -> Result<Arc<T>> {
        self.0.lock().1.get(&handle).cloned().ok_or(Errno::NOENT)
    }

    fn remove(&self, handle: u32) -> Result<Arc<T>> {
        self.0.lock().1.remove(&handle).ok_or(Errno::NOENT)
    }

    fn find(&self, test: impl Fn(&T) -> bool) -> Option<u32> {
        let values = &self.0.lock().1;
        values.iter().find(|it| test(it.1)).map(|it| *it.0)
    }

    fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().1.values().cloned().collect()
    }
}

/// The bytes of a header, followed by those of an array.
fn with_header<T: Pod>(header: impl Pod, entries: &[T]) -> Vec<u8> {
    [bytemuck::bytes_of(&header), bytemuck::cast_slice(entries)].concat()
}

/// A bit mask with the lowest `count` bits set.
fn low_bits(count: u32) -> u64 {
    (1 << count) - 1
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct GemClose {
    handle: u32,
    pad: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Version {
    numbers: [i32; 4],
    name_length: usize,
    name: UserPointer,
    date_length: usize,
    date: UserPointer,
    description_length: usize,
    description: UserPointer,
}

fn version(version: &mut Version) -> Result {
    let name = settings().model.kernel_driver.name().as_bytes();
    if !version.name.is_null() {
        let length = name.len().min(version.name_length);
        version.name.write_bytes(&name[..length])?;
    }
    version.numbers = [1, 0, 0, 0];
    version.name_length = name.len();
    (version.date_length, version.description_length) = (0, 0);
    Ok(())
}
