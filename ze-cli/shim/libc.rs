// The part of the `libc` crate that the shim uses, for 64-bit Linux with glibc. The values are
// those of x86-64 and AArch64.

pub const SIGILL: i32 = 4;
pub const SIGTRAP: i32 = 5;
pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGFPE: i32 = 8;
pub const SIGSEGV: i32 = 11;
pub const SIGSYS: i32 = 31;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;
pub const SI_KERNEL: i32 = 0x80;
pub const SA_SIGINFO: i32 = 4;
pub const SA_ONSTACK: i32 = 0x0800_0000;
pub const SA_RESETHAND: i32 = i32::MIN;
pub const PROT_READ: i32 = 1;
pub const PROT_WRITE: i32 = 2;
pub const MAP_SHARED: i32 = 1;
pub const MAP_FAILED: *mut std::ffi::c_void = !0 as _;
pub const MADV_DONTFORK: i32 = 10;
pub const RTLD_NEXT: *mut std::ffi::c_void = !0 as _;
pub const REG_RSP: i32 = 15;
pub const REG_RIP: i32 = 16;
pub const SYS_gettid: i64 = if cfg!(target_arch = "x86_64") { 186 } else { 178 };

#[derive(Clone, Copy)]
#[repr(C)]
pub struct sigaction {
    pub sa_sigaction: usize,
    pub sa_mask: [u64; 16],
    pub sa_flags: i32,
    pub sa_restorer: usize,
}

/// Only the start of the structure.
#[repr(C)]
pub struct siginfo_t {
    pub si_signo: i32,
    pub si_errno: i32,
    pub si_code: i32,
    /// The address of a fault, or the ids of the sending process and its user.
    source: usize,
}

impl siginfo_t {
    pub unsafe fn si_addr(&self) -> *mut std::ffi::c_void {
        self.source as _
    }

    pub unsafe fn si_pid(&self) -> i32 {
        self.source as i32
    }
}

/// Only the start of the structure.
#[repr(C)]
pub struct ucontext_t {
    head: [u64; if cfg!(target_arch = "x86_64") { 5 } else { 22 }],
    pub uc_mcontext: mcontext_t,
}

#[cfg(target_arch = "x86_64")]
#[repr(C)]
pub struct mcontext_t {
    pub gregs: [i64; 23],
}

#[cfg(not(target_arch = "x86_64"))]
#[repr(C)]
pub struct mcontext_t {
    fault_address_and_registers: [u64; 32],
    pub sp: u64,
    pub pc: u64,
}

#[repr(C)]
pub struct Dl_info {
    pub dli_fname: *const std::ffi::c_char,
    rest: [usize; 3],
}

type Pointer = *mut std::ffi::c_void;
type ForkHandler = Option<unsafe extern "C" fn()>;

unsafe extern "C" {
    pub fn __errno_location() -> *mut i32;
    pub fn dladdr(address: *const std::ffi::c_void, info: *mut Dl_info) -> i32;
    pub fn dlsym(library: Pointer, name: *const std::ffi::c_char) -> Pointer;
    pub fn madvise(start: Pointer, len: usize, advice: i32) -> i32;
    pub fn mmap(start: Pointer, len: usize, access: i32, flags: i32, fd: i32, at: i64) -> Pointer;
    pub fn pthread_atfork(before: ForkHandler, parent: ForkHandler, child: ForkHandler) -> i32;
    pub fn raise(signal: i32) -> i32;
    pub fn sigaction(signal: i32, new: *const sigaction, old: *mut sigaction) -> i32;
    pub fn syscall(number: i64, ...) -> i64;
}
