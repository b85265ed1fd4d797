//! This process's folder of records, and its [`Status`].

use std::ffi::{CStr, OsStr, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;
use std::{env, mem, process, ptr};

use crate::record::{PROCESSES, Status, encode, file};
use crate::{call, crash, hooks};

/// Takes the records of a process that has no folder.
// SAFETY: all zeros is a valid `Status`.
pub static UNWATCHED: Status = unsafe { mem::zeroed() };

/// It is null in a child of `fork`, until that calls the driver.
static STATUS: AtomicPtr<Status> = AtomicPtr::new(ptr::null_mut());
static FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);
/// The folder of all the processes' folders, and the path of the real driver.
static PATHS: OnceLock<(PathBuf, PathBuf)> = OnceLock::new();

/// Starts to watch this process, once. `in_driver` is the address of one of the driver's functions.
///
/// Returns `false` if nothing can be recorded, as in a process that outlives `ze`.
pub fn start(in_driver: usize) -> bool {
    static STARTED: OnceLock<bool> = OnceLock::new();
    extern "C" fn after_fork() {
        STATUS.store(ptr::null_mut(), Release);
        call::forget_entry();
    }
    *STARTED.get_or_init(|| {
        let shim = library_at(start as *const () as usize);
        PATHS.get_or_init(|| (shim.with_file_name(PROCESSES), library_at(in_driver)));
        let is_watched = !ptr::eq(status(), &UNWATCHED);
        if is_watched {
            // SAFETY: the handler only writes to two variables.
            unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
            crash::install(in_driver);
        }
        is_watched
    })
}

/// This process's status, which is created if there is none.
pub fn status() -> &'static Status {
    let mut folder = lock(&FOLDER);
    if let Some(status) = existing_status() {
        return status;
    }
    let (path, status) = create().ok().unzip();
    let status = status.unwrap_or(&UNWATCHED);
    *folder = path;
    STATUS.store(ptr::from_ref(status).cast_mut(), Release);
    drop(folder);
    hooks::forget_records();
    status
}

/// This process's status, if it has one. A signal handler can call this.
pub fn existing_status() -> Option<&'static Status> {
    // SAFETY: the pointer is null, or to a mapping that this process never unmaps.
    unsafe { STATUS.load(Acquire).as_ref() }
}

fn create() -> io::Result<(PathBuf, &'static Status)> {
    let (processes, driver) = PATHS.get().ok_or(io::ErrorKind::NotFound)?;
    // An id alone is not unique, because a process can replace itself with another program.
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let folder = processes.join(format!("{}-{}", time.as_nanos(), process::id()));
    fs::create_dir(&folder)?;
    let program = env::args_os().next().unwrap_or_default();
    let names = [&*program, driver.file_name().unwrap_or_default()];
    fs::write(
        folder.join(file::PROGRAM),
        encode(&names.map(OsStr::as_bytes)),
    )?;

    let (unfinished, len) = (folder.join("unfinished"), size_of::<Status>());
    let mut file = File::create_new(&unfinished)?;
    // A hole in the file would raise SIGBUS once the disk is full.
    file.write_all(&vec![0; len])?;
    // The mapping keeps the lock after the descriptor is closed, until the process ends.
    file.lock()?;
    let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
    // SAFETY: the kernel picks the address. The pages are zeros, which is a valid `Status`, and
    // `after_fork` forgets them in a child, which doesn't inherit them.
    let status = unsafe {
        let start = libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(start, len, libc::MADV_DONTFORK);
        &*start.cast::<Status>()
    };
    status.process.store(process::id(), Relaxed);
    fs::rename(unfinished, folder.join(file::STATUS))?;
    Ok((folder, status))
}

/// The path of a file in this process's folder.
pub fn path_of(name: &str) -> Option<PathBuf> {
    Some(lock(&FOLDER).as_ref()?.join(name))
}

/// Writes a file of fields. If that fails, the report lacks them, and the program is not affected.
pub fn save(name: &str, fields: &[&[u8]]) {
    if let Some(path) = path_of(name) {
        let _ = fs::write(path, encode(fields));
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The path of the library that holds an address.
fn library_at(address: usize) -> PathBuf {
    // SAFETY: all zeros is a valid `Dl_info`, and on success it points to a C string.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut info) == 0 {
            return PathBuf::new();
        }
        let path = Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()));
        fs::canonicalize(path).unwrap_or_else(|_| path.into())
    }
}
