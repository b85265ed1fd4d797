//! Rules for a loader, driver or compiler that is missing, or that is installed but can't be loaded.
//!
//! The loader skips a driver that it can't load, and the driver skips such a compiler. Neither
//! passes on the dynamic linker's reason, so these rules ask the linker again.

use std::env;
use std::path::Path;

use super::no_device::{RELEASES, reachable, without_device};
use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::machine::{COMPILERS, DRIVER, LOADER, LinkProblem};
use crate::report::diagnosis::{Evidence, Machine};

const LOADER_PROJECT: &str = "https://github.com/oneapi-src/level-zero";
const NO_DRIVER: &str = "https://github.com/intel/compute-runtime/issues/832";
const LINKER: &str = "https://man7.org/linux/man-pages/man8/ld.so.8.html";
const LOAD_COMPILER: &str = "https://github.com/intel/compute-runtime/blob/master/shared/source/compiler_interface/compiler_interface.inl";

pub(super) const RULES: &[Rule] = &[
    Rule::new("no-loader", LOADER_PROJECT, no_loader),
    Rule::new("broken-loader", LINKER, broken_loader),
    Rule::new("no-driver", NO_DRIVER, no_driver),
    Rule::new("broken-driver", LINKER, broken_driver),
    Rule::new("no-compiler", LOAD_COMPILER, no_compiler),
    Rule::new("broken-compiler", LOAD_COMPILER, broken_compiler),
];

/// The result of a build when the driver has no compiler.
const NO_COMPILER: &str = "ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE";

/// The packages that hold each library.
const PACKAGES: [(&str, &str); 8] = [
    (
        LOADER,
        "`libze1` (Debian, Ubuntu), `oneapi-level-zero` (Fedora) or `level-zero-loader` (Arch)",
    ),
    (
        DRIVER,
        "`libze-intel-gpu1` (Ubuntu, Debian unstable), `intel-level-zero` (Fedora) or \
         `intel-compute-runtime` (Arch)",
    ),
    (
        "libigc.so.2",
        "`libigc2` (Debian, Ubuntu), `intel-igc` (Fedora), `intel-graphics-compiler` (Arch) or \
         Intel's own `intel-igc-core-2`",
    ),
    (
        "libigc.so.1",
        "`libigc1` (Debian, Ubuntu) or Intel's own `intel-igc-core`",
    ),
    (
        "libigdgmm.so.12",
        "`libigdgmm12` (Debian, Ubuntu) or `intel-gmmlib` (Fedora, Arch)",
    ),
    (
        "libstdc++.so.6",
        "`libstdc++6` (Debian, Ubuntu) or `libstdc++` (Fedora)",
    ),
    ("libz.so.1", "`zlib1g` (Debian, Ubuntu) or `zlib` (Arch)"),
    (
        "libzstd.so.1",
        "`libzstd1` (Debian, Ubuntu), `libzstd` (Fedora) or `zstd` (Arch)",
    ),
];

fn package(library: &str) -> String {
    match PACKAGES.iter().find(|it| it.0 == library) {
        Some((_, packages)) => (*packages).to_owned(),
        None => format!("the package that `apt-file search` or `dnf provides` names for {library}"),
    }
}

fn no_loader(evidence: &Evidence<'_>) -> Option<Finding> {
    let machine = without_device(evidence)?;
    evidence.printed("libze_loader")?;
    require(machine.loader().is_none())?;
    certain(
        format!("the Level Zero loader, {LOADER}, is not installed"),
        format!("install {}", package(LOADER)),
    )
}

fn no_driver(evidence: &Evidence<'_>) -> Option<Finding> {
    let machine = without_device(evidence)?;
    require(machine.driver().is_none() && machine.variable("ZE_ENABLE_ALT_DRIVERS").is_none())?;
    let help = if machine.is_debian_stable() {
        format!(
            "Debian's stable releases have no `libze-intel-gpu1`, so install Intel's own packages, \
             from {RELEASES}"
        )
    } else {
        let packages = package(DRIVER);
        format!("install {packages}, or Intel's own packages, from {RELEASES}")
    };
    // This is certain only if the loader was found, which shows that we search the right folders.
    finding(
        machine.loader().is_some(),
        format!("Intel's GPU driver, {DRIVER}, is not installed"),
        help,
    )
}

/// Whether the process died in the dynamic linker, as it does on a truncated file, or when it
/// first calls a function that no library defines.
fn died_in_linker(evidence: &Evidence<'_>) -> bool {
    let frame = evidence.report().and_then(|it| it.backtrace.first());
    !evidence.is_cpu_device
        && (frame.is_some_and(|it| it.library.starts_with("ld-"))
            || evidence.printed("symbol lookup error: ").is_some())
}

fn broken_loader(evidence: &Evidence<'_>) -> Option<Finding> {
    require(evidence.printed("cannot load `libze_loader").is_some() || died_in_linker(evidence))?;
    cannot_be_loaded(evidence.machine, LOADER)
}

fn broken_driver(evidence: &Evidence<'_>) -> Option<Finding> {
    require(without_device(evidence).is_some() || died_in_linker(evidence))?;
    cannot_be_loaded(evidence.machine, evidence.machine.driver_name()?)
}

/// Whether the driver failed as it does with no compiler. It refuses a build, and aborts when a copy
/// or a fill needs one of its own kernels that isn't precompiled.
fn lacks_compiler(evidence: &Evidence<'_>) -> bool {
    let aborted = evidence.killed_by("SIGABRT") && evidence.printed("/built_ins.cpp").is_some();
    !evidence.is_cpu_device && (aborted || evidence.printed(NO_COMPILER).is_some())
}

/// Whether a missing or broken compiler explains the failure.
pub(super) fn blames_compiler(evidence: &Evidence<'_>) -> bool {
    no_compiler(evidence).is_some() || broken_compiler(evidence).is_some()
}

/// The name of the driver's compiler, if the failure is one that its absence can cause. Some
/// drivers report no device then.
fn suspected_compiler(evidence: &Evidence<'_>) -> Option<&'static str> {
    let may_hide_device = reachable(evidence).is_some() && broken_driver(evidence).is_none();
    require(lacks_compiler(evidence) || may_hide_device || died_in_linker(evidence))?;
    evidence.machine.compiler_name()
}

fn no_compiler(evidence: &Evidence<'_>) -> Option<Finding> {
    let (machine, name) = (evidence.machine, suspected_compiler(evidence)?);
    let is_installed = |name: &&str| machine.resolve(name).library.is_some();
    require(!is_installed(&name) && !died_in_linker(evidence))?;
    let cause = match COMPILERS.into_iter().find(is_installed) {
        Some(other) => format!("only {other} is installed, and this driver needs {name}"),
        None => format!("Intel's graphics compiler, {name}, is not installed"),
    };
    let help = format!("install {}", package(name));
    finding(lacks_compiler(evidence), cause, help)
}

fn broken_compiler(evidence: &Evidence<'_>) -> Option<Finding> {
    let (machine, name) = (evidence.machine, suspected_compiler(evidence)?);
    let library = machine.resolve(name).library?;
    if let Some(mut found) = cannot_be_loaded(machine, name) {
        found.certain &= lacks_compiler(evidence) || died_in_linker(evidence);
        return Some(found);
    }
    evidence.printed(NO_COMPILER)?;
    let path = library.path.display();
    likely(
        format!("the driver rejected {path}, as it does a compiler from another release"),
        "install both from one release",
    )
}

/// Explains why the linker can't load a library that is installed.
fn cannot_be_loaded(machine: &Machine, name: &str) -> Option<Finding> {
    let resolution = machine.resolve(name);
    let file = resolution.library?.path;
    let mut found = match resolution.problem? {
        LinkProblem::MissingDependency(missing) => certain(
            format!("{missing} is missing"),
            format!("install {}", package(&missing)),
        ),
        LinkProblem::MissingVersion { path, version } => too_old(machine, &path, &version),
        // A symbol is looked up only when it is first used, so this one may not matter.
        LinkProblem::MissingSymbol(symbol) => likely(
            format!("none of the libraries that it needs defines {symbol}"),
            "install the driver, `libigdgmm` and the compiler from one release",
        ),
        LinkProblem::Invalid(reason) => certain(
            reason,
            format!(
                "reinstall the damaged library; `ldd {}` lists the candidates",
                file.display()
            ),
        ),
        // The library that loads this one may have a search path of its own.
        LinkProblem::Unreachable => likely(
            format!("the dynamic linker doesn't find {}", file.display()),
            "check that this user may read it, then run `sudo ldconfig`, or add its folder to \
             LD_LIBRARY_PATH",
        ),
    }?;
    found.cause = format!("{name} can't be loaded: {}", found.cause);
    Some(found)
}

/// Explains that the library at `path` lacks a symbol version.
fn too_old(machine: &Machine, path: &Path, version: &str) -> Option<Finding> {
    let (name, folder) = (path.file_name()?.display(), path.parent()?);
    let search_path = machine.variable("LD_LIBRARY_PATH").unwrap_or_default();
    let is_supplied = env::split_paths(search_path).any(|it| it == folder);
    let folder = folder.display();
    if is_supplied {
        certain(
            format!("the {name} that LD_LIBRARY_PATH supplies, in {folder}, lacks {version}"),
            format!(
                "remove {folder} from LD_LIBRARY_PATH, or update that copy of {name}; a conda \
                 environment often has an old one"
            ),
        )
    } else {
        certain(
            format!("the {name} in {folder} lacks {version}"),
            format!("update {name}, or install a build that was made for this distribution"),
        )
    }
}
