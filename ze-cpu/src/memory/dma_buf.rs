//! Stand-ins for dma-bufs, which only Linux's drivers can make: files in memory whose size is sealed.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, SealFlags};
use ze_sys::ZE_RESULT_ERROR_INVALID_ARGUMENT;

use crate::error::{Error, Result};
use crate::os::memory_file;

/// Sizes round up to this, as they do for a GPU's memory.
const PAGE_SIZE: usize = 64 << 10;

pub(crate) fn create(size: usize) -> io::Result<OwnedFd> {
    let file = OwnedFd::from(memory_file()?);
    fs::ftruncate(&file, size.next_multiple_of(PAGE_SIZE) as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Checks that a file can be imported with `size` bytes. One that could shrink would raise SIGBUS.
pub(crate) fn check(file: BorrowedFd<'_>, size: usize) -> Result {
    let is_sealed = fs::fcntl_get_seals(file).is_ok_and(|it| it.contains(SealFlags::SHRINK));
    let message = match fs::fstat(file) {
        Ok(status) if is_sealed && status.st_size as u64 >= size as u64 => return Ok(()),
        Ok(status) if is_sealed => format!("the dma-buf has {} bytes, not {size}", status.st_size),
        _ => "the descriptor is not a memfd that is sealed against shrinking".to_owned(),
    };
    Err(Error::new(ZE_RESULT_ERROR_INVALID_ARGUMENT, message))
}
