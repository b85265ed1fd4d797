//! The profiler: what a trace and a table hold, and when a file is written.

#![allow(unsafe_code, reason = "`run_raw` is unsafe")]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use ze_safe::raw::RawCall;
use ze_safe::{DriverChoice, Engine, Error, Grid, Profile, Result};
use ze_sys::*;
use ze_workspace::{
    Gpu, Mode, alone, assert_error, eventually, executes, in_both_modes, skip, stall_worker,
    test_driver,
};

use crate::crash::crash;
use crate::{KERNELS, count_up};

/// A span of a trace, with its times in nanoseconds.
#[derive(Debug)]
struct Span {
    name: String,
    process: String,
    track: String,
    start: u64,
    end: u64,
    args: Value,
}

/// Returns the spans of a trace in the order in which they were written, each marked moment included.
fn spans(trace: &str) -> Vec<Span> {
    let events: Vec<Value> = serde_json::from_str(trace).unwrap();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let name_of = |kind: &str, key: &str, event: &Value| {
        let names = |it: &&Value| it["name"] == kind && it[key] == event[key];
        let found = events.iter().find(names);
        found.map_or_else(String::new, |it| text(&it["args"]["name"]))
    };
    let nanos = |value: &Value| (value.as_f64().unwrap_or(0.0) * 1e3).round() as u64;
    let starts = events
        .iter()
        .filter(|it| it["ph"] != "M" && it["ph"] != "e");
    let span = |event: &Value| Span {
        name: text(&event["name"]),
        process: name_of("process_name", "pid", event),
        track: name_of("thread_name", "tid", event),
        start: nanos(&event["ts"]),
        end: nanos(&event["ts"]) + nanos(&event["dur"]),
        args: event["args"].clone(),
    };
    starts.map(span).collect()
}

fn names<'a>(spans: &'a [Span], track: &str) -> Vec<&'a str> {
    let on_track = spans.iter().filter(|it| it.track == track);
    on_track.map(|it| &*it.name).collect()
}

fn counts(profile: &Profile) -> Vec<(&str, u64)> {
    let mut counts = Vec::from_iter(profile.kernels().iter().map(|it| (&*it.name, it.count)));
    counts.sort();
    counts
}

fn now() -> u64 {
    let now = Duration::try_from(clock_gettime(ClockId::MonotonicRaw));
    now.unwrap().as_nanos() as u64
}

/// Ends the test early if the driver executes nothing, and so writes no timestamps.
macro_rules! needs_timestamps {
    () => {
        if !executes() {
            skip("this driver executes nothing");
            return Ok(());
        }
    };
}

in_both_modes!(
    fn each_kind_of_work_is_on_its_streams_track_at_the_time_that_it_ran(gpu: &Gpu) {
        needs_timestamps!();
        const LABEL: &str = "a \"quoted\" \\ label\nwith é";
        let (add, stream) = (gpu.kernel(KERNELS, "add")?, &gpu.stream);
        let (a, b) = (stream.upload(&count_up(6))?, stream.upload(&count_up(6))?);
        let triples = stream.upload(&vec![[0u8; 3]; 30_000])?;
        stream.set_label(LABEL);

        let (profiler, before) = (gpu.runtime.start_profile()?, now());
        stream.write(&a, &[1; 6])?;
        stream.launch(&add, 6, (&a, 1u32))?;
        stream.copy(&a, &b)?;
        stream.fill(&a, 7)?;
        // This takes several of the driver's commands.
        stream.fill(&triples, [1, 2, 3])?;
        stream.copy_region(b.region([3, 2]), a.region([3, 2]), [2, 2])?;
        // SAFETY: the function does nothing.
        unsafe { stream.run_raw(|_| Ok(()), &[], &[]) }?;
        let timed = stream.launch_timed(&add, 3, (&a, 10u32))?;
        assert_eq!(stream.download(&a)?, [12, 12, 17, 2, 2, 7]);
        let (after, profile) = (now(), profiler.finish());

        let spans = spans(profile.trace());
        let expected = "upload,add,copy,fill,fill,copy,raw call,add,download";
        assert_eq!(names(&spans, LABEL).join(","), expected);
        let on_device = Vec::from_iter(spans.iter().filter(|it| it.track == LABEL));
        assert_eq!(on_device[0].process, gpu.context.device().name());
        assert_eq!(on_device[1].args["global size"], "[6, 1, 1]");
        assert_eq!(on_device[4].args["bytes"], 90_000);
        // The two clocks are compared with a call to the driver, which a busy host may interrupt.
        let slack = 5_000_000;
        assert!(before < on_device[0].start + slack && on_device[8].end < after + slack);
        assert!(on_device.is_sorted_by(|a, b| a.start <= a.end && a.end <= b.start));
        let elapsed = timed.elapsed()?.as_nanos() as u64;
        assert!(on_device[7].end - on_device[7].start <= elapsed + 1);

        assert_eq!(
            (counts(&profile), profile.omissions()),
            (vec![("add", 2)], &[][..])
        );
        let (total, lengths) = (profile.kernels()[0].total, [1, 7].map(|it| on_device[it]));
        let sum: u64 = lengths.iter().map(|it| it.end - it.start).sum();
        assert!(sum > 0 && total == Duration::from_nanos(sum));
        let table = profile.to_string();
        assert!(
            table.contains("100.0%") && table.contains("  (fill)\n"),
            "{table}"
        );
    }

    fn long_transfers_are_timed_on_either_engine(gpu: &Gpu) {
        needs_timestamps!();
        for engine in [Engine::Compute, Engine::Copy] {
            let (profiler, values) = (gpu.runtime.start_profile()?, count_up(1 << 20));
            let stream = gpu.context.stream_on(engine)?;
            assert!(stream.download(&stream.upload(&values)?)? == values);
            // The times of a stream outlast it.
            drop(stream);
            let profile = profiler.finish();
            let spans = spans(profile.trace());
            for name in ["upload", "download"] {
                let chunks = spans.iter().filter(|it| it.name == name);
                let bytes: u64 = chunks.filter_map(|it| it.args["bytes"].as_u64()).sum();
                assert_eq!(bytes, 4 << 20, "{profile}");
            }
        }
    }

    fn replay_contains_its_steps_whose_kernels_are_in_the_table(gpu: &Gpu) {
        needs_timestamps!();
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32; 4])?);
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 4, (&data, 1u32))?;
        recorder.barrier()?;
        recorder.fill(&data.slice(3..)?, 9)?;
        recorder.launch(&add, 2, (&data, 10u32))?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue()?);
        queue.submit(&list)?.wait()?;

        let profiler = gpu.runtime.start_profile()?;
        queue.set_label("decode");
        (0..40).try_for_each(|_| queue.submit(&list).map(drop))?;
        queue.synchronize()?;
        let profile = profiler.finish();
        queue.submit(&list)?;
        assert_eq!(gpu.stream.download(&data)?, [462, 462, 42, 9]);

        let mut spans = spans(profile.trace());
        assert_eq!(
            names(&spans, "decode"),
            ["replay", "add", "fill", "add"].repeat(40)
        );
        spans.retain(|it| it.track == "decode");
        for replay in spans.chunks(4) {
            assert_eq!(
                (replay[0].start, replay[0].end),
                (replay[1].start, replay[3].end)
            );
        }
        assert_eq!(
            (counts(&profile), profile.omissions()),
            (vec![("add", 80)], &[][..])
        );
    }

    fn indirect_launch_and_one_with_an_offset_are_timed(gpu: &Gpu) {
        needs_timestamps!();
        let (add, stream) = (gpu.kernel(KERNELS, "add")?, &gpu.stream);
        let (data, groups) = (stream.upload(&[0u32; 4])?, stream.upload(&[1u32; 3])?);
        let profiler = gpu.runtime.start_profile()?;
        stream.launch_indirect(&add, &groups, 2, (&data, 1u32))?;
        stream.launch(&add, Grid::from(1).with_offset([3]), (&data, 5u32))?;
        assert_eq!(stream.download(&data)?, [1, 1, 0, 5]);
        let mut spans = spans(profiler.finish().trace());
        spans.retain(|it| it.name == "add");
        let sizes = spans.iter().map(|it| it.args["global size"].as_str());
        assert_eq!(Vec::from_iter(sizes), [None, Some("[1, 1, 1]")]);
    }

    fn every_launch_of_a_backlog_is_timed(gpu: &Gpu) {
        needs_timestamps!();
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let profiler = gpu.runtime.start_profile()?;
        stall_worker(&gpu.stream, Duration::from_millis(20))?;
        (0..600).try_for_each(|_| gpu.stream.launch(&add, 1, (&data, 1u32)))?;
        assert_eq!(gpu.stream.download(&data)?, [600]);
        assert_eq!(counts(&profiler.finish()), [("add", 600)]);
    }

    fn overlapping_profiles_each_have_their_own_part_and_held_work_is_timed_when_it_runs(
        gpu: &Gpu,
    ) {
        needs_timestamps!();
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        let launch = || gpu.stream.launch(&add, 1, (&data, 1u32));
        let first = gpu.runtime.start_profile()?;
        launch().and_then(|()| gpu.stream.synchronize())?;
        drop(gpu.runtime.start_profile()?);
        let (second, event) = (gpu.runtime.start_profile()?, gpu.context.event());
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        launch().and_then(|()| launch())?;

        let first = first.finish();
        assert_eq!(counts(&first), [("add", 1)]);
        assert!(first.omissions()[0].contains("had not finished"), "{first}");
        let signalled = now();
        promise.signal();
        gpu.stream.synchronize()?;
        let second = second.finish();
        assert_eq!(
            (counts(&second), second.omissions()),
            (vec![("add", 2)], &[][..])
        );
        let mut launches = spans(second.trace())
            .into_iter()
            .filter(|it| it.name == "add");
        assert!(launches.all(|it| it.start + 5_000_000 > signalled));
    }

    fn profile_shows_the_hosts_side_and_continues_after_a_crash(gpu: &Gpu) {
        needs_timestamps!();
        let profiler = gpu.runtime.start_profile()?;
        gpu.stream.set_label("main");
        let add = gpu.kernel(KERNELS, "add")?;
        let work = || -> Result<()> {
            let data = gpu.stream.upload(&[1u32])?;
            gpu.stream.launch(&add, 1, (&data, 1u32))?;
            pollster::block_on(gpu.stream.synchronize_async())?;
            assert_eq!(gpu.stream.download(&data)?, [2]);
            Ok(())
        };
        work()?;
        // The worker replies in order, so it has sent the times of that work by now.
        add.suggest_group_size(1)?;
        let error = crash!(gpu);
        assert!(gpu.runtime.start_profile().is_err());
        gpu.runtime.recover()?;
        work()?;

        let profile = profiler.finish();
        assert_eq!(counts(&profile), [("add", 2)]);
        assert!(
            profile.omissions()[0].contains("failures of the driver"),
            "{profile}"
        );
        let spans = spans(profile.trace());
        assert_eq!(
            names(&spans, "main"),
            ["upload", "add", "download"].repeat(2)
        );
        let on_host = |name: &str| {
            let found = spans
                .iter()
                .find(|it| it.process == "host" && it.name == name);
            found.unwrap_or_else(|| panic!("no {name} in {spans:#?}"))
        };
        assert!(
            on_host("load").args["for"]
                .to_string()
                .contains("the module with")
        );
        assert_eq!(on_host("wait").args["for"], "main");
        assert_eq!(
            on_host("download").track,
            std::thread::current().name().unwrap()
        );
        assert_eq!(on_host("failure").args["detail"], error.to_string());
        assert!(on_host("download").end < on_host("recovery").start);
        on_host("incomplete");
    }

    fn long_label_is_cut_and_an_empty_one_is_replaced_by_a_number(gpu: &Gpu) {
        needs_timestamps!();
        let (data, long) = (gpu.stream.upload(&[0u32])?, "€".repeat(1 << 18));
        gpu.stream.set_label(&long);
        let profiler = gpu.runtime.start_profile()?;
        for label in [&long, "", &long] {
            gpu.stream.download(&data)?;
            gpu.stream.set_label(label);
        }
        gpu.stream.download(&data)?;
        let profile = profiler.finish();
        let mut spans = spans(profile.trace());
        spans.retain(|it| it.process != "host");
        assert_eq!(names(&spans, &"€".repeat(66)), ["download"; 3]);
        assert!(spans[2].track.starts_with("stream ") && profile.trace().len() < 10_000);
    }

    fn polls_with_a_time_out_of_zero_do_not_fill_the_trace(gpu: &Gpu) {
        let (profiler, event) = (gpu.runtime.start_profile()?, gpu.context.event());
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        for _ in 0..100 {
            assert_error!(
                gpu.stream.synchronize_timeout(Duration::ZERO),
                Error::Timeout { .. }
            );
        }
        promise.signal();
        assert!(!profiler.finish().trace().contains(r#""wait""#));
    }

    fn trace_is_saved_or_the_file_is_named(gpu: &Gpu) {
        let profile = gpu.runtime.start_profile()?.finish();
        let folder = tempfile::tempdir().unwrap();
        profile.save(folder.path().join("trace.json"))?;
        assert!(spans(&fs::read_to_string(folder.path().join("trace.json")).unwrap()).is_empty());
        let missing = profile.save(folder.path().join("missing/trace.json"));
        assert_error!(missing, Error::File { .. }, "missing/trace.json");
    }
);

#[test]
fn runtime_is_not_shut_down_while_a_profiler_keeps_its_worker() -> Result<()> {
    let runtime = Gpu::new(Mode::Isolated)?.runtime.clone();
    let profiler = runtime.start_profile()?;
    assert_error!(runtime.shutdown(), Error::Invalid { .. }, "profiler");
    assert_eq!(profiler.finish().omissions(), [""; 0]);
    Ok(())
}

#[test]
fn device_that_is_lost_while_work_is_timed_is_reported() -> Result<()> {
    let start = |call, nth| -> Result<_> {
        let builder = ze_isolate::Builder::new().driver(DriverChoice::Cpu);
        let builder = builder.env("ZE_CPU_FAULTS", format!("{call}#{nth}=device_lost"));
        let gpu = Gpu::of(builder.spawn()?)?;
        Ok((
            gpu.stream.upload(&[0u32])?,
            gpu.runtime.start_profile()?,
            gpu,
        ))
    };
    for call in [
        "zeDeviceGetGlobalTimestamps",
        "zeEventQueryStatus",
        "zeEventQueryKernelTimestamp",
    ] {
        // `start_profile` reads each device's clock. The fault has to come after that.
        let (buffer, profiler, gpu) = (1..20).find_map(|nth| start(call, nth).ok()).unwrap();
        gpu.stream.fill(&buffer, 1)?;
        // This fails only if the loss has been seen by then.
        let _ = gpu.stream.synchronize();
        profiler.finish();
        assert!(eventually(|| gpu.runtime.health().is_err()), "{call}");
        assert_error!(gpu.runtime.health(), Error::DeviceLost { .. }, call);
    }
    Ok(())
}

#[test]
fn long_call_in_one_context_does_not_delay_a_wait_in_another() -> Result<()> {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    static MAY_END: AtomicBool = AtomicBool::new(false);
    fn wait_for_the_test(_: &RawCall<'_>) -> Result<(), String> {
        HAS_STARTED.store(true, Relaxed);
        let has_ended = eventually(|| MAY_END.load(Relaxed));
        has_ended
            .then_some(())
            .ok_or("the other context was blocked".into())
    }
    let gpu = Gpu::new(Mode::InProcess)?;
    let (other, data) = (Gpu::of(gpu.runtime.clone())?, gpu.stream.upload(&[5u32])?);
    let _profiler = gpu.runtime.start_profile()?;
    thread::scope(|scope| {
        // SAFETY: the function uses nothing that it is given.
        let call = scope.spawn(|| unsafe { other.stream.run_raw(wait_for_the_test, &[], &[]) });
        assert!(eventually(|| HAS_STARTED.load(Relaxed)));
        gpu.assert_values(&gpu.stream.download(&data)?, &[5]);
        MAY_END.store(true, Relaxed);
        call.join().unwrap()
    })?;
    other.stream.synchronize()
}

#[test]
fn work_beyond_65536_unfinished_steps_runs_without_being_timed() -> Result<()> {
    static POOL: AtomicPtr<_ze_event_pool_handle_t> = AtomicPtr::new(null_mut());
    static EVENT: AtomicPtr<_ze_event_handle_t> = AtomicPtr::new(null_mut());
    fn check(code: ze_result_t) -> Result<(), String> {
        (code == ZE_RESULT_SUCCESS)
            .then_some(())
            .ok_or(format!("{code:?}"))
    }
    unsafe fn block_list(call: &RawCall<'_>) -> Result<(), String> {
        let (api, pool, event) = (call.api, POOL.as_ptr(), EVENT.as_ptr());
        let desc = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        // SAFETY: each handle is the stream's or has just been created, and only this thread uses
        // the statics.
        unsafe {
            check(api.zeEventPoolCreate(call.context, &desc, 0, null_mut(), pool))?;
            check(api.zeEventCreate(*pool, &ze_event_desc_t::default(), event))?;
            check(api.zeCommandListAppendWaitOnEvents(call.list, 1, event))
        }
    }
    unsafe fn unblock_list(call: &RawCall<'_>) -> Result<(), String> {
        // SAFETY: the caller guarantees that the event exists.
        check(unsafe { call.api.zeEventHostSignal(EVENT.load(Relaxed)) })
    }
    unsafe fn destroy_event(call: &RawCall<'_>) -> Result<(), String> {
        // SAFETY: the caller guarantees that the event exists, and that no work uses it.
        unsafe {
            check(call.api.zeEventDestroy(EVENT.load(Relaxed)))?;
            check(call.api.zeEventPoolDestroy(POOL.load(Relaxed)))
        }
    }

    if test_driver() != "cpu" {
        skip("so many launches take too long on this driver");
        return Ok(());
    }
    let gpu = Gpu::new(Mode::InProcess)?;
    let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
    gpu.stream.synchronize()?;
    let profiler = gpu.runtime.start_profile()?;
    // SAFETY: the function uses the driver as it requires, and `unblock_list` follows it.
    unsafe { gpu.stream.run_raw(block_list, &[], &[]) }?;
    (0..65_540).try_for_each(|_| gpu.stream.launch(&add, 1, (&data, 1u32)))?;
    // SAFETY: `block_list` has run.
    unsafe { gpu.stream.run_raw(unblock_list, &[], &[]) }?;
    gpu.stream.synchronize()?;
    let profile = profiler.finish();
    // SAFETY: the list has finished its wait for the event.
    unsafe { gpu.stream.run_raw(destroy_event, &[], &[]) }?;
    // The first raw call takes one of the places, and the second finds none.
    assert_eq!(counts(&profile), [("add", 65_535)]);
    assert_eq!(
        profile.omissions(),
        ["operations that ran but could not be timed: 6"]
    );
    assert_eq!(gpu.stream.download(&data)?, [65_540]);
    Ok(())
}

/// Starts a runtime, and runs `launches` launches on it.
fn run(mode: Mode, launches: u32) -> Gpu {
    let gpu = Gpu::new(mode).unwrap();
    let add = gpu.kernel(KERNELS, "add").unwrap();
    let data = gpu.stream.upload(&[0u32]).unwrap();
    for _ in 0..launches {
        gpu.stream.launch(&add, 1, (&data, 1u32)).unwrap();
    }
    assert_eq!(gpu.stream.download(&data).unwrap(), [launches]);
    gpu
}

#[test]
fn variable_gives_each_runtime_a_file_that_is_complete_after_a_drop_a_shutdown_or_the_exit() {
    if !executes() {
        return skip("this driver executes nothing");
    }
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join("t.json").display().to_string();
    let path = env::var("ZE_SAFE_PROFILE").unwrap_or(own);
    let read = |suffix: &str| fs::read_to_string(path.replace(".json", suffix)).unwrap();
    let launches = |trace: &str| spans(trace).iter().filter(|it| it.name == "add").count();
    let output = alone(&[("ZE_SAFE_PROFILE", &path)], || {
        drop(run(Mode::InProcess, 1));
        assert_eq!(launches(&read(".json")), 1);
        let runtime = run(Mode::Isolated, 2).runtime.clone();
        runtime.shutdown().unwrap();
        assert_eq!(launches(&read(".2.json")), 2);
        std::mem::forget([run(Mode::InProcess, 3), run(Mode::Isolated, 4)]);
        // A process that is killed leaves this, which lacks only the optional last bracket.
        assert!(eventually(|| read(".4.json")
            .matches(r#""name":"add""#)
            .count()
            == 4));
        assert!(!read(".4.json").ends_with("]\n"));
    });
    if let Some(output) = output {
        assert_eq!([".3.json", ".4.json"].map(|it| launches(&read(it))), [3, 4]);
        assert_eq!(output.matches("wrote a trace to").count(), 4);
        assert_eq!(output.matches("  add\n").count(), 4);
    }
}

#[test]
fn variable_that_names_no_usable_file_is_an_error() {
    alone(&[("ZE_SAFE_PROFILE", "/dev/null/trace.json")], || {
        let started = Gpu::new(Mode::InProcess);
        assert_error!(started, Error::File { .. }, "trace.json", "ZE_SAFE_PROFILE");
    });
}
