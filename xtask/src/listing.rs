//! Lists a library's public API, from rustdoc's JSON.

use std::collections::{BTreeMap, HashSet};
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
            list(name, &json)?.into_bytes(),
        ))
    };
    LIBRARIES.into_iter().map(listing).collect()
}

fn list(library: &str, json: &Path) -> Result<String> {
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()
        .map_err(|error| {
            anyhow!(Unavailable {
                what: format!("cannot read this toolchain's rustdoc JSON: {error}"),
                help: "use the workspace's `rust-version`, or update `public-api` in xtask".into(),
            })
        })?;
    // A trait's `impl` line says all that its methods would.
    let trait_impls: HashSet<_> = api
        .items()
        .filter(|item| is_trait_impl(&item.to_string()))
        .map(|item| item.id())
        .collect();
    let lines = api.items().filter_map(|item| {
        let line = format!("{item}\n");
        let in_trait_impl = item.parent_id().is_some_and(|it| trait_impls.contains(&it));
        let is_implied = in_trait_impl && line.starts_with("pub fn");
        (!is_implied && is_promise(&line) && !is_binding(library, &line)).then_some(line)
    });
    Ok(lines.collect())
}

fn is_trait_impl(line: &str) -> bool {
    line.starts_with("impl") && line.contains(" for ")
}

/// No program can rely on the lack of a trait, or name an unstable one.
fn is_promise(line: &str) -> bool {
    let others = [
        " !core::",
        "::marker::Freeze",
        "::marker::StructuralPartialEq",
        "::marker::UnsafeUnpin",
    ];
    !others.iter().any(|part| line.contains(part))
}

/// Whether this is one of the C names of `ze-sys`, which `cargo xtask bindings --check` guards.
fn is_binding(library: &str, line: &str) -> bool {
    library == "ze-sys" && ["::ze", "::ZE", "::_ze"].iter().any(|it| line.contains(it))
}
