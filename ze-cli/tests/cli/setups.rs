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
        "old" => outcome.expect(0, &["Arc A770", "no double", "not reported by this driver"]),
        "a770" => outcome.expect(
            0,
            &["Arc A770", "512 execution units", "no double", "12.55.8"],
        ),
        "b580" => outcome.expect(
            0,
            &["Arc B580", "160 execution units", ", double", "20.1.0"],
        ),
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

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn kernel_that_needs_too_much_is_named_with_the_amount_and_the_limit() {
    if !has_a_device() {
        return;
    }
    let source = "kernel void innocent(global uint *o) { o[0] = 1; }
        __attribute__((reqd_work_group_size(GROUP, 1, 1))) kernel void greedy(global uint *o) {
            SPACE uint array[LENGTH];
            for (int i = 0; i < o[3]; i++) array[o[i]] = i;
            barrier(CLK_LOCAL_MEM_FENCE);
            o[0] = array[o[2]];
        }";
    let shell = Shell::new().with_file("k.cl", source);
    let fails = |space: &str, length: u32, group: u32, texts: &[&str]| {
        let options = format!("--options=-DSPACE={space} -DLENGTH={length} -DGROUP={group}");
        let words = [
            "run",
            "k.cl",
            "greedy",
            "--global=2048",
            "out:u32:4",
            &options,
        ];
        shell.ze_with(words).expect(1, texts);
    };
    let (memory_limit, group_limit) = match setup().as_str() {
        "b580" => ("has 131072", "allows 1024"),
        "a770" => ("has 65536", "allows 1024"),
        _ => ("has 65536", "allows 512"),
    };
    fails(
        "local",
        50_000,
        8,
        &["`greedy` needs 200000 bytes of local memory", memory_limit],
    );
    fails(
        "local",
        4,
        2048,
        &["cause:  `greedy` requires groups of 2048", group_limit],
    );
    // The old driver doesn't check this.
    if setup() != "old" {
        fails(
            "private",
            1_000_000,
            8,
            &[
                "`greedy` needs 4000000 bytes of private memory",
                "the limit is about",
            ],
        );
    }
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn both_compilers_give_a_source_the_cards_macros_and_functions() {
    if !matches!(setup().as_str(), "a770" | "b580") {
        return;
    }
    let kernels = ["ocloc", "clang"].map(|compiler| {
        let shell = Shell::new().with_file("k.cl", include_str!("extensions.cl"));
        let outcome = shell
            .with_variable("ZE_SAFE_COMPILER", compiler)
            .ze("build k.cl --json");
        outcome.expect(0, &[]).json()["kernels"].take()
    });
    assert_eq!(kernels[0], kernels[1]);
    let has = |name: &str| kernels[0].as_array().unwrap().contains(&name.into());
    assert_eq!(has("doubles"), setup() == "b580");
    assert_eq!(has("split_matrix"), setup() == "a770");
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn loaders_lifetime_check_is_named_when_it_refuses_an_append() {
    // The old loader has no such check.
    if setup() == "a770" {
        Shell::new()
            .with_variable("ZE_ENABLE_VALIDATION_LAYER", "1")
            .with_variable("ZE_ENABLE_HANDLE_LIFETIME", "1")
            .ze("run saxpy.spv saxpy --global 1 f32:2 out:f32:1 out:f32:1 u32:1")
            .expect(1, &["ZE_ENABLE_HANDLE_LIFETIME is set"]);
    }
}
