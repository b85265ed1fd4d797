use std::os::unix::fs::PermissionsExt;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ze_spirv::Module;

use super::*;
use crate::types::Cause;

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

/// A stand-in for `ocloc`.
fn script(folder: &Path, body: &str) -> Toolchain {
    let path = folder.join("ocloc");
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
    Toolchain::Ocloc(path)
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
        let Error::Build { what, log, .. } = &error else {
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
        assert!(matches!(error, Error::Crashed(_)), "{error}");
        assert!(error.to_string().contains("` crashed with SIG"), "{error}");
    }
}

#[test]
fn a_compiler_that_hangs_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let stuck = script(folder.path(), "exec sleep 600");
    let limit = Duration::from_millis(50);
    let options = CompileOptions::default().timeout(limit);
    let error = compile(FILL.as_bytes(), None, &options, &[stuck]).unwrap_err();
    assert_eq!(error.report().unwrap().cause, Cause::Hang { limit });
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
    assert!(text::read("/dev/zero".as_ref(), 1 << 10).is_err());
}

#[test]
fn the_async_forms_give_what_the_blocking_ones_do() {
    let missing = finish(Spirv::compile_file_async("/nowhere.cl", ""));
    assert!(matches!(missing, Err(Error::File { .. })));
    if !toolchains().is_empty() {
        let spirv = finish(Spirv::compile_async(FILL, "-Dfill=named")).unwrap();
        assert!(spirv.kernel_names().eq(["named"]));
    }
}

/// Polls a future that any executor could take, until it is ready.
fn finish<T>(future: impl Future<Output = T> + Send) -> T {
    let mut future = pin!(future);
    loop {
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}
