//! Lists a library's public API, from rustdoc's JSON.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::Run;
use crate::report::Unavailable;
use crate::{cargo, cubecl, released};

const LIBRARIES: [&str; 7] = [
    "ze-compile",
    "ze-cpu",
    "ze-isolate",
    "ze-macros",
    "ze-safe",
    "ze-spirv",
    "ze-sys",
];

/// The library in the other workspace.
const CUBECL: &str = "cubecl-ze";

/// The listing of each library, by its file in `folder`. That of `cubecl-ze` is read from there,
/// unless `all` is set.
pub fn generate(folder: &Path, all: bool) -> Result<BTreeMap<PathBuf, String>> {
    // rustdoc's JSON is not stable yet. The flag that unlocks it on a stable toolchain would have
    // cargo rebuild everything in the usual folder.
    let target = cargo::target_folder()?.join("api");
    cargo::command(&["doc", "--quiet", "--no-deps", "--lib", "--all-features"])
        .args(LIBRARIES.map(|name| format!("--package={name}")))
        .env("CARGO_TARGET_DIR", &target)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .run()?;
    let file = |name: &str| folder.join(format!("{name}.txt"));
    let mut files = BTreeMap::new();
    if all {
        cubecl::write_rustdoc_json(&target.join("doc"))?;
    }
    for name in LIBRARIES.into_iter().chain(all.then_some(CUBECL)) {
        let lines = list(&target.join(format!("doc/{}.json", name.replace('-', "_"))))?;
        files.insert(file(name), lines.concat());
    }
    released::use_public_paths(files.values_mut());
    if !all {
        let committed = fs::read_to_string(file(CUBECL));
        let committed = committed.with_context(|| format!("cannot read api/{CUBECL}.txt"))?;
        files.insert(file(CUBECL), committed);
    }
    let lines = files[&file("ze-sys")].split_inclusive('\n');
    let mut lines = lines.map(String::from).collect();
    files.insert(file("ze-sys-generated"), take_bindings(&mut lines));
    files.insert(file("ze-sys"), lines.concat());
    Ok(files)
}

fn list(json: &Path) -> Result<Vec<String>> {
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()
        .map_err(|error| Unavailable {
            what: format!("cannot read this toolchain's rustdoc JSON: {error}"),
            help: "use the workspace's `rust-version`, or update `public-api` in xtask".into(),
        })?;
    // The `impl` line of a trait already implies its methods, so they aren't listed.
    let trait_impls: HashSet<_> = api
        .items()
        .filter(|item| is_trait_impl(&item.to_string()))
        .map(|item| item.id())
        .collect();
    let lines = api.items().filter_map(|item| {
        let line = format!("{item}\n");
        let in_trait_impl = item.parent_id().is_some_and(|it| trait_impls.contains(&it));
        let is_implied = in_trait_impl && line.starts_with("pub fn");
        (!is_implied && is_guarantee(&line)).then_some(line)
    });
    Ok(lines.collect())
}

fn is_trait_impl(line: &str) -> bool {
    line.starts_with("impl") && line.contains(" for ")
}

/// Whether programs can depend on what the line says. No program can rely on a trait not being
/// implemented, or name an unstable trait.
fn is_guarantee(line: &str) -> bool {
    let others = [
        " !core::",
        "::marker::Freeze",
        "::marker::StructuralPartialEq",
        "::marker::UnsafeUnpin",
    ];
    !others.iter().any(|part| line.contains(part))
}

/// Takes out the lines of the generated items, which would fill megabytes. Returns one line for
/// each C name instead, with a checksum of its fields, signatures and traits.
fn take_bindings(lines: &mut Vec<String>) -> String {
    let mut sums = BTreeMap::<String, crc32fast::Hasher>::new();
    lines.retain(|line| {
        let name = generated_name(line);
        name.inspect(|&name| sums.entry(name.into()).or_default().update(line.as_bytes()))
            .is_none()
    });
    let line =
        |(name, sum): (String, crc32fast::Hasher)| format!("{name} {:08x}\n", sum.finalize());
    sums.into_iter().map(line).collect()
}

/// The C name that a line of `ze-sys` belongs to, unless the line is to be listed in full.
fn generated_name(line: &str) -> Option<&str> {
    let (_, path) = line.split_once("ze_sys::")?;
    let mut owners = ["Api::", "Function::"].into_iter();
    let item = owners.find_map(|it| path.strip_prefix(it)).unwrap_or(path);
    let name = item
        .split(|it: char| !it.is_alphanumeric() && it != '_')
        .next()?;
    let is_c_name = ["ze", "ZE", "_ze"].iter().any(|it| name.starts_with(it));
    // The generator writes no `const fn`. One enum shows what `c_enum!` gives them all.
    let is_written_by_hand = line.starts_with("pub const fn") || name == "ze_result_t";
    (is_c_name && !is_written_by_hand).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generator_output_is_summed_by_name_and_the_rest_is_kept() {
        let kept = [
            "pub const fn ze_sys::ZE_MAJOR_VERSION(u32) -> u32",
            "pub fn ze_sys::ze_result_t::name(self) -> Option<&str>",
            "pub fn ze_sys::Api::has(&self, ze_sys::Function) -> bool",
        ];
        let sums = |field| {
            let generated = [
                "pub struct ze_sys::ze_uuid_t",
                field,
                "pub ze_sys::Function::zeInit",
                "pub unsafe fn ze_sys::Api::zeInit(&self, u32) -> ze_sys::ze_result_t",
            ];
            let mut lines = generated
                .into_iter()
                .chain(kept)
                .map(String::from)
                .collect();
            let sums = take_bindings(&mut lines);
            assert_eq!(lines, kept);
            sums.lines().map(String::from).collect::<Vec<_>>()
        };
        let before = sums("pub ze_sys::ze_uuid_t::id: [u8; 16]");
        let after = sums("pub ze_sys::ze_uuid_t::id: [i8; 16]");
        assert_eq!(before.len(), 2);
        assert!(before[0].starts_with("zeInit ") && before[0] == after[0]);
        assert!(before[1].starts_with("ze_uuid_t ") && before[1] != after[1]);
    }
}
