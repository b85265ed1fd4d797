//! The optional checks: each finds its mistakes, and accepts the same kernels without them.

use super::harness::{Rig, assert_mentions, value};
use crate::engine::Checks;

const LOCAL: &str = "has a data race on local memory";
const GLOBAL: &str = "has a data race on global memory";
const UNSET: &str = "uninitialised read";
const COPY: &str = "misused an asynchronous copy";

/// Each kernel of `planted.cl`, the check that finds its mistake, and what the report then says.
const PLANTED: [(&str, &str, &[&str]); 23] = [
    (
        "local_read_after_write",
        "races",
        &[LOCAL, "`local_read_after_write.tile`"],
    ),
    ("local_write_after_read", "races", &[LOCAL]),
    ("local_two_writes", "races", &[LOCAL]),
    ("local_bytes", "races", &[LOCAL]),
    ("local_lockstep", "races", &[LOCAL]),
    (
        "local_wrong_fence",
        "races",
        &[LOCAL, "lacks CLK_LOCAL_MEM_FENCE"],
    ),
    (
        "local_atomic_after_write",
        "races",
        &[LOCAL, "atomic update"],
    ),
    ("global_increment", "races", &[GLOBAL]),
    (
        "global_wrong_fence",
        "races",
        &[GLOBAL, "lacks CLK_GLOBAL_MEM_FENCE"],
    ),
    ("global_other_group", "races", &[GLOBAL, "different groups"]),
    ("global_hidden_read", "races", &[GLOBAL, "different groups"]),
    ("global_read_of_atomic", "races", &[GLOBAL, "atomic update"]),
    (
        "unset_local",
        "uninitialised",
        &[UNSET, "written to global memory", "offset 508"],
    ),
    ("unset_private", "uninitialised", &[UNSET, "private memory"]),
    (
        "unset_address",
        "uninitialised",
        &[UNSET, "an address depends on it"],
    ),
    (
        "unset_branch",
        "uninitialised",
        &[UNSET, "a branch depends on it"],
    ),
    ("unset_component", "uninitialised", &[UNSET, "offset 24"]),
    ("unset_member", "uninitialised", &[UNSET, "offset 16"]),
    (
        "copy_never_waits",
        "async_copies",
        &[COPY, "without waiting"],
    ),
    (
        "copy_read_early",
        "async_copies",
        &[COPY, "a copy to this memory"],
    ),
    (
        "copy_source_not_ready",
        "races",
        &[LOCAL, "made by an asynchronous copy"],
    ),
    (
        "copy_disagrees",
        "async_copies",
        &[COPY, "different sources"],
    ),
    (
        "barrier_in_other_iteration",
        "barriers",
        &["divergent barrier", "iteration 1"],
    ),
];

fn run_planted(rig: &Rig, name: &str, plant: u32) -> Result<(), String> {
    let [out, input, spare] = [0, 1, 2].map(|_| rig.upload(&[1f32; 3 * 128]).argument());
    rig.try_run(name, [3, 128], &[out, input, spare, value(plant)])
}

#[test]
fn every_planted_mistake_is_found_in_every_build_and_order() {
    for build in ["planted", "builds/planted-O2", "builds/planted-ocloc"] {
        let mut rig = Rig::load(&format!("cpu/{build}"));
        for (seed, (name, ..)) in [None, Some(1), Some(2)]
            .into_iter()
            .flat_map(|seed| PLANTED.map(|it| (seed, it)))
        {
            rig.seed = seed;
            assert_eq!(run_planted(&rig, name, 0), Ok(()), "{build}");
            assert!(run_planted(&rig, name, 1).is_err(), "{name} in {build}");
        }
    }
}

#[test]
fn each_mistake_is_reported_by_its_own_check_and_runs_with_none() {
    let unchecked = Rig::load_with("cpu/planted", Checks::default());
    for (name, check, parts) in PLANTED {
        let rig = Rig::load_with("cpu/planted", check.parse().unwrap());
        assert_eq!(run_planted(&rig, name, 0), Ok(()));
        assert_mentions(&run_planted(&rig, name, 1).expect_err(name), parts);
        assert_eq!(run_planted(&unchecked, name, 1), Ok(()));
    }
}

#[test]
fn a_report_gives_both_accesses_with_their_work_items_and_lines() {
    let rig = Rig::load("cpu/planted");
    let race = "\
kernel `local_read_after_write` has a data race on local memory
  access:       read of 4 bytes at offset 4
  buffer:       variable `local_read_after_write.tile`, 512 bytes of local memory
  at:           planted.cl:17
  work item:    [256, 0, 0], which is [0, 0, 0] in group [2, 0, 0]
  other access: write
  made at:      planted.cl:15
  made by:      work item [257, 0, 0], which is [1, 0, 0] in group [2, 0, 0]
  help:         put barrier(CLK_LOCAL_MEM_FENCE) between the two accesses, or make both atomic";
    assert_eq!(
        run_planted(&rig, "local_read_after_write", 1).unwrap_err(),
        race
    );

    let report = run_planted(&rig, "unset_private", 1).unwrap_err();
    let read = "read of 4 bytes at offset 0 of variable `row`, 32 bytes of private memory";
    assert_mentions(
        &report,
        &[
            read,
            "made at:   planted.cl:117",
            "made by:   work item [256, 0, 0]",
        ],
    );
}

/// Runs a kernel of `ordered.cl` on two buffers of zeros, and returns the first element.
fn run_ordered(name: &str, grid: [u32; 2], number: u32) -> Result<u32, String> {
    let rig = Rig::load("cpu/ordered");
    let [out, other] = [0, 1].map(|_| rig.zeros::<u32>(4096));
    rig.try_run(
        name,
        grid,
        &[out.argument(), other.argument(), value(number)],
    )?;
    Ok(out.read()[0])
}

#[track_caller]
fn assert_only_mistake_is_found(
    name: &str,
    grid: [u32; 2],
    result: u32,
    [right, wrong]: [u32; 2],
    parts: &[&str],
) {
    assert_eq!(run_ordered(name, grid, right), Ok(result));
    assert_mentions(&run_ordered(name, grid, wrong).expect_err(name), parts);
}

#[test]
fn atomics_order_the_accesses_before_a_fence() {
    assert_only_mistake_is_found("last_group_sums", [40, 100], 4000, [0, 1], &[GLOBAL]);
    assert_only_mistake_is_found("locked_count", [500, 2], 500, [0, 1], &[GLOBAL]);
    assert_only_mistake_is_found("one_winner", [1, 8], 7, [0, 1], &[GLOBAL]);
    assert_only_mistake_is_found("failed_exchange", [2, 8], 0, [0, 1], &[GLOBAL]);
}

#[test]
fn atomics_on_local_memory_order_only_their_own_group() {
    assert_only_mistake_is_found("local_atomics", [4, 4], 1, [0, 1], &[GLOBAL]);
    assert_only_mistake_is_found("two_counters", [4, 8], 32, [0, 1], &[GLOBAL]);
}

#[test]
fn accesses_are_remembered_when_their_size_changes() {
    assert_only_mistake_is_found("word_then_byte", [64, 64], 0x102, [0, 1], &[GLOBAL]);
    assert_only_mistake_is_found(
        "read_then_byte",
        [1, 64],
        0,
        [0, 1],
        &[GLOBAL, "other access: read"],
    );
    assert_only_mistake_is_found("same_values", [1024, 64], 7, [0, 1], &[GLOBAL]);
}

#[test]
fn a_result_is_initialised_only_if_initialised_bits_decide_it() {
    for case in [0, 2, 4, 6, 8] {
        assert_only_mistake_is_found("partly_set", [1, 1], 1, [case, case + 1], &["`never`"]);
    }
}

#[test]
fn a_report_without_source_lines_says_how_to_get_them() {
    for build in ["planted", "builds/planted-O2", "builds/planted-ocloc"] {
        let rig = Rig::load(&format!("cpu/{build}"));
        let report = run_planted(&rig, "local_two_writes", 1).unwrap_err();
        assert_ne!(
            report.contains("  at: "),
            report.contains("`-g`"),
            "{report}"
        );
    }
}

#[test]
fn a_sub_group_barrier_orders_only_its_own_sub_group() {
    assert_only_mistake_is_found("sub_group_exchange", [2, 32], 2, [15, 16], &[LOCAL]);
}

#[test]
fn a_race_through_two_arguments_that_share_memory_is_found() {
    let rig = Rig::load("cpu/ordered");
    let data = rig.zeros::<u32>(1025);
    let shift = |distance: u32| {
        rig.try_run(
            "shift_left",
            [4, 256],
            &[data.argument(), data.argument(), value(distance)],
        )
    };
    assert_eq!(shift(0), Ok(()));
    assert_mentions(&shift(1).unwrap_err(), &[GLOBAL]);
}

#[test]
fn uninitialised_bits_count_only_where_they_decide_something() {
    let parts = [UNSET, "variable `total`, which was not set"];
    assert_only_mistake_is_found("unset_variable", [1, 1], 1, [0, 1], &parts);
    assert_only_mistake_is_found("masked", [1, 3], 0x12, [0, 0x100], &["variable `word`"]);
    assert_only_mistake_is_found("shuffled", [1, 70], 10, [0, 1], &["variable `value`"]);
    assert_only_mistake_is_found("reduced", [2, 100], 100, [0, 1], &["variable `value`"]);
    assert_only_mistake_is_found("stale_stack", [1, 2], 2, [0, 1], &["variable `scratch`"]);
}

#[test]
fn device_memory_is_uninitialised_until_a_kernel_writes_it() {
    let rig = Rig::load("cpu/ordered");
    let [first, second] = [0, 1].map(|_| rig.zeros::<u32>(100));
    second.0.track_writes();
    rig.run(
        "shift_left",
        [1, 70],
        &[second.argument(), first.argument(), value(0u32)],
    );
    let read = |from: u32| {
        rig.try_run(
            "shift_left",
            [1, 60],
            &[first.argument(), second.argument(), value(from)],
        )
    };
    assert_eq!(read(10), Ok(()));
    assert_mentions(
        &read(11).unwrap_err(),
        &[UNSET, "offset 280 of argument 1 (`in`)"],
    );
}

#[test]
fn copies_may_overlap_in_time_but_not_be_disturbed() {
    let problems = [
        "wait for different events",
        "work item [8, 0, 0], which is [8, 0, 0] in group [0, 0, 0] doesn't start this copy",
        "a copy to this memory",
        "a copy from this memory",
        "no unfinished copy",
    ];
    for (mistake, problem) in (1..).zip(problems) {
        assert_only_mistake_is_found("interleaved", [1, 32], 0, [0, mistake], &[COPY, problem]);
    }
}

#[test]
fn a_list_of_checks_is_read_in_order() {
    let checks: Checks = "all, -races,-barriers".parse().unwrap();
    assert_eq!(checks, "uninitialized,async_copies".parse().unwrap());
    assert!(checks.uninitialised && checks.async_copies && !checks.races && !checks.barriers);
    assert_mentions(
        &"race".parse::<Checks>().unwrap_err(),
        &["`race` is not a check", "races"],
    );
}
