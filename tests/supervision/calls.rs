//! Tests of `call` and `Worker`, which run the user's own functions in a worker.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ze_isolate::{Builder, call};
use ze_safe::{Cause, Error};

use crate::support::*;

static COUNTER: AtomicU32 = AtomicU32::new(0);

fn count((): ()) -> u32 {
    COUNTER.fetch_add(1, Relaxed) + 1
}

fn abort((): ()) {
    std::process::abort();
}

#[test]
fn function_runs_in_another_process_on_serde_values() {
    let words = |text: String| {
        let lengths = text.split(' ').map(|word| (word.to_owned(), word.len()));
        (std::process::id(), lengths.collect::<BTreeMap<_, _>>())
    };
    let (process, lengths) = call(words, "ab c".into()).unwrap();
    assert_ne!(process, std::process::id());
    assert_eq!(lengths, [("ab".into(), 2), ("c".into(), 1)].into());
}

#[test]
fn reusable_worker_keeps_its_statics_until_it_dies() {
    let mut worker = Builder::new().spawn_worker().unwrap();
    let first = Process(worker.id());
    assert_eq!([(); 2].map(|()| worker.call(count, ()).unwrap()), [1, 2]);
    assert_eq!(signal_of(&crashed(worker.call(abort, ()))), Some("SIGABRT"));
    assert_eq!(worker.call(count, ()).unwrap(), 1);

    let second = Process(worker.id());
    drop(worker);
    eventually(|| first.is_gone() && second.is_gone());
}

#[test]
fn death_between_calls_is_reported_rather_than_silently_losing_the_statics() {
    let mut worker = Builder::new().spawn_worker().unwrap();
    let process = Process(worker.id());
    process.signal(libc::SIGKILL);
    eventually(|| process.is_gone());
    assert_eq!(signal_of(&crashed(worker.call(count, ()))), Some("SIGKILL"));
    assert_eq!(worker.call(count, ()).unwrap(), 1);
}

#[test]
fn panic_gives_its_message_and_place() {
    #[inline(never)]
    fn give_up(number: u32) {
        panic!("no luck with {number}");
    }
    let report = crashed(call(give_up, 13));
    let Cause::Panic { message, .. } = &report.cause else {
        panic!("{report}");
    };
    assert!(
        message.starts_with("no luck with 13\nat tests/supervision/calls.rs:"),
        "{message}"
    );
    let first = report.backtrace[0].symbol.as_ref().unwrap();
    assert!(first.ends_with("give_up"), "{:?}", report.backtrace);
}

#[test]
fn panic_that_the_function_catches_is_no_crash() {
    let catch = |()| std::panic::catch_unwind(|| panic!("caught")).is_err();
    assert!(call(catch, ()).unwrap());
}

#[test]
fn panic_that_ends_in_an_abort_leaves_its_message() {
    extern "C" fn callback() {
        panic!("in a callback");
    }
    let report = crashed(call(|()| callback(), ()));
    assert!(report.stderr.contains("in a callback"), "{}", report.stderr);
}

#[test]
fn exit_of_a_workers_forked_child_is_not_reported_as_a_crash() {
    let fork_and_exit = |()| {
        let mut status = 0;
        // SAFETY: the child only exits, and `status` is valid for the write.
        unsafe {
            match libc::fork() {
                0 => libc::exit(5),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        libc::WEXITSTATUS(status)
    };
    let mut worker = Builder::new().spawn_worker().unwrap();
    assert_eq!(worker.call(fork_and_exit, ()).unwrap(), 5);
    assert_eq!(signal_of(&crashed(worker.call(abort, ()))), Some("SIGABRT"));
}

#[test]
fn panic_in_a_raw_function_on_a_stream_is_a_crash() {
    let fixture = Fixture::new(cpu());
    // SAFETY: the function uses nothing that it is given.
    unsafe { fixture.stream.run_raw(|_| panic!("raw"), &[], &[]) }.unwrap();
    let report = crashed(fixture.stream.synchronize());
    assert!(matches!(report.cause, Cause::Panic { .. }), "{report}");
}

#[test]
fn function_that_never_returns_is_hung() {
    let mut worker = Builder::new()
        .call_timeout(Some(TIMEOUT))
        .spawn_worker()
        .unwrap();
    let report = hung(worker.call(std::thread::sleep, Duration::MAX));
    assert!(
        backtrace_contains(&report, "sleep"),
        "{:?}",
        report.backtrace
    );
}

#[test]
fn function_in_a_shared_library_is_refused_and_changes_nothing() {
    // SAFETY: `dlsym` gets a C string. The function is never called.
    let outside = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"getppid".as_ptr()) };
    // SAFETY: as above.
    let function = unsafe { std::mem::transmute::<*mut libc::c_void, fn(())>(outside) };
    assert!(matches!(call(function, ()), Err(Error::Unsupported { .. })));

    let fixture = Fixture::new(cpu());
    let x = fixture.stream.upload(&[1u8]).unwrap();
    // SAFETY: as above.
    let refused = unsafe {
        let function = std::mem::transmute::<*mut libc::c_void, ze_safe::raw::RawFn>(outside);
        fixture.stream.run_raw(function, &[&x], &[])
    };
    assert!(matches!(refused, Err(Error::Unsupported { .. })));
    assert_eq!(fixture.stream.download(&x).unwrap(), [1]);
    fixture.runtime.health().unwrap();
}

#[test]
fn value_that_cannot_be_serialized_is_an_error_and_not_a_crash() {
    let mut worker = Builder::new().spawn_worker().unwrap();
    let there = worker.call(|_: serde_json::Value| (), true.into());
    let back = worker.call(|()| serde_json::Value::Null, ()).map(drop);
    for result in [there, back] {
        assert!(matches!(result, Err(Error::Invalid { .. })), "{result:?}");
    }
}

static CONSTRUCTED: AtomicU32 = AtomicU32::new(0);

/// A constructor such as a C++ compiler emits for a static object.
#[used]
// SAFETY: glibc calls each pointer in this section as a C function.
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        CONSTRUCTED.fetch_add(1, Relaxed);
        if std::env::var_os("ZE_TEST_CONSTRUCTOR_ABORTS").is_some() {
            std::process::abort();
        }
    }
    construct
};

#[test]
fn constructors_run_once_before_the_first_function() {
    let mut worker = Builder::new().spawn_worker().unwrap();
    for _ in 0..2 {
        assert_eq!(worker.call(|()| CONSTRUCTED.load(Relaxed), ()).unwrap(), 1);
    }
}

#[test]
fn constructors_run_in_a_runtimes_worker_only_for_a_raw_call() {
    let fixture = Fixture::new(cpu().env("ZE_TEST_CONSTRUCTOR_ABORTS", "1"));
    fixture.work().unwrap();
    // SAFETY: the function does nothing.
    unsafe { fixture.stream.run_raw(|_| Ok(()), &[], &[]) }.unwrap();
    let report = crashed(fixture.stream.synchronize());
    assert_eq!(signal_of(&report), Some("SIGABRT"));
    assert_eq!(report.during.as_deref(), Some("raw call"));
}
