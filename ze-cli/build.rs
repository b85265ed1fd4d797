//! Compiles the shim of `ze exec`, which `ze` embeds because `cargo install` installs no library.
//!
//! Cargo can't depend on a shared library, so this runs `rustc` itself, and the shim has no
//! dependencies. The files that it shares with other crates are links in `shim/shared`, which
//! `cargo package` replaces with copies.

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    for path in ["shim", "src/exec/record.rs"] {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::rustc-check-cfg=cfg(standalone)");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(out.join("tables.rs"), tables()?)?;

    // The shim depends on the real driver. Here it is linked with an empty library, whose name is
    // as long as any path, and `ze` overwrites that name in each copy of the shim.
    let placeholder = "@".repeat(4096);
    println!("cargo::rustc-env=DRIVER_PLACEHOLDER={placeholder}");
    fs::write(out.join("placeholder.rs"), "")?;
    let name = format!("-Wl,-soname,{placeholder}");
    compile(
        &out.join("placeholder.rs"),
        &out,
        "placeholder.so",
        &[&name],
    )?;
    // The shim is never unloaded, because it leaves signal handlers behind.
    let link = ["-Wl,--no-as-needed,-z,nodelete", "placeholder.so"];
    compile(&fs::canonicalize("shim/lib.rs")?, &out, "shim.so", &link)
}

/// Builds a shared library in `folder`. It is optimised in every profile.
fn compile(source: &Path, folder: &Path, output: &str, link_arguments: &[&str]) -> Result {
    let mut rustc = Command::new(env::var_os("RUSTC").ok_or("RUSTC is not set")?);
    rustc
        .args(["--edition=2024", "--crate-type=cdylib", "--crate-name=shim"])
        .args(["--cfg=standalone", "--cap-lints=allow", "-Copt-level=2"])
        .args(["-Ccodegen-units=1", "-Cstrip=symbols", "-o", output])
        .args(["--target", &env::var("TARGET")?])
        .args(env::var("RUSTC_LINKER").map(|it| format!("-Clinker={it}")))
        .args(link_arguments.iter().map(|it| format!("-Clink-arg={it}")))
        .arg(source)
        .current_dir(folder);
    match rustc.status()?.success() {
        true => Ok(()),
        false => Err(format!("could not compile {}", source.display()).into()),
    }
}

/// Lists each function that a driver exports, with the functions in the table that it fills.
///
/// In the bindings, `zeGetFenceProcAddrTable` has the type `ze_pfnGetFenceProcAddrTable_t`, which
/// names its table. That table's field for `zeFenceReset` has the type `ze_pfnFenceReset_t`.
fn tables() -> Result<String> {
    let function = |pointer: &str| Some(pointer.strip_suffix("_t")?.replacen("_pfn", "", 1));
    let is_pointer = |word: &&str| word.contains("_pfn");
    let mut text = String::from("tables! {\n");
    for api in ["ze", "zes", "zet"] {
        let source = fs::read_to_string(format!("shim/shared/ze_sys/{api}_ddi.rs"))?;
        let (mut getters, mut tables) = (Vec::new(), HashMap::new());
        for item in source.split("\npub ") {
            let words = item.split(|it: char| !it.is_alphanumeric() && it != '_');
            match Vec::from_iter(words.filter(|word| !word.is_empty()))[..] {
                ["type", name, ref rest @ ..] if name.ends_with("ProcAddrTable_t") => {
                    let table = rest.iter().find(|word| word.ends_with("_dditable_t"));
                    getters.push(function(name).zip(table.copied()).ok_or(name)?);
                }
                ["struct", name, ref rest @ ..] => {
                    let slots = rest.iter().copied().filter(is_pointer).filter_map(function);
                    tables.insert(name, Vec::from_iter(slots));
                }
                _ => {}
            }
        }
        for (getter, table) in getters {
            let slots = tables.get(table).ok_or(table)?.join(" ");
            writeln!(text, "    {getter}({table}): {slots};")?;
        }
    }
    Ok(text + "}\n")
}
