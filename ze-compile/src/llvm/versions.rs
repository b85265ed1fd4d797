//! Picks a clang and a translator that work together.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Installed;
use crate::child::{CompilerFailure, Job};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(super) struct Program {
    pub path: PathBuf,
    /// The major version of its LLVM.
    pub version: u32,
}

/// Returns the newest clang that has a translator of its own version. Failing that, a translator
/// can read the bitcode of an older clang, but never that of a newer one.
pub(super) fn newest_pair(
    installed: &Installed,
    job: &Job<'_>,
) -> Result<Result<(Program, Program), CompilerFailure>> {
    let [clangs, translators] = [&installed.clangs, &installed.translators].map(|paths| {
        let programs = paths.iter().map(|path| identify(path, job).transpose());
        programs.flatten().collect::<Result<Vec<_>>>()
    });
    let (clangs, translators) = (clangs?, translators?);
    let pairs = clangs.iter().flat_map(|clang| {
        let readers = translators.iter().filter(|it| it.version >= clang.version);
        readers.map(move |translator| (clang.clone(), translator.clone()))
    });
    // Of equal pairs `max_by_key` takes the last, and the first on the `PATH` should win.
    let best = (pairs.rev()).max_by_key(|(a, b)| (a.version == b.version, a.version, b.version));
    Ok(best.ok_or_else(|| {
        let versions = |all: &[Program]| Vec::from_iter(all.iter().map(|it| it.version));
        CompilerFailure {
            program: "clang".into(),
            log: format!(
                "could not start it: the versions of clang that run are {:?}, and those of \
                 llvm-spirv are {:?}; install both of one version",
                versions(&clangs),
                versions(&translators)
            ),
        }
    }))
}

/// Takes a program's version from its name, or else asks it. Returns `None` if it doesn't answer.
fn identify(path: &Path, job: &Job<'_>) -> Result<Option<Program>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut version = name.rsplit('-').next().and_then(|it| it.parse().ok());
    if version.is_none()
        && let Ok(output) = job.run(Command::new(path).arg("--version"), &job.log())?
    {
        let output = String::from_utf8_lossy(&output);
        let number = output.split_once(" version ").map(|it| it.1);
        version = number.and_then(|it| it.split('.').next()?.parse().ok());
    }
    let path = path.to_owned();
    Ok(version.map(|version| Program { path, version }))
}
