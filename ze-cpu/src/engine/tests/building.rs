//! Linking, specialisation, and modules that are unusual but valid.

use super::harness::{Rig, all_checks, assert_mentions, build, spirv};
use crate::engine::{BuildError, Program, Source, constant_size};

fn link(names: &[&str]) -> Result<Program, BuildError> {
    let modules: Vec<_> = names
        .iter()
        .map(|name| spirv(&format!("cpu/{name}")))
        .collect();
    let constants = &[];
    let sources: Vec<_> = modules
        .iter()
        .map(|spirv| Source { spirv, constants })
        .collect();
    Program::build(&sources, all_checks())
}

#[test]
fn functions_and_variables_link_across_modules() {
    let rig = Rig::new(link(&["library", "importer"]).unwrap());
    assert_eq!(rig.program.entry_points()[0].source, 1);
    assert_eq!(rig.results::<i32>("linked", [1, 1], 2, &[]), [15, 41]);
}

#[test]
fn a_missing_or_doubled_export_is_named() {
    let missing = link(&["importer"]).unwrap_err();
    assert!(missing.is_unresolved_import());
    assert_mentions(&missing.to_string(), &["`triple` is imported", "linked"]);
    let doubled = link(&["library", "library"]).unwrap_err();
    assert!(!doubled.is_unresolved_import());
    assert_mentions(&doubled.to_string(), &["is exported twice"]);
}

#[test]
fn specialisation_constants_replace_their_defaults() {
    let spirv = &spirv("cpu/handwritten");
    let run = |constants: &[(u32, u64)]| {
        let rig = Rig::new(Program::build(&[Source { spirv, constants }], all_checks()).unwrap());
        rig.results::<u32>("specialised", [1, 1], 1, &[])[0]
    };
    assert_eq!(
        [run(&[]), run(&[(7, 21)]), run(&[(7, 21), (8, 1)])],
        [5, 21, 42]
    );
    assert_eq!(
        [7, 8, 9].map(|id| constant_size(spirv, id)),
        [Some(4), Some(1), None]
    );
}

fn transform(module: &[u8], kernel: &str, number: u32) -> u32 {
    let rig = Rig::new(build(module).unwrap());
    let cell = rig.upload(&[number]);
    rig.run(kernel, [1, 1], &[cell.argument()]);
    cell.read()[0]
}

#[test]
fn integers_of_odd_widths_wrap_at_their_own_width() {
    assert_eq!(
        transform(&spirv("cpu/handwritten"), "narrow", 0x11C0_0001),
        0xFF80_0002
    );
}

#[test]
fn blocks_may_come_before_those_that_dominate_them() {
    assert_eq!(transform(&spirv("cpu/handwritten"), "backwards", 9), 81);
}

#[test]
fn a_module_may_have_either_byte_order() {
    let mut module = spirv("cpu/handwritten");
    module.chunks_mut(4).for_each(<[u8]>::reverse);
    assert_eq!(transform(&module, "backwards", 9), 81);
}

#[test]
fn a_kernel_reports_the_memory_that_it_takes() {
    let rig = Rig::load("cpu/mistakes");
    assert_eq!(rig.kernel("write_local").local_memory_size(), 32);
    assert_eq!(rig.kernel("read_private").private_memory_size(), 48);
}
