//! A worker's output reaches the application's standard output and error, and its crash reports.

use std::time::Duration;

use ze_safe::{DriverChoice, Kernel, Runtime, Spirv, Stream};
use ze_workspace::Gpu;

use crate::support::*;

/// Runs in the application. Alternates its own output with a kernel's, while holding the lock on
/// standard output.
fn print_in_turns(stream: &Stream, greet: &Kernel) -> ! {
    let _held = std::io::stdout().lock();
    for n in 0..200u32 {
        stream.launch(greet, 1, (n,)).unwrap();
        stream.synchronize_timeout(Duration::from_secs(30)).unwrap();
        println!("after {n}");
    }
    std::process::exit(0)
}

#[track_caller]
fn assert_printed_in_turns(output: &str) {
    let lines = (0..200).map(|n| format!("hello {n} from a kernel\nafter {n}\n"));
    assert!(output.ends_with(&lines.collect::<String>()), "{output}");
}

#[test]
fn kernels_printf_comes_out_before_the_wait_for_it_returns() {
    let output = application(|| {
        let fixture = Fixture::new(cpu());
        let spirv = Spirv::parse(&ze_workspace::kernel_file("greet")).unwrap();
        let greet = fixture
            .context
            .module(&spirv)
            .unwrap()
            .kernel("greet")
            .unwrap();
        // The output must stay in order after a recovery, and after much work that prints nothing.
        fixture.worker().signal(libc::SIGKILL);
        eventually(|| fixture.runtime.health().is_err());
        fixture.runtime.recover().unwrap();
        (0..100).for_each(|_| fixture.work().unwrap());
        print_in_turns(&fixture.stream, &greet)
    })
    .succeeds();
    assert_printed_in_turns(&output);
}

#[test]
fn kernel_may_print_after_the_application_has_closed_its_standard_descriptors() {
    application(|| {
        for descriptor in 0..3 {
            // SAFETY: the standard streams of Rust and C tolerate closed descriptors.
            unsafe { libc::close(descriptor) };
        }
        let gpu = Gpu::of(cpu().spawn().unwrap()).unwrap();
        let greet = gpu.kernel("greet", "greet").unwrap();
        for _ in 0..50 {
            gpu.stream.launch(&greet, 64, (1u32,)).unwrap();
            gpu.stream.synchronize().unwrap();
        }
    })
    .succeeds();
}

#[test]
fn kernels_printf_in_process_does_not_wait_for_the_lock_on_stdout() {
    let output = application(|| {
        let runtime = Runtime::builder().driver(DriverChoice::Cpu).load();
        let gpu = Gpu::of(runtime.unwrap()).unwrap();
        print_in_turns(&gpu.stream, &gpu.kernel("greet", "greet").unwrap())
    })
    .succeeds();
    assert_printed_in_turns(&output);
}

#[test]
fn c_output_just_before_an_abort_is_in_the_report() {
    let output = application(|| {
        let explain_and_abort = |()| -> () {
            // SAFETY: the format is a C string with no conversions.
            unsafe { libc::printf(c"Abort was called at 7 line".as_ptr()) };
            eprint!(" ");
            std::process::abort()
        };
        let report = crashed(ze_isolate::call(explain_and_abort, ()));
        assert_eq!(
            (&*report.stdout, &*report.stderr),
            ("Abort was called at 7 line", " ")
        );
    })
    .succeeds();
    assert!(output.contains("Abort was called at 7 line"));
}

#[test]
fn slow_reader_of_the_output_loses_nothing_and_causes_no_hang() {
    const BYTES: usize = 3 << 20;
    let mut application = application(|| {
        let mut worker = cpu().call_timeout(Some(TIMEOUT)).spawn_worker().unwrap();
        send_to_test("printing", "");
        worker
            .call(|()| print!("{}", "~".repeat(BYTES)), ())
            .unwrap();
        wait_for_test();
    });
    application.expect("printing");
    std::thread::sleep(TIMEOUT + TIMEOUT / 2);
    application.proceed();
    assert_eq!(application.succeeds().matches('~').count(), BYTES);
}
