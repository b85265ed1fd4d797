//! Each check stops a kernel that breaks its rule, and lets an almost identical correct kernel run.

use std::sync::atomic::Ordering;
use std::thread;

use super::harness::{Rig, assert_mentions, pointer, value};
use crate::engine::Argument;
use crate::engine::limits::MAX_PRINTF_SIZE;

const ONE: [u32; 2] = [1, 1];

fn rig() -> Rig {
    Rig::load("cpu/mistakes")
}

#[track_caller]
fn assert_stops(rig: &Rig, kernel: &str, grid: [u32; 2], arguments: &[Argument], parts: &[&str]) {
    assert_mentions(&rig.try_run(kernel, grid, arguments).unwrap_err(), parts);
}

#[test]
fn a_report_gives_kernel_work_item_buffer_offset_and_line() {
    let rig = rig();
    let data = rig.zeros::<i32>(299);
    let report = rig.try_run("write_at", [3, 100], &[data.argument(), value(0i64)]);
    let expected = "\
kernel `write_at` accessed memory out of bounds
  access:    write of 4 bytes at offset 1196
  buffer:    argument 0 (`data`), 1196 bytes of device memory
  at:        mistakes.cl:6
  work item: [299, 0, 0], which is [99, 0, 0] in group [2, 0, 0]
  help:      check the index against the buffer's length, and the grid's size";
    assert_eq!(report.unwrap_err(), expected);
}

#[test]
fn an_index_before_the_start_or_far_past_the_end_is_caught() {
    let rig = rig();
    let data = rig.zeros::<i32>(4);
    for index in [-1i64, 1 << 30, 1 << 46, 1 << 60] {
        let offset = format!("at offset {}", 4 * index);
        assert_stops(
            &rig,
            "write_at",
            ONE,
            &[data.argument(), value(index)],
            &[&offset],
        );
    }
    assert_eq!(data.read::<i32>(), [0; 4]);
}

#[test]
fn running_from_one_buffer_into_another_is_caught() {
    let rig = rig();
    let buffers = [0; 2].map(|_| rig.zeros::<i32>(4).argument());
    assert_stops(
        &rig,
        "read_across",
        ONE,
        &buffers,
        &["out of bounds", "argument 0 (`first`)"],
    );
}

#[test]
fn a_pointer_with_a_length_is_bounded_by_it() {
    let rig = rig();
    let data = rig.zeros::<i32>(8);
    let (address, mut length) = (data.address() + 8, Some(16));
    let write = |length, index: i64| {
        rig.try_run(
            "write_at",
            ONE,
            &[Argument::Pointer { address, length }, value(index)],
        )
    };
    write(length, 3).unwrap();
    write(None, -2).unwrap();
    assert_mentions(
        &write(length, 4).unwrap_err(),
        &["at offset 16", "16 bytes of device"],
    );
    assert_mentions(&write(length, -1).unwrap_err(), &["at offset -4"]);
    length = Some(25);
    assert_mentions(
        &write(length, 0).unwrap_err(),
        &["longer than its allocation"],
    );
    assert_eq!(data.read::<i32>(), [1, 0, 0, 0, 0, 1, 0, 0]);
}

#[test]
fn a_private_array_is_bounded_apart_from_its_neighbours() {
    let rig = rig();
    assert_eq!(rig.results::<i32>("read_private", ONE, 1, &[value(3)]), [4]);
    let arguments = [rig.zeros::<i32>(1).argument(), value(4)];
    let parts = [
        "read of 4 bytes at offset 16",
        "variable `table`, 16 bytes of private memory",
    ];
    assert_stops(&rig, "read_private", ONE, &arguments, &parts);
}

#[test]
fn padding_between_local_arguments_does_not_count_towards_the_limit() {
    let (rig, rest) = (rig(), crate::engine::MAX_LOCAL_MEMORY as usize - 1);
    let arguments = |size| {
        [
            Argument::Local(1),
            Argument::Local(size),
            value(size as i32 - 1),
        ]
    };
    rig.run("write_two_locals", ONE, &arguments(rest));
    let parts = ["bytes of local memory"];
    assert_stops(&rig, "write_two_locals", ONE, &arguments(rest + 1), &parts);
}

#[test]
fn local_arguments_and_variables_are_bounded() {
    let rig = rig();
    let arguments = |given: i32, own: i32| [Argument::Local(12), value(given), value(own)];
    rig.run("write_local", ONE, &arguments(2, 7));
    assert_stops(
        &rig,
        "write_local",
        ONE,
        &arguments(3, 7),
        &["(`given`), 12 bytes of local"],
    );
    assert_stops(
        &rig,
        "write_local",
        ONE,
        &arguments(2, 8),
        &["own`, 32 bytes of local"],
    );
}

#[test]
fn a_copy_is_checked_whole() {
    let rig = rig();
    rig.run("copy_row", ONE, &[rig.zeros::<i32>(20).argument()]);
    let short = [rig.zeros::<i32>(19).argument()];
    assert_stops(
        &rig,
        "copy_row",
        ONE,
        &short,
        &["read of 40 bytes at offset 40"],
    );
}

#[test]
fn misaligned_loads_and_atomics_are_caught() {
    let rig = rig();
    let at = |offset: i32| [rig.zeros::<f32>(8).argument(), value(offset)];
    rig.run("read_vector", ONE, &at(4));
    assert_stops(
        &rig,
        "read_vector",
        ONE,
        &at(2),
        &["misaligned", "offset 8", "alignment of 16"],
    );
    rig.run("count_at", ONE, &at(4));
    assert_stops(
        &rig,
        "count_at",
        ONE,
        &at(2),
        &["misaligned", "atomic update of 4 bytes"],
    );
}

#[test]
fn null_and_unallocated_pointers_are_caught_when_used() {
    let rig = rig();
    let write = |address| [pointer(address), value(1i64 << 20)];
    assert_stops(
        &rig,
        "write_at",
        ONE,
        &write(0),
        &["null pointer", "(`data`)"],
    );
    assert_stops(
        &rig,
        "write_at",
        ONE,
        &write(1 << 40),
        &["outside every allocation"],
    );
    rig.run("write_at", [0, 1], &write(0));
}

#[test]
fn memory_freed_before_the_launch_is_caught() {
    let rig = rig();
    let data = rig.zeros::<i32>(4);
    rig.memory.free(data.address());
    assert_stops(
        &rig,
        "write_at",
        ONE,
        &[data.argument(), value(1i64)],
        &["freed", "offset 4"],
    );
}

/// Calls `interrupt` once a kernel that never ends is under way on every thread that it can get.
fn interrupt_spinning(interrupt: fn(&Rig, u64)) -> String {
    let rig = rig();
    let (flags, large) = (rig.zeros::<i32>(1), rig.zeros::<i32>(1 << 20));
    thread::scope(|scope| {
        let spinning = scope.spawn(|| rig.try_run("spin", [64, 1], &[flags.argument()]));
        while flags.read::<i32>() == [0] && !spinning.is_finished() {
            thread::yield_now();
        }
        let other = rig.try_run("write_at", [1024, 1024], &[large.argument(), value(0i64)]);
        interrupt(&rig, flags.address());
        other.unwrap();
        spinning.join().unwrap().unwrap_err()
    })
}

#[test]
fn memory_freed_under_a_running_kernel_is_caught() {
    let report = interrupt_spinning(|rig, address| rig.memory.free(address));
    assert_mentions(&report, &["accessed freed memory"]);
}

#[test]
fn an_endless_kernel_holds_up_no_other_and_can_be_cancelled() {
    let report = interrupt_spinning(|rig, _| rig.cancel.store(true, Ordering::Relaxed));
    assert_mentions(&report, &["was cancelled"]);
}

#[test]
fn a_stored_pointer_needs_indirect_access_and_stays_bounded() {
    let mut rig = rig();
    let data = rig.zeros::<i32>(2);
    let table = rig.upload(&[data.address()]);
    let at = |index: i32| [table.argument(), value(index)];
    rig.indirect_access.shared = true;
    assert_stops(&rig, "follow", ONE, &at(1), &["zeKernelSetIndirectAccess"]);
    rig.indirect_access.device = true;
    rig.run("follow", ONE, &at(1));
    assert_eq!(data.read::<i32>(), [0, 1]);
    assert_stops(
        &rig,
        "follow",
        ONE,
        &at(2),
        &["out of bounds", "the allocation at 0x"],
    );
    rig.memory.free(data.address());
    assert_stops(&rig, "follow", ONE, &at(1), &["freed"]);
}

#[test]
fn a_stored_pointer_may_stray_into_memory_that_it_never_uses() {
    let rig = rig();
    let neighbour = rig.zeros::<i32>(2);
    let table = rig.upload(&[neighbour.address(), 0]);
    let back = i32::try_from((table.address() + 8 - neighbour.address()) / 4).unwrap();
    rig.run("follow", ONE, &[table.argument(), value(back)]);
    assert_eq!(table.read::<u64>()[1], 1);
    rig.memory.free(neighbour.address());
    rig.run("follow", ONE, &[table.argument(), value(back + 1)]);
    assert_eq!(table.read::<u64>()[1], 1 << 32 | 1);
}

#[test]
fn printf_gives_up_on_a_string_that_is_too_long() {
    let rig = rig();
    let letters = u64::from_le_bytes([b'a'; 8]);
    let text = rig.upload(&vec![letters; MAX_PRINTF_SIZE / 8 + 1]);
    let status = rig.results::<i32>("print_text", ONE, 1, &[text.argument()]);
    assert_eq!(status, [-1]);
}

#[test]
fn writes_to_constant_arguments_and_variables_are_caught() {
    let rig = rig();
    for (own, name) in [(0, "`given`"), (1, "`limits`")] {
        let arguments = [rig.zeros::<i32>(1).argument(), value(own)];
        assert_stops(
            &rig,
            "write_constant",
            ONE,
            &arguments,
            &["wrote to constant memory", name],
        );
    }
}

#[test]
fn a_barrier_that_some_work_items_skip_is_caught() {
    let rig = rig();
    rig.run("leave_early", [2, 128], &[value(128)]);
    for from in [5, 64, 127] {
        let item = format!("[{from}, 0, 0], which");
        let parts = ["divergent barrier", "returned", "mistakes.cl:52", &item];
        assert_stops(&rig, "leave_early", [1, 128], &[value(from)], &parts);
    }
}

#[test]
fn work_items_at_different_barriers_are_caught() {
    let rig = rig();
    rig.run("two_barriers", [2, 128], &[value(0)]);
    for from in [5, 64] {
        let parts = ["divergent barrier", "mistakes.cl:57", "mistakes.cl:59"];
        assert_stops(&rig, "two_barriers", [1, 128], &[value(from)], &parts);
    }
}

#[test]
fn a_sub_group_barrier_needs_only_its_own_sub_group() {
    let rig = rig();
    rig.run("split_sub_group", [1, 40], &[value(16)]);
    rig.run("split_sub_group", [1, 40], &[value(40)]);
    assert_stops(
        &rig,
        "split_sub_group",
        [1, 40],
        &[value(20)],
        &["divergent sub-group", "[20, 0, 0]"],
    );
}

#[test]
fn reaching_unreachable_code_is_caught() {
    let rig = rig();
    rig.run("assume_zero", ONE, &[value(0)]);
    assert_stops(&rig, "assume_zero", ONE, &[value(1)], &["OpUnreachable"]);
}

#[test]
fn a_launch_that_does_not_fit_the_kernel_is_refused() {
    let rig = rig();
    assert_stops(&rig, "assume_zero", ONE, &[], &["takes 1 arguments, not 0"]);
    assert_stops(
        &rig,
        "assume_zero",
        ONE,
        &[value(0u8)],
        &["must be a value of 4 bytes"],
    );
    assert_stops(
        &rig,
        "assume_zero",
        [1, 1025],
        &[value(0)],
        &["1 to 1024 work items"],
    );
    assert_stops(
        &rig,
        "assume_zero",
        [1, 0],
        &[value(0)],
        &["1 to 1024 work items"],
    );
    let huge = [Argument::Local(usize::MAX), value(0), value(0)];
    assert_stops(&rig, "write_local", ONE, &huge, &["bytes of local memory"]);
    let report = rig.launch(
        rig.kernel("assume_zero"),
        [u32::MAX; 3],
        [1; 3],
        &[value(0)],
    );
    assert_mentions(&report.unwrap_err(), &["groups"]);
    let rig = Rig::load("cpu/groups");
    assert_stops(
        &rig,
        "shuffles",
        [1, 8],
        &[pointer(0)],
        &["requires groups of [16, 1, 1]"],
    );
}
