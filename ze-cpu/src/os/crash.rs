//! Crashes the process with real hardware faults. A signal from `raise` has no fault address and
//! comes from the C library, so it would not test a crash handler the way that a driver's bad
//! access does.

use std::ffi::c_int;
use std::hint::black_box;
use std::{process, ptr};

use super::Mapping;

pub(crate) fn segv() -> ! {
    if let Ok(page) = Mapping::reserve(1) {
        touch(&page);
    }
    raise(libc::SIGSEGV)
}

pub(crate) fn bus() -> ! {
    if let Ok(mut page) = Mapping::reserve(1)
        && page.commit_beyond_end_of_file().is_ok()
    {
        touch(&page);
    }
    raise(libc::SIGBUS)
}

pub(crate) fn illegal_instruction() -> ! {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction only traps.
    unsafe {
        std::arch::asm!("ud2");
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction only traps.
    unsafe {
        std::arch::asm!("udf #0");
    }
    raise(libc::SIGILL)
}

pub(crate) fn divide_by_zero() -> ! {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction traps, and uses only the registers named.
    unsafe {
        std::arch::asm!("div {0:e}", in(reg) 0, inout("eax") 1 => _, inout("edx") 0 => _);
    }
    raise(libc::SIGFPE)
}

pub(crate) fn overflow_stack() -> ! {
    fn descend(above: &[u8; 1024]) {
        let frame = black_box(*above);
        if black_box(true) {
            descend(&frame);
        }
        black_box(&frame);
    }
    descend(&[0; 1024]);
    raise(libc::SIGSEGV)
}

fn touch(page: &Mapping) {
    // SAFETY: the page is ours, and the write traps.
    unsafe { ptr::with_exposed_provenance_mut::<u8>(page.address()).write_volatile(0) };
}

/// The fallback for when the real fault can't be set up.
fn raise(signal: c_int) -> ! {
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
    process::abort()
}
