//! Barriers, and the operations of work-groups and sub-groups.

use super::harness::Rig;
use crate::engine::Argument;

#[test]
fn a_barrier_in_a_call_in_a_loop_holds_every_batch() {
    Rig::with_each_build("groups", |mut rig| {
        for seed in [None, Some(1), Some(2)] {
            rig.seed = seed;
            let sums = rig.results::<u32>("tree_sum", [5, 512], 5, &[Argument::Local(2048)]);
            let sum = |group: u32| (512 * group..512 * (group + 1)).sum::<u32>();
            assert_eq!(sums, [0, 1, 2, 3, 4].map(sum));
        }
    });
}

#[test]
fn work_group_operations_span_all_the_batches() {
    Rig::with_each_build("groups", |rig| {
        let found = rig.results::<i32>("work_group", [2, 150], 6 * 300, &[]);
        for (id, found) in (0..).zip(found.chunks(6)) {
            let first = id / 150 * 150;
            let least = if id == first { i32::MAX } else { 1 - id };
            let votes = if first == 0 { 2 } else { 1 };
            let (sum, scan) = ((first..first + 150).sum(), (first..=id).sum());
            assert_eq!(found, [sum, scan, least, first + 70, first + 149, votes]);
        }
    });
}

#[test]
fn a_sub_group_meets_again_after_a_divergent_loop() {
    let steps = |id: u32| {
        let next = |&n: &u32| Some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        std::iter::successors(Some(id + 1), next)
            .take_while(|&n| n != 1)
            .count() as u32
    };
    Rig::with_each_build("groups", |rig| {
        let found = rig.results::<u32>("sub_group", [1, 90], 6 * 90, &[]);
        for (id, found) in (0..).zip(found.chunks(6)) {
            let first = id / 16 * 16;
            let end = (first + 16).min(90);
            let (sum, scan) = ((first..end).map(steps).sum(), (first..id).sum());
            assert_eq!(
                found,
                [
                    sum,
                    scan,
                    first + 3,
                    end - first,
                    id / 16 * 100 + id % 16,
                    616
                ]
            );
        }
    });
}

#[test]
fn intel_shuffles_use_the_required_sub_group_size() {
    Rig::with_each_build("groups", |rig| {
        let kernel = rig.kernel("shuffles");
        assert_eq!(kernel.required_sub_group_size(), Some(8));
        assert_eq!(kernel.required_group_size(), Some([16, 1, 1]));
        let found = rig.results::<u32>("shuffles", [1, 16], 64, &[]);
        for (id, found) in (0..).zip(found.chunks(4)) {
            let down = if id % 8 < 5 { id + 3 } else { id + 95 };
            let up = if id % 8 >= 3 { id - 3 } else { id + 105 };
            assert_eq!(found, [id ^ 7, id ^ 1, down, up]);
        }
    });
}

#[test]
fn block_reads_and_writes_stride_by_the_sub_group_size() {
    Rig::with_each_build("groups", |rig| {
        let input = rig.upload(&(0..32).collect::<Vec<u32>>());
        let found = rig.results::<u32>("blocks", [1, 16], 32, &[input.argument()]);
        assert_eq!(found, (0..32).map(|index| index ^ 8).collect::<Vec<_>>());
    });
}

#[test]
fn asynchronous_copies_are_complete_after_the_wait() {
    Rig::with_each_build("groups", |mut rig| {
        rig.seed = Some(3);
        let input = rig.upload(&(0..199).collect::<Vec<u32>>());
        let found = rig.results::<u32>("staged", [1, 100], 100, &[input.argument()]);
        assert_eq!(
            found,
            (0..100).map(|index| 2 * index + 1).collect::<Vec<_>>()
        );
    });
}

#[test]
fn non_uniform_operations_count_only_the_active_work_items() {
    let found = Rig::load("cpu/votes").results::<u32>("odd_ones", [1, 32], 8 * 16, &[]);
    for (id, found) in (1..).step_by(2).zip(found.chunks(8)) {
        let (first, low) = (id / 16 * 16 + 1, u32::from(id < 16));
        let product = (first..=id).step_by(2).map(|id| id % 4).product();
        let elected = u32::from(id == first);
        assert_eq!(
            found,
            [elected, first, 0x2222, 1 + low, low, product, first, id ^ 2]
        );
    }
}
