//! Tests of the rules for other crashes and hangs of the worker.

use super::*;
use crate::types::{Frame, StreamActivity};

#[test]
fn a_pointer_of_minus_one_in_the_driver_is_a_bad_pnext() {
    let at = |library: &str, address| {
        let mut report = CrashReport::new(Cause::Signal {
            number: 11,
            name: "SIGSEGV".into(),
            code: Some(1),
            address: Some(address),
        });
        report.backtrace.push(Frame {
            library: library.into(),
            offset: 0,
            symbol: None,
        });
        FakeMachine::healthy().failure(&report)
    };
    assert_only(at("libze_intel_gpu.so.1", u64::MAX), "bad-pnext", "`pNext`");
    assert_eq!(at("libze_intel_gpu.so.1", 0), []);
    assert_eq!(at("app", u64::MAX), []);
}

#[test]
fn an_abort_names_its_file_and_line_in_the_driver() {
    let mut report = signal("SIGABRT");
    report.stdout = "Abort was called at 90 line in file:\n../../source/event/event.cpp\n".into();
    assert_only(
        FakeMachine::healthy().failure(&report),
        "driver-abort",
        "at event.cpp:90",
    );
}

#[test]
fn an_abort_with_no_output_is_recognised_by_its_caller() {
    let from = |caller: &str| {
        let mut report = signal("SIGABRT");
        let frames = ["libc.so.6", caller].map(|library| Frame {
            library: library.into(),
            offset: 0,
            symbol: None,
        });
        report.backtrace = frames.into();
        FakeMachine::healthy().failure(&report)
    };
    assert_only(from("libze_intel_gpu.so.1"), "driver-abort", "assertion");
    assert_eq!(from("libstdc++.so.6"), []);
}

#[test]
fn a_wait_that_never_ends_is_attributed_to_a_kernel_in_flight() {
    let limit = Duration::from_secs(300);
    let mut report = CrashReport::new(Cause::Hang { limit });
    assert_eq!(FakeMachine::healthy().failure(&report), []);
    report.in_flight.push(StreamActivity {
        label: None,
        kernels: vec!["spin".into()],
    });
    assert_only(
        FakeMachine::healthy().failure(&report),
        "endless-kernel",
        "time-outs",
    );
    report.call = Some("zeMemAllocDevice".into());
    assert_eq!(FakeMachine::healthy().failure(&report), []);
}

#[test]
fn a_kill_for_lack_of_memory_suggests_a_cap() {
    assert_only(
        FakeMachine::healthy().failure(&CrashReport::new(Cause::OutOfMemory)),
        "host-memory",
        "cap",
    );
}

#[test]
fn an_abort_for_lack_of_a_compiler_is_not_called_an_internal_error() {
    let mut report = signal("SIGABRT");
    report.stdout =
        "Abort was called at 42 line in file:\n./shared/source/built_ins/built_ins.cpp\n".into();
    let fake = FakeMachine::healthy().file("usr/lib/libze_intel_gpu.so.1", "lib\0libigc.so.2\0");
    assert!(assert_only(fake.failure(&report), "no-compiler", "libigc2").certain);
    let fake = fake.file("usr/lib/libigc.so.2", "");
    assert_only(fake.failure(&report), "driver-abort", "built_ins.cpp:42");
}
