//! Everything that needs the operating system directly.

pub(crate) mod crash;
mod mapping;
mod output;
mod shared;

use std::mem;

use rustix::time::{ClockId, clock_gettime};

pub(crate) use mapping::{Mapping, memory_file, page_size, zero_lazily};
pub(crate) use output::{write_stderr, write_stdout};
pub(crate) use shared::{SharedPages, discard_shared, map_file, unmap_shared};

/// The clock that Intel's driver gives as the host timestamp.
pub(crate) fn host_nanoseconds() -> u64 {
    let time = clock_gettime(ClockId::MonotonicRaw);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The sizes of the CPU's data caches, as far as the C library knows them, from the first level on.
pub(crate) fn cache_sizes() -> Vec<usize> {
    let levels = [
        libc::_SC_LEVEL1_DCACHE_SIZE,
        libc::_SC_LEVEL2_CACHE_SIZE,
        libc::_SC_LEVEL3_CACHE_SIZE,
    ];
    // SAFETY: `sysconf` has no preconditions.
    let sizes = levels.map(|level| unsafe { libc::sysconf(level) });
    let known = sizes.into_iter().filter(|&size| size > 0);
    known.map(|size| size as usize).collect()
}

/// Makes `dlclose` leave this library mapped. Loaders unload their drivers, but this driver's
/// threads may still be running its code.
pub(crate) fn keep_library_loaded() {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` gives a name that is a C string. With
    // `RTLD_NOLOAD`, `dlopen` runs no code.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(keep_library_loaded as *const _, &mut info) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(info.dli_fname, flags);
        }
    }
}
