//! PRIME, which turns objects into dma-bufs and back. A sealed memfd stands in for a dma-buf.

use std::os::fd::{BorrowedFd, IntoRawFd};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use rustix::fs::{SealFlags, fcntl_get_seals, fstat};
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::{OBJECTS, Result};
use crate::memory::{Object, Placement};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PrimeHandle {
    handle: u32,
    flags: u32,
    fd: i32,
}

pub(super) fn export(prime: &mut PrimeHandle) -> Result {
    let object = OBJECTS.get(prime.handle)?;
    prime.fd = fcntl_dupfd_cloexec(object.export()?, 0)?.into_raw_fd();
    Ok(())
}

/// As in Linux, a dma-buf that has a handle already gets the same one.
pub(super) fn import(prime: &mut PrimeHandle) -> Result {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if prime.fd < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the caller of the ioctl lends the descriptor. If it isn't open, `fstat` fails.
    let file = unsafe { BorrowedFd::borrow_raw(prime.fd) };
    let (status, _turn) = (fstat(file)?, ONE_AT_A_TIME.lock());
    if !fcntl_get_seals(file).is_ok_and(|it| it.contains(SealFlags::SHRINK)) {
        return Err(Errno::INVAL);
    }
    let is_same = |it: &Object| {
        let other = it.dma_buf().and_then(|it| fstat(it).ok());
        other.is_some_and(|it| (it.st_dev, it.st_ino) == (status.st_dev, status.st_ino))
    };
    prime.handle = match OBJECTS.find(is_same) {
        Some(handle) => handle,
        None => {
            let object = Object::create(status.st_size as u64, Placement::Device)?;
            object.move_to(fcntl_dupfd_cloexec(file, 0)?)?;
            OBJECTS.insert(object)
        }
    };
    Ok(())
}
