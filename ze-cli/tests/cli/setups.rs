//! The command on Intel's real loader and drivers. `cargo xtask test` runs these on each set-up.

use std::env;

use crate::Shell;

fn setup() -> String {
    env::var("ZE_TEST_DRIVER").expect("run this through `cargo xtask with-driver`")
}

fn has_a_device() -> bool {
    !setup().starts_with("no-")
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn doctor_names_the_right_cause() {
    let report = Shell::new().ze("doctor --json").expect(1, &[]).json();
    let mut checks = report["checks"].as_array().unwrap().iter();
    let first = checks.find(|check| check["status"] == "failed").unwrap();
    let (name, text) = match setup().as_str() {
        "no-loader" => ("loader", "libze_loader.so.1, is not installed"),
        "no-driver" => ("driver", "libze_intel_gpu.so.1, is not installed"),
        // Which check fails depends on whether this machine has a GPU for the set-up to hide.
        "no-device" => (first["name"].as_str().unwrap(), "/dev/dri"),
        _ => ("copy", "executes nothing"),
    };
    assert_eq!(first["name"], name);
    let said = format!(
        "{} {}",
        first["diagnoses"][0]["cause"], first["diagnoses"][0]["help"]
    );
    assert!(
        said.contains(text) || has_a_device() && first["detail"].to_string().contains(text),
        "{first}"
    );
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn info_shows_the_card_or_why_there_is_none() {
    let outcome = Shell::new().ze("info");
    match setup().as_str() {
        "old" | "a770" => outcome.expect(0, &["Arc A770", "512 execution units", "no double"]),
        "b580" => outcome.expect(0, &["Arc B580", "160 execution units", ", double"]),
        _ => outcome.expect(1, &["no Level Zero device", "cause:", "help:"]),
    };
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn selftest_fails_where_nothing_executes() {
    let text = if has_a_device() {
        "FAIL  launch"
    } else {
        "no Level Zero device"
    };
    Shell::new().ze("selftest").expect(1, &[text]);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn build_compiles_a_source_for_the_card() {
    let shell = Shell::new().with_file("k.cl", "kernel void twice(global int *x) { *x *= 2; }");
    match has_a_device() {
        true => shell
            .ze("build k.cl --device gpu")
            .expect(0, &["for Intel(R)", "twice"]),
        false => shell
            .ze("build saxpy.spv --device gpu")
            .expect(1, &["no Level Zero device"]),
    };
}
