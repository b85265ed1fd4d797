//! Tests of the reader, on what compilers emit and on modules built here, word by word.

mod builder;
mod damage;
mod declarations;
mod foreign;
mod invariants;
mod scale;
mod signatures;
mod writes;

use ze_spirv::{ErrorKind, Module};

/// The bytes of a file under `kernels/reader`, or of one in this crate's `tests/sycl`.
fn file(name: &str) -> Vec<u8> {
    let folder = match name.starts_with("sycl/") {
        true => "tests",
        false => "../kernels/reader",
    };
    let path = format!("{}/{folder}/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn module(name: &str) -> Module {
    Module::parse(&file(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The files that one source compiles to: by clang at `-O2`, at `-O0` and with `-g`, and by ocloc.
fn builds(source: &str) -> [String; 4] {
    [
        format!("{source}.spv"),
        format!("builds/{source}-O0.spv"),
        format!("builds/{source}-debug.spv"),
        format!("builds/{source}-ocloc.spv"),
    ]
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, phrase: &str) {
    let error = Module::parse(bytes).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(phrase), "{error}");
}
