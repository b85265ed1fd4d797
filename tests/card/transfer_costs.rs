//! Counts what a large transfer would cost on a real card, beside the same transfer in raw calls.
//!
//! The raw calls do what a careful C program does to move ordinary memory at the speed of the bus.
//! They copy 2 MiB at a time through a ring of pinned buffers, each with an event that says when it
//! can be used again. `--nocapture` shows the counts.

#![allow(unsafe_code, reason = "the baseline calls the C API")]

use std::ffi::c_void;
use std::io::{self, Write};
use std::ptr::null_mut;

use ze_safe::Result;
use ze_safe::raw::RawCall;
use ze_sys::*;
use ze_workspace::{Gpu, Mode};

use crate::{NO_VALIDATION, card, on_card};

const MIB: usize = 32;
const CHUNK: usize = 2 << 20;

/// Prints a section's name in one write, so that no line of the card's trace can split it.
fn print_section(name: &str) {
    let line = format!("section {name}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Starts a section of the card's trace. The name is printed by the driver's process, to keep the order.
fn begin(gpu: &Gpu, name: &str) -> Result<()> {
    fn print(call: &RawCall<'_>) -> Result<(), String> {
        print_section(&String::from_utf8_lossy(call.data));
        Ok(())
    }
    gpu.stream.synchronize()?;
    // SAFETY: the function uses none of the driver's handles.
    unsafe { gpu.stream.run_raw(print, &[], name.as_bytes()) }
}

/// Uploads to the call's buffer and downloads from it. Nothing is destroyed.
unsafe fn raw_transfers(call: &RawCall<'_>) -> Result<(), String> {
    let check = |result| assert_eq!(result, ZE_RESULT_SUCCESS);
    let (api, mut data) = (call.api, vec![1u8; MIB << 20]);
    let queue_desc = ze_command_queue_desc_t {
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        flags: if is_old() {
            0
        } else {
            ZE_COMMAND_QUEUE_FLAG_IN_ORDER
        },
        ..Default::default()
    };
    let pool_desc = ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 4,
        ..Default::default()
    };
    let (mut list, mut pool) = Default::default();
    // SAFETY: each handle comes from a call that succeeded, and each range is within its allocation.
    // The host uses a pinned buffer only after its event has been signalled.
    unsafe {
        check(api.zeCommandListCreateImmediate(call.context, call.device, &queue_desc, &mut list));
        check(api.zeEventPoolCreate(call.context, &pool_desc, 0, null_mut(), &mut pool));
        let ring = [0, 1, 2, 3].map(|index| {
            let (mut pinned, mut event) = Default::default();
            let desc = ze_event_desc_t {
                index,
                signal: ZE_EVENT_SCOPE_FLAG_HOST,
                ..Default::default()
            };
            check(api.zeMemAllocHost(call.context, &Default::default(), CHUNK, 0, &mut pinned));
            check(api.zeEventCreate(pool, &desc, &mut event));
            (pinned, event)
        });
        // With no in-order lists, that takes a barrier on each side of a transfer.
        let order_with_other_work = || {
            if is_old() {
                check(api.zeCommandListAppendBarrier(list, null_mut(), 0, null_mut()));
            }
        };
        let chunks = data.len() / CHUNK;
        for name in ["warm-up", "raw upload", "raw download"] {
            print_section(name);
            let is_download = name == "raw download";
            order_with_other_work();
            for index in 0..chunks + ring.len() {
                let (pinned, event) = ring[index % ring.len()];
                let mut host = |index: usize| data.as_mut_ptr().add(index * CHUNK).cast::<c_void>();
                if let Some(finished) = index.checked_sub(ring.len()) {
                    check(api.zeEventHostSynchronize(event, u64::MAX));
                    check(api.zeEventHostReset(event));
                    if is_download {
                        host(finished).copy_from(pinned, CHUNK);
                    }
                }
                if index < chunks {
                    let (mut to, mut from) = (pinned, call.buffers[0].byte_add(index * CHUNK));
                    if !is_download {
                        pinned.copy_from(host(index), CHUNK);
                        (to, from) = (from, to);
                    }
                    let none = null_mut();
                    check(api.zeCommandListAppendMemoryCopy(list, to, from, CHUNK, event, 0, none));
                }
            }
            order_with_other_work();
        }
    }
    Ok(())
}

fn is_old() -> bool {
    card().is_some_and(|it| it == "old")
}

/// The numbers of ioctls, submissions and cache flushes in the cheapest section of the trace that has
/// this name. The ioctls leave out i915's waits, whose number depends on how fast the card happens to run.
fn count(trace: &str, name: &str) -> [usize; 3] {
    let sections = trace.split("section ").filter(|it| it.starts_with(name));
    let cheapest = sections
        .map(count_in)
        .min_by_key(|it| it.iter().sum::<usize>());
    cheapest.expect("the section is in the trace")
}

fn count_in(section: &str) -> [usize; 3] {
    let count = |words: &[&str]| {
        let has_any = |line: &&str| words.iter().any(|it| line.contains(it));
        section.lines().filter(has_any).count()
    };
    [
        count(&[" -> "]) - count(&["GemWait"]),
        count(&["Exec"]),
        count(&["PipeControl", "Flush"]),
    ]
}

#[test]
fn large_transfer_costs_the_card_no_more_than_raw_calls() {
    // With direct submission, a submission is no ioctl, and the driver's own ioctls depend on timing.
    let variables = [
        ("ZE_CARD_TRACE", "1"),
        ("NEOReadDebugKeys", "1"),
        ("EnableDirectSubmission", "0"),
        NO_VALIDATION,
    ];
    let trace = on_card(&variables, || {
        for mode in [Mode::InProcess, Mode::Isolated] {
            let (gpu, mut data) = (Gpu::new(mode)?, vec![1u8; MIB << 20]);
            let buffer = gpu.stream.upload(&data)?;
            // Streams that are never waited for must not keep all the staging slots.
            let mut others = Vec::new();
            for _ in 0..3 {
                let stream = gpu.context.stream()?;
                others.push((stream.upload(&data[..(MIB << 20) / 2])?, stream));
            }
            // The first transfers allocate the staging slots, or find them free. Pacing waits for the
            // first raw call, since it doesn't know how long one takes.
            begin(&gpu, "warm-up")?;
            gpu.stream.read(&buffer, &mut data)?;
            gpu.stream.write(&buffer, &data)?;
            // A slow worker may need further passes to get all its slots, so the best one counts.
            for _ in 0..3 {
                begin(&gpu, &format!("{mode:?} upload"))?;
                gpu.stream.write(&buffer, &data)?;
                begin(&gpu, &format!("{mode:?} download"))?;
                gpu.stream.read(&buffer, &mut data)?;
            }
            begin(&gpu, "other")?;
            if mode == Mode::InProcess {
                // SAFETY: the buffer is idle, and the function waits for its own list's copies.
                unsafe { gpu.stream.run_raw(raw_transfers, &[&buffer], &[]) }?;
                begin(&gpu, "other")?;
            }
            gpu.stream.synchronize()?;
        }
        Ok(())
    });
    let Some(trace) = trace else { return };
    for direction in ["upload", "download"] {
        let counts = ["raw", "InProcess", "Isolated"].map(|way| {
            let counts = count(&trace, &format!("{way} {direction}"));
            let per_mib = counts.map(|it| it as f64 / MIB as f64);
            println!("{way} {direction}: {per_mib:.2?} ioctls, submissions and flushes a MiB");
            counts
        });
        // The trace has to show at least one submission for each chunk.
        assert!(counts.iter().all(|it| it[1] >= (MIB << 20) / CHUNK));
        let [raw, ours @ ..] = counts;
        // Under i915, the raw call that begins a section gets a marker from pacing, and perhaps one from
        // the backend's monitor. A section's last flushes may also fall into the next. One more command
        // in each batch would add at least eight.
        let raw = raw.map(|count| count + 6);
        for (ours, raw) in ours.into_iter().flat_map(|it| it.into_iter().zip(raw)) {
            assert!(ours <= raw, "{direction}: {counts:?}");
        }
    }
}
