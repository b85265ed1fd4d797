//! Finds the files that a source includes.
//!
//! `ocloc` can't list them, so this reads the `#include` lines itself. It ignores conditions, and
//! follows every file that a name could mean. Listing too many only costs a needless build.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::compile::LARGEST_SOURCE;
use crate::text;

/// Adds `source` and all that it may include to `found`, as canonical paths. `flags` are the
/// compiler's. Where a macro names the file, every folder that is searched for it is added instead.
pub(crate) fn collect(source: &Path, flags: &[String], found: &mut BTreeSet<PathBuf>) {
    let folder = source.parent().unwrap_or(Path::new("."));
    let values_of = |flag: &'static str| {
        let pairs = flags.windows(2).filter(move |pair| pair[0] == flag);
        pairs.map(|pair| folder.join(&pair[1]))
    };
    let searched: Vec<_> = values_of("-I").chain([folder.to_owned()]).collect();
    let mut pending: Vec<_> = values_of("-include").chain([source.to_owned()]).collect();
    while let Some(file) = pending.pop() {
        let Ok(canonical) = file.canonicalize() else {
            continue;
        };
        if !found.insert(canonical) {
            continue;
        }
        let bytes = text::read(&file, LARGEST_SOURCE).unwrap_or_default();
        let text = text::decode(&bytes).unwrap_or_default().replace("\\\n", "");
        for operand in text.lines().filter_map(include_operand) {
            let name = operand.strip_prefix(['"', '<']);
            let name = name.and_then(|it| it.split(['"', '>']).next());
            let folders = searched.iter().map(PathBuf::as_path).chain(file.parent());
            pending.extend(folders.map(|it| it.join(name.unwrap_or_default())));
        }
    }
}

/// What follows `#include` on a line.
fn include_operand(line: &str) -> Option<&str> {
    let (_, directive) = line.split_once('#')?;
    let rest = directive.trim_start().strip_prefix("include")?;
    Some(rest.trim_start_matches("_next").trim_start())
}
