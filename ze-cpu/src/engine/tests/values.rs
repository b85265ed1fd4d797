//! Compares what kernels compute with plain Rust.

use std::process::Command;

use super::harness::{Number, Rig, assert_mentions, value};
use crate::engine::Argument;

fn vector<T: Number>(components: [T; 4]) -> Argument {
    let bytes = components.map(|component| (component.to_word() as u32).to_le_bytes());
    Argument::Value(bytes.as_flattened().into())
}

#[test]
fn saxpy_stops_at_its_count() {
    let rig = Rig::load("saxpy");
    let (x, y) = (rig.upload(&[1f32; 1000]), rig.upload(&[2f32; 1001]));
    rig.run(
        "saxpy",
        [8, 128],
        &[value(3f32), x.argument(), y.argument(), value(1000u32)],
    );
    assert_eq!(y.read::<f32>(), [&[5.0; 1000][..], &[2.0]].concat());
}

#[test]
fn work_items_know_their_place_in_three_dimensions() {
    Rig::with_each_build("values", |mut rig| {
        rig.global_offset = [10, 20, 30];
        let out = rig.zeros::<u64>(11 * 10 * 21 * 6);
        let kernel = rig.kernel("positions");
        rig.launch(kernel, [2, 3, 2], [5, 7, 3], &[out.argument()])
            .unwrap();
        for (index, found) in (0..).zip(out.read::<u64>().chunks(11)) {
            let (x, y, z) = (index % 10, index / 10 % 21, index / 210);
            let local = x % 5 + 5 * (y % 7) + 35 * (z % 3);
            assert_eq!(
                found,
                [x + 10, y + 20, z + 30, local, y / 7, z % 3, 21, 2, 5, 20, 3]
            );
        }
    });
}

fn tangle(id: u32) -> u32 {
    let (mut a, mut b) = (id, 1);
    'done: for i in 0..id % 13 {
        if a & 3 == 1 {
            a += 5;
            continue;
        }
        for _ in 0..i {
            (a, b) = (b, a);
            if a % 7 == 3 {
                break;
            }
            if b % 31 == 30 {
                break 'done;
            }
        }
        match a % 5 {
            0 => b += 3,
            1 => (a, b) = (a ^ (b * 3), b * 3),
            3 => a ^= b,
            _ => a += i,
        }
    }
    a.wrapping_mul(1000).wrapping_add(b)
}

#[test]
fn diverging_work_items_each_follow_their_own_path() {
    Rig::with_each_build("values", |rig| {
        let found = rig.results::<u32>("tangle", [5, 200], 1000, &[]);
        assert_eq!(found, (0..1000).map(tangle).collect::<Vec<_>>());
    });
}

#[test]
fn a_loop_can_have_two_entrances() {
    let expected = |id: u32| {
        let mut n = if id % 2 == 1 { id * 2 + 1 } else { id };
        while n < 500 {
            n = (n + 7) * 2 + 1;
        }
        n
    };
    Rig::with_each_build("values", |rig| {
        let found = rig.results::<u32>("irreducible", [1, 600], 600, &[]);
        assert_eq!(found, (0..600).map(expected).collect::<Vec<_>>());
    });
}

#[test]
fn structs_have_their_c_layout_and_are_passed_by_copy() {
    let mut record = [0; 48];
    record[0] = 1;
    record[8..16].copy_from_slice(&20u64.to_le_bytes());
    (record[16], record[18], record[20], record[36]) = (10, 20, 30, 7);
    Rig::with_each_build("values", |rig| {
        let packed = rig.upload::<u8>(&[[9, 0, 1, 0, 0]; 5].concat());
        let rest = [Argument::Value(record.into()), packed.argument()];
        let expected = [0, 1, 2, 3, 4].map(|id| 20 * (id % 3 + 1) + id + 7 * id + 21 + 256);
        assert_eq!(rig.results::<i32>("structs", [1, 5], 5, &rest), expected);
    });
}

#[test]
fn generic_pointers_reach_every_space_and_know_which() {
    Rig::with_each_build("values", |rig| {
        assert_eq!(
            rig.results::<i32>("generic_pointers", [1, 4], 4, &[]),
            [51, 62, 73, 51]
        );
    });
}

#[test]
fn program_scope_variables_start_initialised_and_last_between_launches() {
    Rig::with_each_build("values", |rig| {
        let run = |index: i32| rig.results::<i32>("program_scope", [1, 1], 1, &[value(index)]);
        assert_eq!([run(1), run(3)], [[133], [210]]);
        assert_eq!(rig.program.global("total").unwrap().bytes().load(0, 4), 210);
    });
}

#[test]
fn vectors_are_cast_shuffled_and_indexed() {
    let v = [0x0102_0304, 0x0506_0708, 0x090A_0B0C, 0x0D0E_0F10u32];
    let reversed = [v[3], v[2], v[1], v[0]].map(u32::swap_bytes);
    let (changed, selected) = ([v[0], 9, v[2], v[3]], [v[0], v[2], 9, v[0]]);
    let expected = [reversed, changed, selected, [v[2], v[3], v[0], 0x0E0F_1009]].concat();
    Rig::with_each_build("values", |rig| {
        assert_eq!(
            rig.results::<u32>("vectors", [1, 1], 16, &[vector(v), value(1)]),
            expected
        );
    });
}

#[test]
fn conversions_round_and_saturate_as_asked() {
    let big = (1i64 << 40) + 1;
    let bits = |float: f32| float.to_bits() as i32;
    let whole = [-2, -2, -3, -2, 0, 32767, 0];
    let floats = [bits(big as f32), bits(big as f32) + 1, 0xC780];
    Rig::with_each_build("values", |rig| {
        let rest = [value(-2.5f32), value(big)];
        let found = rig.results::<i32>("conversions", [1, 1], 10, &rest);
        assert_eq!(found, [&whole[..], &floats].concat());
    });
}

#[test]
fn doubles_keep_their_last_bit() {
    let rig = Rig::load("cpu/values");
    let found = rig.results::<u32>("doubles", [1, 1], 3, &[value(1f64.next_up())]);
    assert_eq!(found, [1f32.next_up().to_bits(), 0x3C01, 2]);
}

#[test]
fn geometric_functions_do_not_overflow_on_the_way() {
    let rest = [vector([3f32, 4.0, 0.0, 0.0]), vector([1f32, 1.0, 6.0, 0.0])];
    let expected = [
        [7.0, 5e30, 7.0, 3.0],
        [24.0, -18.0, -1.0, 0.0],
        [0.6, 0.8, 0.0, 0.0],
        [0.0; 4],
    ];
    Rig::with_each_build("values", |rig| {
        let found = rig.results::<f32>("geometry", [1, 1], 16, &rest);
        for (found, expected) in found.into_iter().zip(expected.concat()) {
            assert!(
                (found - expected).abs() <= expected.abs() * f32::EPSILON,
                "{found} {expected}"
            );
        }
    });
}

#[test]
fn atomics_lose_no_update_across_threads() {
    let squares = (0..8000).fold(0, |all, id| all ^ (id * id));
    Rig::with_each_build("values", |rig| {
        let found = rig.results::<i32>("atomics", [80, 100], 4, &[]);
        assert_eq!(found, [800_000, -7999, squares, 16_000]);
    });
}

#[test]
fn float_atomics_lose_no_update() {
    let rig = Rig::load("cpu/extensions");
    assert_eq!(
        rig.results::<f32>("accumulate", [2000, 100], 1, &[]),
        [50_000.0]
    );
}

#[test]
fn carries_wide_products_and_pointer_differences_are_exact() {
    let rig = Rig::load("cpu/extensions");
    let found = rig.results::<i32>("rarities", [1, 1], 8, &[value(-3), value(5)]);
    assert_eq!(found, [2, 1, 8, 1, -15, -1, 2, 5]);
}

#[test]
fn a_seed_reorders_groups_and_batches_and_drops_none() {
    let mut rig = Rig::load("cpu/values");
    for grid in [[12, 64], [1, 768]] {
        let mut turns = |seed| {
            rig.seed = seed;
            rig.results::<u32>("turns", grid, 12, &[rig.zeros::<u32>(1).argument()])
        };
        let (plain, mut shuffled) = (turns(None), turns(Some(1)));
        assert_eq!(turns(Some(1)), shuffled);
        assert_ne!(shuffled, plain);
        shuffled.sort_unstable();
        assert_eq!(shuffled, plain);
    }
}

#[test]
fn fresh_private_and_local_memory_hold_poison() {
    let rig = Rig::load_with("cpu/builds/values-O0", Default::default());
    assert_eq!(
        rig.results::<u32>("uninitialised", [2, 1], 4, &[value(1)]),
        [0xFFFA_FFFA; 4]
    );
}

/// This test runs itself in a child process, to capture the real standard output.
#[test]
fn printf_writes_to_standard_output() {
    const INNER: &str = "ZE_CPU_TEST_PRINTS";
    if std::env::var_os(INNER).is_some() {
        return Rig::with_each_build("values", |rig| {
            let rest = [vector([1f32, 2.5, -3.0, 0.25])];
            assert_eq!(rig.results::<i32>("greet", [1, 2], 1, &rest), [0]);
        });
    }
    let mut inner = Command::new(std::env::current_exe().unwrap());
    let output = inner
        .arg("printf_writes_to_standard_output")
        .env(INNER, "1")
        .output()
        .unwrap();
    let lines = [-3, -2].map(|id| format!("item {id}: 1.0,2.5,-3.0,0.2 0x10000000000\n"));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_mentions(&printed, &[&lines.concat().repeat(3), "1 passed"]);
}
