//! Facts about this process's executable: its path, where its code is loaded, and its privileges.

use std::ffi::{c_int, c_void};
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::elf;

/// The executable that is running, even if its file has been replaced or deleted.
pub const PATH: &str = "/proc/self/exe";

/// The path to run in order to start another process of this executable.
///
/// That is normally [`PATH`]. Under valgrind, however, that path refers to valgrind itself in every
/// system call but `open` and `readlink`, so the link's target is used instead.
pub fn program() -> PathBuf {
    let identity = |found: io::Result<Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    let ours = identity(File::open(PATH).and_then(|it| it.metadata()));
    let is_ours = |path: &Path| ours.is_some() && identity(path.metadata()) == ours;
    match fs::read_link(PATH) {
        Ok(named) if !is_ours(PATH.as_ref()) && is_ours(&named) => named,
        _ => PATH.into(),
    }
}

/// Where the executable is loaded in this process.
#[derive(Default)]
struct Executable {
    /// The difference between an address in memory and the same address in the ELF file.
    load_bias: usize,
    /// The address ranges of the executable segments.
    code: Vec<Range<usize>>,
    /// The addresses of the `.init_array` section. This is empty in a static executable.
    constructors: Range<usize>,
}

static EXECUTABLE: LazyLock<Executable> = LazyLock::new(|| {
    let mut executable = Executable::default();
    // SAFETY: the callback's last argument points to an `Executable`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read_first_object), (&raw mut executable).cast()) };
    executable
});

/// A `dl_iterate_phdr` callback that reads the first object, which is the executable, and then
/// stops.
///
/// # Safety
/// `object` must come from glibc, and `executable` must point to an `Executable`.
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
        } else if header.p_type == libc::PT_DYNAMIC {
            let start =
                std::ptr::with_exposed_provenance(executable.load_bias + header.p_vaddr as usize);
            let count = header.p_memsz as usize / size_of::<[usize; 2]>();
            // SAFETY: the dynamic section is loaded, and is an array of tags and values, each a word.
            let entries = unsafe { std::slice::from_raw_parts::<[usize; 2]>(start, count) };
            let value = |tag| {
                entries
                    .iter()
                    .find(|it| it[0] == tag as usize)
                    .map_or(0, |it| it[1])
            };
            let first = executable.load_bias + value(elf::DT_INIT_ARRAY);
            executable.constructors = first..first + value(elf::DT_INIT_ARRAYSZ);
        }
    }
    1
}

/// The addresses of the executable's array of ELF constructors.
pub fn constructors() -> Range<usize> {
    EXECUTABLE.constructors.clone()
}

/// Converts a function's address to an offset that is the same in every process of this executable.
/// Returns `None` if the function is in a shared library.
pub fn offset_of(function: usize) -> Option<usize> {
    let inside = EXECUTABLE.code.iter().any(|code| code.contains(&function));
    inside.then(|| function - EXECUTABLE.load_bias)
}

/// The reverse of [`offset_of`].
pub fn function_at(offset: usize) -> *const () {
    std::ptr::with_exposed_provenance(EXECUTABLE.load_bias + offset)
}

/// Whether the program is setuid or setgid, has file capabilities, or was started by such a
/// program.
pub fn is_privileged() -> bool {
    auxiliary(libc::AT_SECURE) != 0
}

/// Whether the program gained privileges from its own file, rather than inheriting them.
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

/// Reads a value from the ELF auxiliary vector.
fn auxiliary(key: libc::c_ulong) -> libc::c_ulong {
    // SAFETY: any key may be asked for.
    unsafe { libc::getauxval(key) }
}
