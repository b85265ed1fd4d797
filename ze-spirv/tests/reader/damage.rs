//! Damaged modules give an error or a consistent answer, never a panic.

use fastrand::Rng;
use ze_spirv::ErrorKind;

use crate::builder::{BOUND, bytes};
use crate::{assert_refused, file, invariants, module};

/// Small modules from three compilers.
const SAMPLES: [&str; 3] = [
    "plain.spv",
    "sycl/kernels.spv",
    "builds/signatures-ocloc.spv",
];

/// The header, then each instruction.
fn pieces(words: &[u32]) -> Vec<Vec<u32>> {
    let (header, mut rest) = words.split_at(5);
    let mut pieces = vec![header.to_vec()];
    while let Some(first) = rest.first() {
        pieces.push(rest.split_off(..(first >> 16) as usize).unwrap().to_vec());
    }
    pieces
}

#[test]
fn a_module_cut_at_any_byte_says_so() {
    for name in &SAMPLES[..2] {
        let whole = file(name);
        for length in 1..whole.len() {
            let error = ze_spirv::Module::parse(&whole[..length]).unwrap_err();
            // Just after the memory model, what is left is a whole module with nothing in it.
            let kinds = [ErrorKind::Truncated, ErrorKind::NoKernels];
            assert!(kinds.contains(&error.kind()), "{name}, {length}: {error}");
            assert!(error.to_string().contains("cut off"), "{error}");
        }
    }
}

#[test]
fn a_module_cut_between_functions_names_the_missing_kernel() {
    let pieces = pieces(module("signatures.spv").words());
    let starts_function = |piece: &Vec<u32>| piece[0] & 0xffff == spirv::Op::Function as u32;
    let last = pieces.iter().rposition(starts_function).unwrap();
    let cut = bytes(&pieces[..last].concat());
    assert_refused(&cut, ErrorKind::Truncated, "\"counts\" is never defined");
}

/// Damage that keeps the instructions' bounds, so that it reaches the analysis.
fn damage_instructions(rng: &mut Rng, pieces: &mut Vec<Vec<u32>>) {
    let bound = pieces[0][BOUND];
    let [at, other] = [(); 2].map(|()| rng.usize(1..pieces.len()));
    match rng.u8(..6) {
        0 => drop(pieces.remove(at)),
        1 => pieces.swap(at, other),
        2 => pieces.insert(at, pieces[other].clone()),
        3 => pieces[at][0] = pieces[at][0] & !0xffff | pieces[other][0] & 0xffff,
        4 if pieces[at].len() > 1 => {
            pieces[at].pop();
            pieces[at][0] -= 1 << 16;
        }
        _ => {
            let values = [0, 1, u32::MAX, 1 << 31, rng.u32(..bound), rng.u32(..bound)];
            if let Some(operand) = rng.choice(&mut pieces[at][1..]) {
                *operand = rng.choice(values).unwrap();
            }
        }
    }
}

#[test]
fn damaged_instructions_never_panic() {
    const ROUNDS: usize = 300;
    let mut rng = Rng::with_seed(1);
    for name in SAMPLES {
        let original = pieces(module(name).words());
        let accepted = (0..ROUNDS).filter(|_| {
            let mut pieces = original.clone();
            for _ in 0..rng.usize(1..6) {
                damage_instructions(&mut rng, &mut pieces);
            }
            invariants::check(&bytes(&pieces.concat()))
        });
        let accepted = accepted.count();
        assert!((ROUNDS / 10..ROUNDS).contains(&accepted), "{accepted}");
    }
}

#[test]
fn damaged_bytes_never_panic() {
    let mut rng = Rng::with_seed(2);
    for name in SAMPLES.into_iter().chain(["plain.cl"]) {
        let original = file(name);
        for _ in 0..200 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..4) {
                *rng.choice(&mut bytes).unwrap() = rng.u8(..);
            }
            invariants::check(&bytes);
        }
    }
}
