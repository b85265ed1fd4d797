//! This process's executable, as it lies in memory.

use std::ffi::{c_int, c_void};
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The executable that is running, even if its file has been replaced or deleted.
pub const PATH: &str = "/proc/self/exe";

/// What to start for another process of this executable.
///
/// Under valgrind, [`PATH`] is valgrind to all calls but `open` and `readlink`.
pub fn program() -> PathBuf {
    let identity = |found: io::Result<Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    let ours = identity(File::open(PATH).and_then(|it| it.metadata()));
    let is_ours = |path: &Path| ours.is_some() && identity(path.metadata()) == ours;
    match fs::read_link(PATH) {
        Ok(named) if !is_ours(PATH.as_ref()) && is_ours(&named) => named,
        _ => PATH.into(),
    }
}

#[derive(Default)]
struct Executable {
    load_bias: usize,
    code: Vec<Range<usize>>,
}

static EXECUTABLE: LazyLock<Executable> = LazyLock::new(|| {
    let mut executable = Executable::default();
    // SAFETY: the callback takes its last argument for an `Executable`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read_first_object), (&raw mut executable).cast()) };
    executable
});

unsafe extern "C" fn read_first_object(
    object: *mut libc::dl_phdr_info,
    _size: usize,
    executable: *mut c_void,
) -> c_int {
    // SAFETY: glibc describes a loaded object, with that many headers, and passes `executable` through.
    let (object, headers, executable) = unsafe {
        let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
        (&*object, headers, &mut *executable.cast::<Executable>())
    };
    executable.load_bias = object.dlpi_addr as usize;
    for header in headers {
        if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0 {
            let start = executable.load_bias + header.p_vaddr as usize;
            executable.code.push(start..start + header.p_memsz as usize);
        }
    }
    1
}

/// A name for a function that holds in every process of this executable, or `None` if the function
/// lies in a shared library.
pub fn offset_of(function: usize) -> Option<usize> {
    let inside = EXECUTABLE.code.iter().any(|code| code.contains(&function));
    inside.then(|| function - EXECUTABLE.load_bias)
}

/// The reverse of [`offset_of`].
pub fn function_at(offset: usize) -> *const () {
    std::ptr::with_exposed_provenance(EXECUTABLE.load_bias + offset)
}

/// Whether the program is setuid, setgid or has file capabilities, or is the child of such a one.
pub fn is_privileged() -> bool {
    auxiliary(libc::AT_SECURE) != 0
}

/// Whether the program has rights that it owes to its own file, rather than to its parent.
pub fn grants_privileges() -> bool {
    let sets_id = |mode| mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    is_privileged()
        && (rustix::fs::stat(PATH).map_or(true, |it| sets_id(it.st_mode))
            || rustix::fs::getxattr(PATH, "security.capability", &mut [0u8; 64]).is_ok())
}

/// Whether the kernel started the program through a dynamic linker. It didn't if the program is
/// static, or was run as `ld.so ./program`.
pub fn has_interpreter() -> bool {
    auxiliary(libc::AT_BASE) != 0
}

fn auxiliary(key: libc::c_ulong) -> libc::c_ulong {
    // SAFETY: any key may be asked for.
    unsafe { libc::getauxval(key) }
}
