//! No damage to a module makes the engine panic, hang or touch memory that it was not given.

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::harness::{Rig, all_checks, build, build_module, spirv};
use crate::engine::{Argument, Checks, ParameterKind};

const MODULES: [&str; 10] = [
    "values",
    "builds/values-O0",
    "groups",
    "builds/groups-ocloc",
    "mistakes",
    "ordered",
    "partial",
    "votes",
    "handwritten",
    "extensions",
];

/// `ZE_CPU_TEST_ROUNDS` asks for a longer run.
fn rounds() -> u64 {
    std::env::var("ZE_CPU_TEST_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap())
}

/// Changes a few words in ways that often leave the module well formed, but ill typed.
fn damage(module: &mut [u8], random: &mut Rng) {
    let (words, _) = module.as_chunks_mut();
    for _ in 0..random.u32(1..4) {
        let (here, there) = (random.usize(5..words.len()), random.usize(5..words.len()));
        let [word, other] = [words[here], words[there]].map(u32::from_le_bytes);
        let changed = match random.u32(..6) {
            _ if word >> 16 != 0 && random.u32(..8) != 0 => word & !0xFFFF | random.u32(..370),
            0 => word ^ 1 << random.u32(..32),
            1 => [0, 1, 63, 64, 65, 1 << 31, u32::MAX][random.usize(..7)],
            2 => other,
            _ => word.wrapping_add_signed(random.i32(-8..8)),
        };
        words[here] = changed.to_le_bytes();
    }
}

fn run_every_kernel(rig: &Rig, random: &mut Rng) {
    let bystander = rig.upload(&[7u64; 8]);
    for kernel in (rig.program.entry_points().iter()).flat_map(|it| &it.kernel) {
        // These two would only fill the log, and wait to be cancelled.
        if ["greet", "spin"].contains(&kernel.name()) {
            continue;
        }
        let argument = |kind| match kind {
            ParameterKind::Pointer => rig.zeros::<u64>(1024).argument(),
            ParameterKind::Local => Argument::Local(512),
            ParameterKind::Value { size } => {
                Argument::Value((0..size).map(|_| random.u8(..) & random.u8(..2)).collect())
            }
        };
        let kinds = kernel.parameters().iter().copied();
        let arguments: Vec<_> = kinds.map(argument).collect();
        let size = kernel.required_group_size().unwrap_or([70, 1, 1]);
        // Finishing and faulting are both fine.
        let _ = rig.launch(kernel, [1, 1, 1], size, &arguments);
    }
    assert_eq!(bystander.read::<u64>(), [7; 8]);
}

#[test]
fn damaged_modules_are_refused_or_run_within_bounds() {
    let mut modules = MODULES.map(|name| spirv(&format!("cpu/{name}"))).to_vec();
    modules.push(super::matrices::every_matrix_instruction());
    let mut built = 0;
    for seed in 0..rounds() {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let mut module = modules[random.usize(..modules.len())].clone();
        damage(&mut module, random);
        let checks = if random.bool() {
            all_checks()
        } else {
            Checks::default()
        };
        let Ok(program) = build_module(&module, checks) else {
            continue;
        };
        built += 1;
        let rig = &Rig::new(program);
        // Damage can make a loop endless.
        let (running, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = finished.recv_timeout(Duration::from_millis(100));
                rig.cancel.store(true, Ordering::Relaxed);
            });
            let _running = running;
            run_every_kernel(rig, random);
        });
    }
    assert!(
        built > rounds() / 20,
        "only {built} modules were sound enough to run"
    );
}

#[test]
fn a_module_that_is_cut_short_is_refused() {
    let module = spirv("cpu/handwritten");
    let first_entry_point = 4 * 30;
    for length in (0..20).chain(first_entry_point..module.len()) {
        assert!(build(&module[..length]).is_err(), "{length}");
    }
}
