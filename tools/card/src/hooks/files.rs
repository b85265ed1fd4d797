//! `open`, `fstat`, `readlink`, `ioctl` and `mmap`, which lead the driver to the card.
//!
//! `open` and `ioctl` are variadic in C. On x86-64 an optional integer travels in the same register
//! as a declared one, so they are declared here with all their arguments.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::Errno;

use crate::drm::{self, UserPointer};
use crate::memory::backing;
use crate::model::PCI_ADDRESS;
use crate::settings::settings;
use crate::{kernel_log, report};

/// The major and minor number of the first render node.
const RENDER_NODE: (c_uint, c_uint) = (226, 128);
const RENDER_NODE_PATH: &str = "/dev/dri/renderD128";

/// Exists only in the mount namespace of `cargo xtask with-card`.
const NAMESPACE_MARK: &str = "/dev/ze-card";

/// Opens a file as usual. If it is one of the card's, the caller gets a stand-in for it.
#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the kernel checks the arguments.
    let opened = unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) };
    if opened < 0 {
        return opened;
    }
    // SAFETY: the kernel has just read a whole string there.
    let path = unsafe { CStr::from_ptr(path) };
    let Some(stand_in) = path.to_str().ok().and_then(|path| stand_in(path, flags)) else {
        return opened;
    };
    // SAFETY: the descriptor was opened above, and nobody else has seen it.
    drop(unsafe { OwnedFd::from_raw_fd(opened) });
    stand_in.into_raw_fd()
}

/// The variant of `open` that Rust programs call.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the two functions have the same contract.
    unsafe { open(path, flags, mode) }
}

/// The variant of `open` that a program calls if it was built with `_FORTIFY_SOURCE`, as driver
/// 22.43 was.
#[unsafe(no_mangle)]
unsafe extern "C" fn __open_2(path: *const c_char, flags: c_int) -> c_int {
    // SAFETY: the two functions have the same contract.
    unsafe { open(path, flags, 0) }
}

/// Supplies the render node, and the files whose contents depend on this process's settings.
fn stand_in(path: &str, flags: c_int) -> Option<OwnedFd> {
    if !(path.starts_with("/dev/") || path.starts_with("/sys/"))
        || !Path::new(NAMESPACE_MARK).exists()
    {
        return None;
    }
    let file = if path.starts_with("/dev/dri/") && path.contains("render") {
        report::stop_on_panic();
        backing().open()
    } else if path == kernel_log::SHARED_LOG && settings().log.is_some() {
        let path = CString::new(kernel_log::path()).ok()?;
        let flags = OFlags::from_bits_retain((flags | libc::O_CREAT).cast_unsigned());
        rustix::fs::open(path, flags, Mode::RWXU).map_err(Into::into)
    } else if path == "/sys/module/i915/parameters/request_timeout_ms" {
        file_with(&format!("{}\n", settings().request_timeout.as_millis()))
    } else if path.strip_suffix("/resource")?.ends_with(PCI_ADDRESS) {
        pci_resources(path).and_then(|text| file_with(&text))
    } else {
        return None;
    };
    Some(file.unwrap_or_else(|error| stop!("cannot open {path}: {error}")))
}

/// The file has a line for each BAR: its first address, last address and flags. This resizes the
/// one that maps device memory.
fn pci_resources(path: &str) -> io::Result<String> {
    const MEMORY_START: u64 = 0x40_0000_0000;
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let range = |size| format!("{MEMORY_START:#018x} {:#018x}", MEMORY_START + size - 1);
    let full_size = settings().model.memory.next_power_of_two();
    let text = io::read_to_string(File::from(file))?;
    Ok(text.replace(&range(full_size), &range(settings().bar)))
}

fn file_with(text: &str) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("ze-card-sysfs", MemfdFlags::CLOEXEC)?);
    file.write_all_at(text.as_bytes(), 0)?;
    Ok(file.into())
}

/// Makes the card's descriptors look like a character device.
#[unsafe(no_mangle)]
unsafe extern "C" fn fstat(fd: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller gives room for a `stat`, which on x86-64 has the kernel's layout.
    let result = unsafe { libc::syscall(libc::SYS_fstat, fd, status) } as c_int;
    if result == 0 {
        // SAFETY: the kernel has just filled it.
        let status = unsafe { &mut *status };
        if crate::memory::is_backing(status.st_dev, status.st_ino) {
            status.st_mode = libc::S_IFCHR | 0o666;
            status.st_rdev = libc::makedev(RENDER_NODE.0, RENDER_NODE.1);
            status.st_size = 0;
        }
    }
    result
}

/// Makes the card's descriptors lead to the render node in `/proc`, where sysman looks them up.
#[unsafe(no_mangle)]
unsafe extern "C" fn readlink(path: *const c_char, target: *mut c_char, room: usize) -> isize {
    // SAFETY: the kernel checks the arguments.
    let length = unsafe { libc::readlinkat(libc::AT_FDCWD, path, target, room) };
    // SAFETY: if the call succeeded, the kernel has just read a whole string there.
    if length < 0 || !is_link_to_card(unsafe { CStr::from_ptr(path) }) {
        return length;
    }
    let length = room.min(RENDER_NODE_PATH.len());
    // SAFETY: the caller gives this much room.
    unsafe { target.copy_from_nonoverlapping(RENDER_NODE_PATH.as_ptr().cast(), length) };
    length.cast_signed()
}

fn is_link_to_card(path: &CStr) -> bool {
    path.to_bytes().starts_with(b"/proc/")
        && rustix::fs::stat(path).is_ok_and(|it| crate::memory::is_backing(it.st_dev, it.st_ino))
}

/// Answers every request on a descriptor of the card, and passes the others to the kernel.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if !is_card(fd) {
        // SAFETY: the caller's arguments go to the kernel unchanged.
        return unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) } as c_int;
    }
    // SAFETY: the caller of a DRM ioctl lends its argument, and all that this points to.
    let argument = unsafe { UserPointer::new(argument) };
    // Linux reads only the lower half, and callers differ in how they extend it.
    match drm::ioctl(request as u32, argument) {
        Ok(()) => 0,
        Err(error) => fail(error),
    }
}

/// Leads a mapping of a shared object to its dma-buf.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    start: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    let is_object = flags & libc::MAP_ANONYMOUS == 0 && is_card(fd);
    let object = is_object.then(|| drm::dma_buf_at(offset as u64)).flatten();
    let dma_buf = object.as_ref().and_then(|it| it.dma_buf());
    let (fd, offset) = dma_buf.map_or((fd, offset), |it| (it.as_raw_fd(), 0));
    // SAFETY: the caller's request goes to the kernel, for the file that holds what it asked for.
    let mapped = unsafe { libc::syscall(libc::SYS_mmap, start, size, access, flags, fd, offset) };
    std::ptr::with_exposed_provenance_mut(mapped as usize)
}

fn is_card(fd: c_int) -> bool {
    // SAFETY: zeros are a valid `stat`, and the kernel writes no more than one.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        libc::syscall(libc::SYS_fstat, fd, &raw mut status) == 0
            && crate::memory::is_backing(status.st_dev, status.st_ino)
    }
}

fn fail(error: Errno) -> c_int {
    // SAFETY: the C library gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = error.raw_os_error() };
    -1
}
