//! Walks this thread's stack with the unwinder that Rust's panics use.

use std::ffi::{c_int, c_void};

/// The callback that `_Unwind_Backtrace` calls for each frame. A non-zero result stops the walk.
type Step = extern "C" fn(frame: *mut c_void, argument: *mut c_void) -> c_int;
type Visit<'a> = &'a mut dyn FnMut(u64) -> bool;

unsafe extern "C" {
    fn _Unwind_Backtrace(step: Step, argument: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, interrupted: *mut c_int) -> usize;
}

/// Calls `visit` with an address in each frame's current instruction, innermost first, until it
/// returns `false`. The walk passes through signal frames, and allocates nothing.
pub fn walk(mut visit: Visit<'_>) {
    extern "C" fn step(frame: *mut c_void, visit: *mut c_void) -> c_int {
        let mut interrupted = 0;
        // SAFETY: the unwinder passes a live frame, and the argument that `walk` gave it.
        let (address, visit) = unsafe {
            let address = _Unwind_GetIPInfo(frame, &mut interrupted);
            (address as u64, &mut *visit.cast::<Visit<'_>>())
        };
        // A return address is just after its call instruction, so it may belong to the next source
        // line or function. Subtract one, unless a signal interrupted this frame.
        let go_on = address != 0 && visit(address - u64::from(interrupted == 0));
        c_int::from(!go_on)
    }
    // SAFETY: the argument of `step` points to a `Visit`, which outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// The instruction and stack pointers of the code that a signal interrupted.
pub fn registers(context: &libc::ucontext_t) -> Option<(u64, u64)> {
    let machine = &context.uc_mcontext;
    cfg_select! {
        target_arch = "x86_64" => {
            let register = |index: c_int| machine.gregs[index as usize].cast_unsigned();
            Some((register(libc::REG_RIP), register(libc::REG_RSP)))
        }
        target_arch = "aarch64" => Some((machine.pc, machine.sp)),
        _ => None,
    }
}
