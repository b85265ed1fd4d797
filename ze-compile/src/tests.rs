use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use ze_spirv::Module;

use crate::compile::{Options, compile};
use crate::error::{Failure, Result};
use crate::target::Target;
use crate::toolchain::Toolchain;
use crate::{Build, flags, includes, text};

const FILL: &str = "// café\n#define ONE \\\n 1\nkernel void fill(global int *x) { x[0] = ONE; }\n";

/// The compilers that are installed. Without any, the test is skipped, except in CI.
fn toolchains() -> Vec<Toolchain> {
    let found = Toolchain::find(&env::var_os("PATH").unwrap_or_default(), "").unwrap();
    if found.is_empty() {
        assert!(
            env::var_os("CI").is_none(),
            "no OpenCL C compiler is installed"
        );
        eprintln!("skipped: no OpenCL C compiler is installed");
    }
    found
}

fn with(toolchain: &Toolchain, source: &str, path: Option<&Path>, flags: &str) -> Result<Module> {
    let spirv = compile(
        source.as_bytes(),
        path,
        &flags.into(),
        std::slice::from_ref(toolchain),
    )?;
    Ok(Module::parse(&spirv).unwrap())
}

fn for_device(toolchain: &Toolchain, source: &str, device: &str) -> Result<Module> {
    let options = Options {
        target: Some(Target::named(device)?),
        .."-Werror=macro-redefined".into()
    };
    let spirv = compile(
        source.as_bytes(),
        None,
        &options,
        std::slice::from_ref(toolchain),
    )?;
    Ok(Module::parse(&spirv).unwrap())
}

/// A stand-in for `ocloc`.
fn script(folder: &Path, body: &str) -> Toolchain {
    Toolchain::Ocloc(program(folder.join("ocloc"), body))
}

fn program(path: PathBuf, body: &str) -> PathBuf {
    // Through a child, since a file that any thread has open for writing can't be run.
    let mut write = std::process::Command::new("sh");
    write.args([
        "-c",
        "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$2\"",
        "sh",
        body,
    ]);
    assert!(write.arg(&path).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn every_way_to_save_a_text_gives_the_same_text() {
    let marked = format!("\u{feff}{}", FILL.replace('\n', "\r\n"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let variants: [Vec<u8>; _] = [
        marked.clone().into(),
        FILL.replace('\n', "\r").into(),
        format!("{FILL}\x1a").into(),
        FILL.chars().map(|it| it as u8).collect(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        marked
            .chars()
            .flat_map(|it| u32::from(it).to_le_bytes())
            .collect(),
    ];
    for bytes in variants {
        assert_eq!(text::decode(&bytes).as_deref(), Some(FILL), "{bytes:?}");
    }
    // Without a byte-order mark, UTF-16 is refused.
    assert_eq!(text::decode(&utf16(FILL, u16::to_le_bytes)), None);
    assert_eq!(text::decode(b"\x03\x02\x23\x07\0\x02\x01\0"), None);
}

#[test]
fn headers_are_found_beside_the_source_and_by_flag_whatever_the_path() {
    let root = tempfile::tempdir().unwrap();
    let [beside, elsewhere] = ["mes \"noyaux\" é", "en-têtes 2"].map(|it| root.path().join(it));
    for (folder, name, text) in [
        (&beside, "a.h", "\u{feff}#define A 1\r\n"),
        (&elsewhere, "b.h", "#define B 2"),
    ] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
    let source =
        "#include \"a.h\"\n#include <b.h>\nkernel void NAME(global T *x) { x[0] = A + B + 0.1; }";
    let flags = format!(
        "-D NAME=sum '-DT=unsigned int' -I '{}'",
        elsewhere.display()
    );
    for toolchain in &toolchains() {
        let module = with(toolchain, source, Some(&beside.join("-k 1.cl")), &flags).unwrap();
        assert_eq!(module.kernels()[0].to_string(), "sum(global i32* x)");
    }
}

#[test]
fn diagnostics_name_the_users_file_and_line() {
    for toolchain in &toolchains() {
        let source = "\u{feff}kernel void k(global double *x) {\r\n  x[0] = y;\r\n}";
        let error = with(toolchain, source, Some(Path::new("é \"k\".cl")), "-w").unwrap_err();
        let Failure::Rejected { what, log } = &error else {
            panic!("{error}");
        };
        assert!(what.ends_with("and the flags `-w`"), "{what}");
        assert!(
            log.starts_with("é \"k\".cl:2:10: error: use of undeclared identifier 'y'"),
            "{log}"
        );
    }
}

#[test]
fn a_switch_that_the_optimiser_narrows_still_compiles() {
    let source = "inline int f(int a) { return a * 7; }
        kernel void k(global int *x) {
            switch (x[0] & 3) { case 0: x[1] = f(x[5]); break; case 1: x[2]++; break;
                                case 2: x[3] /= x[9]; break; case 3: x[4] = 0; x[8] = 1; } }";
    for toolchain in &toolchains() {
        let module = with(toolchain, source, None, "").unwrap();
        assert!(module.requirements().odd_int_widths.is_empty());
        assert!(module.imports().is_empty(), "{:?}", module.imports());
    }
}

#[test]
fn intels_sub_group_functions_compile() {
    let source = "kernel void k(global int *x) { *x = intel_sub_group_shuffle(*x, 1u); }";
    for toolchain in &toolchains() {
        let module = with(toolchain, source, None, "").unwrap();
        assert_eq!(module.extensions(), ["SPV_INTEL_subgroups"]);
    }
}

#[test]
fn a_compilers_crash_is_typed() {
    for toolchain in &toolchains() {
        let error = with(toolchain, "#pragma clang __debug crash\n", None, "").unwrap_err();
        assert!(
            matches!(error, Failure::Died { ending: Ok(_), .. }),
            "{error}"
        );
    }
}

#[test]
fn a_compiler_that_hangs_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let stuck = script(folder.path(), "exec sleep 600");
    let limit = Duration::from_millis(50);
    let options = Options {
        timeout: Some(limit),
        .."".into()
    };
    let error = compile(FILL.as_bytes(), None, &options, &[stuck]).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("the compiler `ocloc` hung for 50ms"),
        "{error}"
    );
}

#[test]
fn half_an_ocloc_gives_way_to_the_next_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let broken = script(
        folder.path(),
        "echo 'Error! Loading of FCL library has failed!'; exit 250",
    );
    assert!(
        with(&broken, FILL, None, "")
            .unwrap_err()
            .to_string()
            .contains("FCL")
    );
    if let Some(next) = toolchains().pop() {
        let spirv = compile(FILL.as_bytes(), None, &"".into(), &[broken, next]).unwrap();
        assert!(Module::parse(&spirv).unwrap().kernel("fill").is_some());
    }
}

#[test]
fn a_file_that_cannot_be_run_hides_no_compiler() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(first.path().join("ocloc"), "").unwrap();
    script(second.path(), "");
    let path = std::env::join_paths([first.path(), second.path()]).unwrap();
    let found = Toolchain::find(&path, "ocloc").unwrap();
    assert!(matches!(&found[..], [Toolchain::Ocloc(file)] if file.starts_with(second.path())));
}

#[test]
fn with_no_compiler_the_error_says_what_to_install() {
    let none = Toolchain::find("/nowhere".as_ref(), "").unwrap();
    let error = compile(FILL.as_bytes(), None, &"".into(), &none).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("apt-get install clang-15 llvm-spirv-15"),
        "{error}"
    );
}

#[test]
fn bad_input_is_refused_before_any_compiler_starts() {
    let failure = |source: &[u8], flags: &str| {
        compile(source, None, &flags.into(), &[])
            .unwrap_err()
            .to_string()
    };
    assert!(failure(b"", "-D'x").contains("unclosed quote"));
    assert!(failure(b"", "-w -I").contains("`-I` has no value"));
    assert!(failure(b"\x03\x02\x23\x07", "").contains("is not text"));
    assert!(Toolchain::find("".as_ref(), "gcc").is_err());
    assert!(text::read("/dev/zero".as_ref(), 1 << 20).is_err());
}

#[test]
fn source_sees_its_devices_macros_and_literals() {
    let source = "kernel void k(global float *x) { x[0] *= 0.1; }
        #if __OPENCL_VERSION__ >= 300 && defined cl_intel_required_subgroup_size
        kernel void intel() {}
        #endif
        #ifdef cl_khr_fp64
        kernel void fp64() {}
        #endif
        #ifdef __IMAGE_SUPPORT__
        kernel void images() {}
        #endif";
    for toolchain in &toolchains() {
        for (device, expected, has_double) in [
            ("A770", ["k", "intel", "images"], false),
            ("cpu", ["k", "intel", "fp64"], true),
        ] {
            let module = for_device(toolchain, source, device).unwrap();
            assert!(module.kernels().iter().map(|it| &it.name).eq(expected));
            assert_eq!(module.requirements().fp64, has_double);
        }
    }
    let error = Target::named("rtx4090").unwrap_err().to_string();
    assert!(error.contains("is not a known device"), "{error}");
}

#[test]
fn every_version_of_the_language_compiles_with_no_warning() {
    let source = "kernel void k(global int *x) { *x = 1; }";
    for toolchain in &toolchains() {
        for (version, device) in [("1.1", None), ("1.2", Some("b580")), ("3.0", Some("a770"))] {
            let options = Options {
                target: device.map(|it| Target::named(it).unwrap()),
                ..format!("-cl-std=CL{version} -Werror").as_str().into()
            };
            let toolchains = std::slice::from_ref(toolchain);
            let spirv = compile(source.as_bytes(), None, &options, toolchains).unwrap();
            assert!(Module::parse(&spirv).unwrap().kernel("k").is_some());
        }
    }
}

#[test]
fn inline_function_is_kept_if_it_is_called_and_otherwise_not_exported() {
    let source = "inline ATTRIBUTE int twice(int a) { return a * 2; }
        kernel void k(global int *x) { *x = twice(*x); }";
    for toolchain in toolchains()
        .iter()
        .filter(|it| matches!(it, Toolchain::Llvm(_)))
    {
        let called = with(
            toolchain,
            source,
            None,
            "'-DATTRIBUTE=__attribute__((noinline))'",
        );
        assert_eq!(called.unwrap().imports(), [""; 0]);
        let inlined = with(toolchain, source, None, "-DATTRIBUTE=").unwrap();
        assert_eq!(inlined.exports(), [""; 0]);
    }
}

#[test]
fn clang_writes_the_lowest_version_that_has_the_kernels_instructions() {
    let kernel = |value| format!("kernel void k(global int *x) {{ x[0] = x[3] + {value}; }}");
    for toolchain in toolchains()
        .iter()
        .filter(|it| matches!(it, Toolchain::Llvm(_)))
    {
        for (value, versions, capability) in [
            (
                "sub_group_shuffle_xor(x[1], 1u) + sub_group_ballot(x[2]).x",
                3..=3,
                "GroupNonUniformBallot",
            ),
            (
                "dot_acc_sat_4x8packed_us_int(x[0], x[1], x[2])",
                0..=2,
                "DotProductInput4x8BitPacked",
            ),
        ] {
            let module = with(toolchain, &kernel(value), None, "-Wall -Werror").unwrap();
            assert!(versions.contains(&module.version().1), "{module:?}");
            assert!(module.capabilities().iter().any(|it| it == capability));
            assert_eq!(module.imports(), [""; 0]);
        }
    }
}

#[test]
fn newest_clang_with_a_translator_of_its_version_is_taken() {
    let folder = tempfile::tempdir().unwrap();
    let chosen = |names: &[&str]| {
        for name in names {
            let body =
                format!("[ $1 = --version ] && echo 'LLVM version 19.1.0' || ! echo ran {name}");
            program(folder.path().join(name), &body);
        }
        let found = Toolchain::find(folder.path().as_ref(), "clang").unwrap();
        compile(b"", None, &"".into(), &found)
            .unwrap_err()
            .to_string()
    };
    assert!(chosen(&["clang-21", "llvm-spirv-15"]).ends_with("install both of one version"));
    assert!(chosen(&["clang-15", "clang", "clang-tidy-22"]).ends_with("ran clang-15"));
    assert!(chosen(&["llvm-spirv-19"]).ends_with("ran clang"));
}

#[test]
fn build_compiles_a_folder_and_lists_what_it_includes() {
    if toolchains().is_empty() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    for (name, text) in [
        (
            "kernels/k.cl",
            "#include \"../shared/a.h\"\nkernel void NAME() {}",
        ),
        ("kernels/parts/ignored.cl", "not OpenCL C"),
        ("shared/a.h", " #  include <b.h>"),
        ("shared/unused.h", ""),
        (
            "by flag/b.h",
            "#ifndef NAME\n#define NAME deep\n#include <b.h>\n#endif",
        ),
    ] {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
    let (kernels, out_dir) = (root.join("kernels"), root.join("out"));
    let output = out_dir.join(kernels.strip_prefix("/").unwrap());
    fs::create_dir_all(&output).unwrap();
    fs::write(output.join("deleted.spv"), "").unwrap();

    let build = Build::new(&kernels).flags(&format!("-I '{}/by flag'", root.display()));
    let inputs = build.compile_into(&out_dir).unwrap();
    let expected = ["by flag/b.h", "kernels", "kernels/k.cl", "shared/a.h"];
    assert_eq!(inputs, expected.map(|it| root.join(it)).into());
    let module = Module::parse(&fs::read(output.join("k.spv")).unwrap()).unwrap();
    assert!(module.kernel("deep").is_some());
    assert_eq!(fs::read_dir(&output).unwrap().count(), 1);

    let again = build.device("b580").compile_into(&out_dir).unwrap_err();
    assert!(again.to_string().contains("already filled"), "{again}");
    assert!(output.join("k.spv").exists());

    let empty = Build::new(root.join("shared")).compile_into(&out_dir);
    assert!(empty.unwrap_err().to_string().ends_with("no `.cl` file"));
}

#[test]
fn includes_are_found_behind_comments_macros_flags_and_links() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let source = r#"/* # */ # /**/ include /* a
        */ "../a.h" // #include "../unused.h"
        constant char *text = "/*";
        #define HEADER "../b.h"
        #include HEADER
        #include <link.h>"#;
    let files = [
        ("k/k.cl", source),
        ("a.h", ""),
        ("b.h", "#include \"c.h\""),
        ("c.h", ""),
        ("d.h", ""),
        ("unused.h", ""),
    ];
    for name in ["k", "system"] {
        fs::create_dir(root.join(name)).unwrap();
    }
    for (name, text) in files {
        fs::write(root.join(name), text).unwrap();
    }
    std::os::unix::fs::symlink("../unused.h", root.join("system/link.h")).unwrap();
    let flags = flags::parse(r#"-isystem../system '-DOTHER="../d.h"'"#).unwrap();
    let mut found = Default::default();
    includes::collect(&root.join("k/k.cl"), &flags, &mut found);
    let expected = "a.h b.h c.h d.h k k/k.cl system system/link.h".split(' ');
    assert_eq!(found, expected.map(|it| root.join(it)).collect());
}

#[test]
fn clang_takes_what_only_intels_header_declares_but_leaves_its_names_free() {
    for toolchain in toolchains()
        .iter()
        .filter(|it| matches!(it, Toolchain::Llvm(_)))
    {
        let uses = "kernel void k(global half2 *x) { half2 y = sigm(*x); *x = native_exp(y); }";
        let module = with(toolchain, uses, None, "-Wall -Werror").unwrap();
        assert!(module.requirements().fp16);
        // The driver supplies `sigm`, so there is nothing to link.
        assert_eq!(module.imports(), [""; 0]);
        let defines = "float sigm(float x) { return x; }
            kernel void k(global half *x) { half y = sigm(*x); *x = y; }";
        assert_eq!(
            with(toolchain, defines, None, "").unwrap().imports(),
            [""; 0]
        );
        for source in [uses, defines] {
            let source = format!("{source} kernel void bad() {{ oops; }}");
            let error = with(toolchain, &source, None, "").unwrap_err().to_string();
            assert!(error.ends_with("\n1 error generated."), "{error}");
        }
    }
}

#[test]
fn a_compiler_that_fails_on_source_lines_is_run_without_them() {
    let folder = tempfile::tempdir().unwrap();
    let body = "case $* in *-gline*) kill -ABRT $$;; esac; echo ran without; exit 1";
    let options = Options {
        for_reports: true,
        .."".into()
    };
    let error = compile(b"", None, &options, &[script(folder.path(), body)]).unwrap_err();
    assert!(error.to_string().ends_with("ran without"), "{error}");
}
