//! Moves a thread to another CPU core.

use rustix::thread::{
    CpuSet, SecureComputingMode, sched_getaffinity, sched_getcpu, sched_setaffinity,
    secure_computing_mode,
};

/// Moves this thread to another core in its affinity mask, if there is one, and then restores the
/// mask.
///
/// This does nothing under a seccomp filter. A filter may kill the process for calling
/// `sched_setaffinity`, as systemd's `~@resources` does, and a process can't query its filter.
#[cold]
pub fn move_to_another_core() {
    if secure_computing_mode() != Ok(SecureComputingMode::Disabled) {
        return;
    }
    let Ok(allowed) = sched_getaffinity(None) else {
        return;
    };
    let (mut others, here) = (allowed, sched_getcpu());
    if here < CpuSet::MAX_CPU {
        others.unset(here);
    }
    if others.count() > 0 && sched_setaffinity(None, &others).is_ok() {
        restore(&allowed);
    }
}

/// Linux remembers the mask that a thread has asked for, and applies it to any cpuset that the thread
/// gets later. So this asks for every core, unless that would give the thread more than it had.
fn restore(allowed: &CpuSet) {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
    let given = sched_setaffinity(None, &all).and_then(|()| sched_getaffinity(None));
    if given.as_ref() != Ok(allowed) {
        let _ = sched_setaffinity(None, allowed);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::thread;

    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

    use super::*;

    fn keeps_its_affinity() -> bool {
        let before = sched_getaffinity(None).unwrap();
        move_to_another_core();
        sched_getaffinity(None).unwrap() == before
    }

    #[test]
    fn thread_moves_and_may_still_use_all_its_cores() {
        assert!(keeps_its_affinity());
        let is_filtered = secure_computing_mode() != Ok(SecureComputingMode::Disabled);
        if is_filtered || sched_getaffinity(None).unwrap().count() < 2 {
            let why = "skipped the move to another core: it needs two cores and no seccomp filter";
            return writeln!(io::stderr(), "{why}").unwrap();
        }
        // The scheduler may move the thread too, but only now and then.
        let moves = (0..40).filter(|_| {
            let before = sched_getcpu();
            move_to_another_core();
            sched_getcpu() != before
        });
        assert!(moves.count() > 20);
    }

    #[test]
    fn affinity_is_left_alone_under_a_seccomp_filter() {
        let filtered = thread::spawn(|| {
            let step = |code: u32, k, jf| sock_filter {
                code: code as u16,
                jt: 0,
                jf,
                k,
            };
            let mut steps = [
                step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
                step(BPF_JMP | BPF_JEQ, libc::SYS_sched_setaffinity as u32, 1),
                step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
                step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            ];
            let program = sock_fprog {
                len: steps.len() as u16,
                filter: steps.as_mut_ptr(),
            };
            rustix::thread::set_no_new_privs(true).unwrap();
            // SAFETY: the program outlives the call, and binds only this thread.
            let set =
                unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
            assert_eq!(set, 0);
            keeps_its_affinity()
        });
        assert!(filtered.join().unwrap());
    }
}
