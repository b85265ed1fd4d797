//! Closes, in a worker, the descriptors that it inherited from the application, and makes sure that
//! the standard three are open.
//!
//! If a worker kept an inherited pipe open, for example, the pipe's reader would never see its end.
//! The worker can't distinguish inherited descriptors from those that its shared libraries opened
//! while loading, so the application sends it a list. Closing them before `exec` instead would need
//! `fork`, which is slow in a large application.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};

/// A descriptor's number, and the device and inode of its file.
type Identity = (c_int, u64, u64);

/// Returns a file that lists the descriptors which a child of this process would inherit, other than
/// the standard three.
pub fn list() -> io::Result<OwnedFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let list: Vec<_> = numbers.filter(|&it| it > 2).filter_map(identify).collect();
    let mut file = File::from(memfd_create(c"ze-inherited", MemfdFlags::CLOEXEC)?);
    file.write_all(&postcard::to_stdvec(&list).map_err(io::Error::other)?)?;
    file.rewind()?;
    Ok(file.into())
}

/// Closes the descriptors in the parent's [`list`]. One whose number has since been reused for
/// another file stays open.
pub fn close(list: OwnedFd) -> io::Result<()> {
    let mut bytes = Vec::new();
    File::from(list).read_to_end(&mut bytes)?;
    for listed in postcard::from_bytes::<Vec<Identity>>(&bytes).map_err(io::Error::other)? {
        if identify(listed.0) == Some(listed) {
            // SAFETY: the descriptor came through `exec`, so no code in this process opened it.
            unsafe { libc::close(listed.0) };
        }
    }
    Ok(())
}

/// Returns `None` unless the descriptor is open and would survive `exec`.
fn identify(descriptor: c_int) -> Option<Identity> {
    let mut stat = MaybeUninit::uninit();
    // SAFETY: both calls accept any number, and `stat` is read only once `fstat` has filled it.
    let stat = unsafe {
        let survives = libc::fcntl(descriptor, libc::F_GETFD) == 0;
        (survives && libc::fstat(descriptor, stat.as_mut_ptr()) == 0).then(|| stat.assume_init())?
    };
    Some((descriptor, stat.st_dev, stat.st_ino))
}

/// Opens `/dev/null` as each of the descriptors 0 to 2 that the application has closed. One of our own
/// descriptors would otherwise get that number, and receive the worker's forwarded output.
pub fn fill_standard_descriptors() {
    let open = || File::options().read(true).write(true).open("/dev/null");
    while let Ok(null) = open()
        && null.as_raw_fd() <= 2
    {
        // Workers and other children inherit their standard descriptors.
        let _ = rustix::io::fcntl_setfd(&null, rustix::io::FdFlags::empty());
        std::mem::forget(null);
    }
}
