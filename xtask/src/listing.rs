//! Lists a library's public API, from rustdoc's JSON.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::cargo;
use crate::process::Run;
use crate::report::Unavailable;

const LIBRARIES: [&str; 6] = [
    "ze-cpu",
    "ze-isolate",
    "ze-macros",
    "ze-safe",
    "ze-spirv",
    "ze-sys",
];

/// The listing of each library, by its file in `folder`.
pub fn generate(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    // rustdoc's JSON is not stable yet. The flag that unlocks it on a stable toolchain would have
    // cargo rebuild everything in the usual folder.
    let target = cargo::target_folder()?.join("api");
    cargo::command(&["doc", "--quiet", "--no-deps", "--lib", "--all-features"])
        .args(LIBRARIES.map(|name| format!("--package={name}")))
        .env("CARGO_TARGET_DIR", &target)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .run()?;
    let listing = |name: &str| {
        let json = target.join(format!("doc/{}.json", name.replace('-', "_")));
        Ok((
            folder.join(format!("{name}.txt")),
            list(&json)?.into_bytes(),
        ))
    };
    LIBRARIES.into_iter().map(listing).collect()
}

fn list(json: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()
        .map_err(|error| {
            anyhow!(Unavailable {
                what: format!("cannot read this toolchain's rustdoc JSON: {error}"),
                help: "use the workspace's `rust-version`, or update `public-api` in xtask".into(),
            })
        })?;
    let lines = api.items().map(|item| format!("{item}\n"));
    Ok(lines.filter(|line| is_listed(line)).collect())
}

/// Leaves out the C names of `ze-sys`, which `cargo xtask bindings --check` guards, and the auto
/// traits that no program can name or needs.
fn is_listed(line: &str) -> bool {
    let left_out = [
        "::ze",
        "::ZE",
        "::_ze",
        "::marker::Freeze",
        "::marker::UnsafeUnpin",
    ];
    !left_out.iter().any(|part| line.contains(part))
}
