//! Each way in which a worker can crash produces a report with the right cause and location.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::span;
use ze_safe::{Cause, CrashReport, Error};

use crate::support::*;

/// Injects a fault into `call`, checks that the runtime recovers, and returns the crash report.
fn crash_in(call: &str, kind: &str) -> CrashReport {
    let fixture = Fixture::new(faulty(&format!("{call}={kind}")));
    let report = crashed(fixture.work());
    fixture.runtime.recover().unwrap();
    fixture.work().unwrap();
    report
}

#[test]
fn each_fault_in_a_call_names_its_signal_its_call_and_its_place() {
    let faults = [
        ("segv", "SIGSEGV"),
        ("bus", "SIGBUS"),
        ("ill", "SIGILL"),
        ("fpe", "SIGFPE"),
    ];
    for (kind, signal) in faults {
        let report = crash_in(COPY, kind);
        assert_eq!(signal_of(&report), Some(signal));
        assert!(matches!(report.cause, Cause::Signal { code: Some(_), .. }));
        assert_eq!(report.call.as_deref(), Some(COPY));
        assert_eq!(report.during.as_deref(), Some("upload of 8 bytes"));
        assert!(
            backtrace_contains(&report, "ze_cpu"),
            "{:?}",
            report.backtrace
        );
        assert!(backtrace_contains(&report, "ze_isolate::worker"));
    }
}

#[test]
fn abort_is_reported_at_its_caller() {
    let report = crash_in(LAUNCH, "abort");
    assert_eq!(signal_of(&report), Some("SIGABRT"));
    assert!(report.backtrace[0].library.starts_with("libc.so"));
    assert!(!report.to_string().contains("libc.so"), "{report}");
}

#[test]
fn stack_overflow_is_distinguished_from_other_faults() {
    let report = crash_in(LAUNCH, "overflow");
    assert_eq!(report.cause, Cause::StackOverflow);
    assert_eq!(report.call.as_deref(), Some(LAUNCH));
}

#[test]
fn exit_in_the_driver_gives_its_status_even_if_that_is_success() {
    for expected in [0, 10] {
        let report = crash_in(LAUNCH, &format!("exit:{expected}"));
        assert!(matches!(report.cause, Cause::Exit { status, .. } if status == expected));
        assert_eq!(report.call.as_deref(), Some(LAUNCH));
        assert!(
            backtrace_contains(&report, "ze_cpu"),
            "{:?}",
            report.backtrace
        );
    }
}

#[test]
fn fault_on_the_drivers_own_thread_names_the_kernel_in_flight() {
    let report = crash_in("kernel:saxpy", "segv");
    assert_eq!(signal_of(&report), Some("SIGSEGV"));
    assert_eq!(report.call, None);
    assert_eq!(report.in_flight[0].kernels, ["saxpy"]);
    assert!(
        backtrace_contains(&report, "ze_cpu"),
        "{:?}",
        report.backtrace
    );
}

#[test]
fn overflow_on_the_drivers_own_thread_is_reported_with_a_backtrace() {
    let report = crash_in("kernel:saxpy", "overflow");
    assert_eq!(report.cause, Cause::StackOverflow);
    assert_eq!(report.call, None);
    assert!(
        backtrace_contains(&report, "ze_cpu"),
        "{:?}",
        report.backtrace
    );
}

#[test]
fn overflow_on_a_thread_with_no_signal_stack_is_a_likely_cause() {
    let on_new_thread = |()| std::thread::spawn(overflow_stack).join().is_ok();
    let report = crashed(ze_isolate::call(on_new_thread, ()));
    assert_eq!(signal_of(&report), Some("SIGSEGV"));
    assert!(report.to_string().contains("ran out of stack"), "{report}");
}

#[test]
fn signal_stacks_are_freed_when_the_drivers_threads_exit() {
    let fixture = Fixture::new(cpu());
    let mappings = || fixture.worker().read("maps").lines().count();
    let before = mappings();
    (0..200).for_each(|_| fixture.context.stream().unwrap().synchronize().unwrap());
    assert!(mappings() < before + 100);
}

#[test]
fn kill_from_outside_is_noticed_with_no_call_waiting() {
    for (signal, name) in [(libc::SIGKILL, "SIGKILL"), (libc::SIGTERM, "SIGTERM")] {
        let fixture = Fixture::new(cpu());
        fixture.worker().signal(signal);
        eventually(|| fixture.runtime.health().is_err());
        let text = crashed(fixture.work()).to_string();
        assert!(
            text.starts_with(&format!("the GPU worker was killed by {name}")),
            "{text}"
        );
    }
}

#[test]
fn crash_during_start_up_is_the_error_of_spawn() {
    let report = crashed(faulty("*=segv").spawn());
    assert!(report.call.is_some_and(|call| call.starts_with("zeInit")));
    assert_eq!(report.during.as_deref(), Some("start-up"));
}

#[test]
fn crash_during_shutdown_goes_to_tracing() {
    application(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        drop(Fixture::new(cpu().on_start(|start| {
            if !start.is_for_builds() {
                start.env("ZE_CPU_FAULTS", "zeContextDestroy=bus");
            }
        })));
        let crash = "crashed with SIGBUS in zeContextDestroy";
        eventually(|| EVENTS.lock().unwrap().contains(crash));
        assert!(EVENTS.lock().unwrap().contains("the worker is ready"));
    })
    .succeeds();
}

#[test]
fn report_reads_like_a_compilers_error_and_survives_json() {
    let fixture = Fixture::new(faulty(&format!("{LAUNCH}=bus")));
    fixture.stream.set_label("decoder");
    let error = fixture.work().unwrap_err();
    let text = error.to_string();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[0],
        format!("the GPU driver crashed with SIGBUS in {LAUNCH}")
    );
    assert!(
        lines[1].starts_with("  at:     supervision-") && lines[1].ends_with("ze-cpu 0)"),
        "{text}"
    );
    assert_eq!(lines[2], "  during: launch of `saxpy` on \"decoder\"");

    let report = error.report().unwrap();
    assert!(
        report
            .last_commands
            .iter()
            .any(|it| it.starts_with("upload of 8 bytes"))
    );
    let copy: Error = serde_json::from_str(&serde_json::to_string(&error).unwrap()).unwrap();
    assert_eq!(copy.to_string(), text);
    assert_eq!(copy.report().unwrap().backtrace, report.backtrace);
}

#[test]
fn a_label_that_is_set_during_a_recovery_is_in_the_next_report() {
    let fault = format!("{LAUNCH}=bus");
    let fixture = Fixture::new(cpu().env("ZE_CPU_FAULTS", fault));
    let stream = Arc::new(fixture.context.stream().unwrap());
    let buffer = fixture.context.device_buffer::<f32>(1).unwrap();
    let calls = AtomicU32::new(0);
    let labelled = Arc::downgrade(&stream);
    let fill = move |_, _: &mut [f32]| {
        let label = format!("call {}", calls.fetch_add(1, Relaxed));
        labelled.upgrade().unwrap().set_label(&label);
        Ok(())
    };
    stream.write_with(&buffer, fill).unwrap();
    crashed(fixture.work());
    fixture.runtime.recover().unwrap();

    let launched = stream.launch(&fixture.saxpy, 1, (1.0f32, &buffer, &buffer, 1u32));
    let report = crashed(launched.and_then(|()| stream.synchronize()));
    assert_eq!(report.during.unwrap(), "launch of `saxpy` on \"call 1\"");
}

#[inline(never)]
fn write_to(address: usize) {
    // SAFETY: none. This runs in a worker, to crash it.
    unsafe { libc::time(std::ptr::without_provenance_mut(address)) };
}

#[test]
fn offsets_are_those_that_addr2line_takes() {
    let report = crashed(ze_isolate::call(write_to, 24));
    assert!(matches!(
        report.cause,
        Cause::Signal {
            address: Some(24),
            code: Some(1),
            ..
        }
    ));
    let ours = |frame: &&ze_safe::Frame| frame.library.starts_with("supervision-");
    let frame = report.backtrace.iter().find(ours).unwrap();
    assert_eq!(
        frame.symbol.as_deref(),
        Some("supervision::crashes::write_to")
    );
    if has_tool("addr2line") {
        let mut command = Command::new("addr2line");
        command.arg("-fe").arg(std::env::current_exe().unwrap());
        let output = command
            .arg(format!("{:#x}", frame.offset))
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("write_to"));
    }
}

#[test]
fn jump_to_an_unmapped_address_is_reported_though_the_stack_cannot_be_walked() {
    let jump = |address: usize| {
        // SAFETY: none. This runs in a worker, to crash it.
        unsafe { std::mem::transmute::<usize, fn()>(address)() }
    };
    let report = crashed(ze_isolate::call(jump, 16));
    assert!(matches!(
        report.cause,
        Cause::Signal {
            address: Some(16),
            ..
        }
    ));
    assert_eq!(report.backtrace[0].to_string(), "?+0x10");
}

static EVENTS: Mutex<String> = Mutex::new(String::new());

/// A `tracing` subscriber that appends the events of `ze_isolate` to [`EVENTS`].
struct Recorder;

impl tracing::Subscriber for Recorder {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "ze_isolate"
    }
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(
            &mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                EVENTS.lock().unwrap().push_str(&format!("{value:?}\n"));
            },
        );
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
