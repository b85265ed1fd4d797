//! Each kind of fault, and each way to choose when it fires.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use std::{mem, thread};

use ze_sys::*;

use crate::child;
use crate::support::*;

const FAULTS: &str = "ZE_CPU_FAULTS";

fn set(faults: &str) {
    ze_cpu::set_faults(faults.parse().unwrap());
}

fn run_store() {
    let rig = Rig::new();
    rig.run(rig.store(rig.device_memory(4), 0, 1));
}

#[test]
fn fatal_kinds_kill_the_process_at_a_call_or_in_a_kernel() {
    for (kind, signal) in [
        ("segv", libc::SIGSEGV),
        ("bus", libc::SIGBUS),
        ("ill", libc::SIGILL),
        ("fpe", libc::SIGFPE),
        ("abort", libc::SIGABRT),
    ] {
        for target in ["zeKernelCreate", "kernel:store"] {
            child::dies_of(signal, &[(FAULTS, &format!("{target}={kind}"))], run_store);
        }
    }
}

#[test]
fn bad_accesses_are_real() {
    extern "C" fn exit_with_cause(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes valid information, and `_exit` is safe in a handler.
        unsafe { libc::_exit((*info).si_code) }
    }
    // A raised signal would have the code SI_TKILL.
    const SEGV_ACCERR: c_int = 2;
    for (rule, signal, cause) in [
        ("zeInit=segv", libc::SIGSEGV, SEGV_ACCERR),
        ("zeInit=bus", libc::SIGBUS, libc::BUS_ADRERR),
    ] {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the type that the flag says.
        let body = || unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = exit_with_cause as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &action, null_mut());
            driver();
        };
        if let Some(outcome) = child::run(&[(FAULTS, rule)], body) {
            assert_eq!(outcome.status.code(), Some(cause));
        }
    }
}

#[test]
fn overflow_in_a_kernel_is_on_the_drivers_own_thread() {
    if let Some(outcome) = child::run(&[(FAULTS, "kernel:store=overflow")], run_store) {
        outcome.assert_printed("thread 'ze-cpu queue'");
        outcome.assert_printed("has overflowed its stack");
    }
}

#[test]
fn exit_gives_its_status_and_reports_no_leaks() {
    for (rule, status) in [("zeModuleCreate=exit", 10), ("kernel:store=exit:3", 3)] {
        if let Some(outcome) = child::run(&[(FAULTS, rule), ("ZE_CPU_STRICT", "1")], run_store) {
            assert_eq!(outcome.status.code(), Some(status), "{}", outcome.stderr);
        }
    }
}

#[test]
fn hang_holds_up_its_own_call_or_list_and_nothing_else() {
    child::passes(&[(FAULTS, "kernel:store=hang,zesInit=hang")], || {
        let call = thread::spawn(|| ze!(zesInit(0)));
        let rig = Rig::new();
        let list = rig.immediate(0, 0);
        launch(list, rig.store(rig.device_memory(4), 0, 1));
        assert_eq!(
            ze!(zeCommandListHostSynchronize(list, 100_000_000)),
            ZE_RESULT_NOT_READY
        );
        assert!(!call.is_finished());
        assert_eq!(rig.download::<u8>(rig.upload(b"ok"), 2), b"ok");

        set("zeContextGetStatus=device_lost");
        assert_eq!(
            ze!(zeContextGetStatus(rig.context)),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
        drop(rig);
        assert_eq!(ze_cpu::live_objects().total(), 0);
    });
}

#[test]
fn delay_slows_a_call_that_then_succeeds() {
    child::passes(&[(FAULTS, "zeInit=delay:30")], || {
        let start = Instant::now();
        ok!(zeInit(0));
        assert!(start.elapsed() >= Duration::from_millis(30));
    });
}

#[test]
fn result_codes_come_at_the_nth_use_until_the_faults_are_cleared() {
    child::passes(
        &[(FAULTS, "zeInit#2=not_ready, zeInit#3=0x70000003")],
        || {
            let three = || [(); 3].map(|()| ze!(zeInit(0)).0);
            assert_eq!(three(), [0, 1, 0x7000_0003]);
            assert_eq!(last_error(), "injected fault `zeInit#3=0x70000003`");
            assert_eq!(three(), [0; 3]);
            set("*#2=ZE_RESULT_ERROR_UNKNOWN");
            assert_eq!(ze!(zesInit(0)), ZE_RESULT_SUCCESS);
            assert_eq!(three(), [0x7fff_fffe, 0, 0]);
            set("zeInit=out_of_host_memory");
            assert_eq!(three(), [0x7000_0002; 3]);
            ze_cpu::clear_faults();
            assert_eq!(three(), [0; 3]);
            assert_eq!(ze_cpu::misuses(), []);
        },
    );
}

#[test]
fn faults_from_code_win_over_the_variable() {
    child::passes(&[(FAULTS, "zeInit=abort")], || {
        ze_cpu::clear_faults();
        ok!(zeInit(0));
    });
}

#[test]
fn probability_is_met_and_repeats_with_its_seed() {
    child::passes(&[], || {
        let hits = |seed: u32| {
            set(&format!("zeInit@0.25=unknown,seed={seed}"));
            Vec::from_iter((0..4000).filter(|_| ze!(zeInit(0)) != ZE_RESULT_SUCCESS))
        };
        assert!((900..1100).contains(&hits(1).len()));
        assert_eq!(hits(1), hits(1));
        assert_ne!(hits(1), hits(2));
    });
}

#[test]
fn device_lost_sticks_to_the_context_that_it_hit() {
    for rule in [
        "zeCommandListHostSynchronize#1=device_lost",
        "kernel:store#1=device_lost",
    ] {
        child::passes(&[(FAULTS, rule)], || {
            let rigs = [Rig::new(), Rig::new()];
            let run = |rig: &Rig| rig.run(rig.store(rig.device_memory(4), 0, 1));
            let expected = [ZE_RESULT_ERROR_DEVICE_LOST, ZE_RESULT_SUCCESS];
            assert_eq!(rigs.each_ref().map(run), expected);
            assert_eq!(
                rigs.each_ref()
                    .map(|it| ze!(zeContextGetStatus(it.context))),
                expected
            );
            let (description, cause) = (last_error(), format!("injected fault `{rule}`"));
            assert_eq!(description.lines().next(), Some(&*cause));
        });
    }
}

#[test]
fn small_bar_warns_and_then_kills_a_copy_unless_worked_around() {
    let body = || {
        let rig = Rig::new();
        rig.copy(rig.device_memory(1), rig.device_memory(1), 1);
        eprintln!("a copy on the device passes");
        rig.upload(&[1]);
    };
    let mut variables = vec![(FAULTS, "small_bar"), ("ExperimentalCopyThroughLock", "0")];
    if let Some(outcome) = child::run(&variables, body) {
        outcome.assert_printed("WARNING: Small BAR detected for device ffff:00:00.0\na copy");
        outcome.assert_died_of(libc::SIGBUS);
    }
    variables.push(("NEOReadDebugKeys", "1"));
    child::passes(&variables, body);
}

#[test]
fn mistyped_rule_is_named_and_the_syntax_shown() {
    for (rule, problem) in [
        ("segv", "the rule has no `=`"),
        ("zeInt=segv", "`zeInt` is not a Level Zero function"),
        (
            "zeImageCreate=segv",
            "ze-cpu does not implement `zeImageCreate`",
        ),
        ("zeInit=success", "`success` is not a kind of fault"),
        ("zeInit#0=bus", "`0` is not a count from 1"),
        ("zeInit@NaN=bus", "`NaN` is not a probability from 0 to 1"),
        ("zeInit=delay:1s", "`1s` is not a number of milliseconds"),
        ("zeInit=exit:256", "`256` is not a status from 0 to 255"),
        ("zeInit=drop", "`drop` takes a kernel, with no `#N` or `@P`"),
        ("kernel:=hang", "`kernel:` needs a name"),
        ("seed=x", "`x` is not a seed"),
    ] {
        let error = format!("*=hang,{rule}")
            .parse::<ze_cpu::Faults>()
            .unwrap_err();
        let start = format!("{problem}\n  in:   {rule}\n  help: faults = rule,rule,...\n");
        assert!(error.to_string().starts_with(&start), "{error}");
    }
}

#[test]
fn driver_prints_while_another_thread_holds_stderr() {
    let outcome = child::run(&[("ZE_CPU_SEED", "one")], || {
        act_as_loader();
        let (sender, results) = std::sync::mpsc::channel();
        let _held = std::io::stderr().lock();
        std::thread::spawn(move || sender.send(ze!(zeInit(0))));
        let result = results.recv_timeout(std::time::Duration::from_secs(30));
        assert_eq!(result, Ok(ZE_RESULT_ERROR_INVALID_ARGUMENT));
    });
    if let Some(outcome) = outcome {
        outcome.assert_passed();
        outcome.assert_printed("ZE_CPU_SEED is not valid");
    }
}
