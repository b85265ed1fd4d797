//! The command on broken installations of Intel's real loader, driver and compiler.

use std::env;
use std::os::unix::fs::symlink;

use crate::Shell;

const CARD: &str = "0000:03:00.0";
const BUILD: &str = "build saxpy.spv --device gpu";

/// A shell whose machine has an A770, and whose library folder has had these shell commands run in
/// it. One set-up is enough for these tests, so this is `None` on the others.
fn installation(change: &str) -> Option<Shell> {
    if env::var("ZE_TEST_DRIVER").expect("run this through `cargo xtask with-driver`") != "a770" {
        eprintln!("skipped: this test runs on the set-up `a770`");
        return None;
    }
    let mut shell = Shell::new()
        .with_small_bar(CARD)
        .with_file("dev/dri/renderD128", "")
        .with_variable("LD_LIBRARY_PATH", "")
        .with_variable("NEO_CACHE_PERSISTENT", "0");
    let root = shell.folder.path();
    symlink("/usr", root.join("usr")).unwrap();
    symlink(
        "i915",
        root.join(format!("sys/bus/pci/devices/{CARD}/driver")),
    )
    .unwrap();
    let script = include_str!("installations.sh");
    let wrapper = ["unshare", "--mount", "sh", "-c", script, "sh", change];
    shell.wrapper = wrapper.map(String::from).into();
    Some(shell)
}

/// Checks that `ze doctor` first fails on this line, with this diagnosis, and that a build gives
/// the same diagnosis.
#[track_caller]
fn assert_diagnosed(shell: impl Fn() -> Option<Shell>, line: &str, rule: &str, texts: &[&str]) {
    let Some(first_shell) = shell() else { return };
    let report = first_shell.ze("doctor --json").expect(1, &[]).json();
    let mut checks = report["checks"].as_array().unwrap().iter();
    let first = checks.find(|check| check["status"] == "failed").unwrap();
    let found = &first["diagnoses"][0];
    assert_eq!([&first["name"], &found["rule"]], [line, rule], "{report:#}");
    for text in texts {
        assert!(found.to_string().contains(text), "{found:#}");
    }
    shell().unwrap().ze(BUILD).expect(1, texts);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn healthy_libraries_load() {
    let Some(shell) = installation("") else {
        return;
    };
    // The copy fails, since this set-up executes nothing.
    let texts = [
        "ok    loader",
        "ok    driver",
        "ok    compiler",
        "ok    build",
    ];
    shell.ze("doctor").expect(1, &texts);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn missing_driver_is_named_with_its_package() {
    let shell = || installation("rm libze_intel_gpu.so*");
    assert_diagnosed(shell, "driver", "no-driver", &["libze-intel-gpu1"]);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn library_that_the_driver_lacks_is_named_with_its_package() {
    let texts = [
        "libze_intel_gpu.so.1 can't be loaded: libigdgmm.so.12 is missing",
        "`libigdgmm12`",
    ];
    assert_diagnosed(
        || installation("rm libigdgmm.so*"),
        "driver",
        "broken-driver",
        &texts,
    );
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn old_cpp_library_on_the_search_path_is_named() {
    // Any library with symbol versions of its own lacks those of libstdc++.
    let shell = || {
        let shell = installation("mkdir ../conda; cp libz.so.1 ../conda/libstdc++.so.6")?;
        let folder = shell.folder.path().join("conda");
        Some(shell.with_variable("LD_LIBRARY_PATH", folder))
    };
    let texts = [
        "the libstdc++.so.6 that LD_LIBRARY_PATH supplies",
        "lacks GLIBCXX_3.4.",
    ];
    assert_diagnosed(shell, "loader", "broken-loader", &texts);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn missing_compiler_is_named_with_its_package() {
    let texts = ["libigc.so.2, is not installed", "`libigc2`"];
    assert_diagnosed(
        || installation("rm libigc.so*"),
        "compiler",
        "no-compiler",
        &texts,
    );
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn compiler_of_the_other_major_version_does_not_count() {
    let shell = || installation("rm libigc.so*; cp libz.so.1 libigc.so.1");
    let texts = ["only libigc.so.1 is installed, and this driver needs libigc.so.2"];
    assert_diagnosed(shell, "compiler", "no-compiler", &texts);
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn library_that_the_compiler_lacks_is_named_with_its_package() {
    let texts = [
        "libigc.so.2 can't be loaded: libz.so.1 is missing",
        "`zlib1g`",
    ];
    assert_diagnosed(
        || installation("rm libz.so*"),
        "compiler",
        "broken-compiler",
        &texts,
    );
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn damaged_files_are_named() {
    for (name, bytes, line) in [
        ("libze_intel_gpu.so.1", 10, "driver"),
        ("libze_intel_gpu.so.1", 100_000, "driver"),
        ("libigdgmm.so.12", 10, "driver"),
        ("libigc.so.2", 100_000, "compiler"),
    ] {
        let change = format!("rm {name}; head -c {bytes} ../real/{name} >{name}");
        let texts = ["can't be loaded", "reinstall the damaged library"];
        assert_diagnosed(
            || installation(&change),
            line,
            &format!("broken-{line}"),
            &texts,
        );
    }
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn without_intels_front_end_clang_compiles_a_source() {
    let Some(shell) = installation("rm libigdfcl.so*") else {
        return;
    };
    if crate::has_a_compiler() {
        let shell = shell.with_file("k.cl", "kernel void twice(global int *x) { *x *= 2; }");
        shell.ze("build k.cl --device gpu").expect(0, &["twice"]);
    }
}

#[test]
#[ignore = "needs a set-up of `cargo xtask with-driver`"]
fn of_two_drivers_the_one_that_the_linker_prefers_is_judged() {
    // The linker's cache lists both. Only the one from before release 25.44 needs the workaround.
    for (folders, is_old) in [("$PWD/old $PWD/new", true), ("$PWD/new $PWD/old", false)] {
        let change = format!(
            "rm libze_intel_gpu.so*; cd ..; mkdir old new
            for file in old/libze_intel_gpu.so.1.6.35096 new/libze_intel_gpu.so.1.15.39122; do
                cc -shared -nostdlib -Wl,-soname,libze_intel_gpu.so.1 -o $file -xc /dev/null
            done
            /sbin/ldconfig -n old new
            /sbin/ldconfig -X -i -C $PWD/cache -f /dev/null {folders}
            mount --bind cache /etc/ld.so.cache"
        );
        let Some(shell) = installation(&change) else {
            return;
        };
        let file = if is_old {
            "so.1.6.35096"
        } else {
            "so.1.15.39122"
        };
        let outcome = shell.ze("doctor").expect(1, &[file]);
        let has_workaround = outcome.stderr.contains("ExperimentalCopyThroughLock=0");
        assert_eq!(has_workaround, is_old, "{}", outcome.stderr);
    }
}
