//! Finds the files that a source includes.
//!
//! `ocloc` can't list them, so this reads the directives itself. It ignores conditions, and
//! follows every file that a name could mean. Listing too many only costs a needless build.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::compile::LARGEST_SOURCE;
use crate::text;

/// The flags whose value is a folder to search, and those whose value is a file to include.
const FOLDER_FLAGS: [&str; 4] = ["-I", "-iquote", "-isystem", "-idirafter"];
const FILE_FLAGS: [&str; 2] = ["-include", "-imacros"];

/// Adds `source` and all that it may include to `found`. `flags` are the compiler's.
///
/// A macro may name the file, so each string that a macro holds counts as a name too. In case the
/// name is put together from parts, every folder that is searched for it is also added.
pub(crate) fn collect(source: &Path, flags: &[String], found: &mut BTreeSet<PathBuf>) {
    let folder = source.parent().unwrap_or(Path::new("."));
    let mut searched = vec![folder.to_owned()];
    searched.extend(values(flags, &FOLDER_FLAGS).map(|it| folder.join(it)));
    let candidates = |name: &str, includer: &Path| {
        let folders = searched.iter().map(PathBuf::as_path);
        Vec::from_iter(folders.chain(includer.parent()).map(|it| it.join(name)))
    };
    let by_flag = values(flags, &FILE_FLAGS).chain(values(flags, &["-D"]).flat_map(names));
    let mut pending = vec![source.to_owned()];
    pending.extend(by_flag.flat_map(|name| candidates(name, source)));
    let mut visited = BTreeSet::new();
    while let Some(file) = pending.pop() {
        // A link stays in the path, so that cargo sees the link's new target if it gets one.
        let (Some(parent), Some(name), true) = (file.parent(), file.file_name(), file.is_file())
        else {
            continue;
        };
        let Ok(file) = parent.canonicalize().map(|it| it.join(name)) else {
            continue;
        };
        if !visited.insert(file.clone()) {
            continue;
        }
        let bytes = text::read(&file, LARGEST_SOURCE).unwrap_or_default();
        let text = text::decode(&bytes).unwrap_or_default().replace("\\\n", "");
        for (directive, operand) in without_comments(&text).lines().filter_map(directive) {
            if directive == "include" && !operand.starts_with(['"', '<']) {
                let folders = candidates("", &file).into_iter();
                found.extend(folders.filter_map(|it| it.canonicalize().ok()));
            }
            pending.extend(names(operand).flat_map(|name| candidates(name, &file)));
        }
    }
    found.extend(visited);
}

/// The values of these flags, whether they are joined to the flag or follow it.
fn values<'a>(flags: &'a [String], wanted: &'a [&str]) -> impl Iterator<Item = &'a str> {
    flags.iter().enumerate().filter_map(move |(index, flag)| {
        match wanted.iter().find_map(|it| flag.strip_prefix(it))? {
            "" => flags.get(index + 1).map(String::as_str),
            joined => Some(joined),
        }
    })
}

/// The parts of a text that may be between quotes or angle brackets.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(['"', '<', '>']).skip(1)
}

/// Splits a line that includes a file or defines a macro into that verb and the rest.
fn directive(line: &str) -> Option<(&'static str, &str)> {
    let line = line.trim_start().strip_prefix('#')?.trim_start();
    ["include", "define"].into_iter().find_map(|verb| {
        let operand = line.strip_prefix(verb)?.trim_start_matches("_next");
        Some((verb, operand.trim_start()))
    })
}

/// Replaces each comment with a space, as the preprocessor does.
fn without_comments(mut text: &str) -> String {
    let mut result = String::new();
    while let Some(start) = text.find(['/', '"']) {
        let (before, rest) = text.split_at(start);
        result += before;
        let end = |pattern: &[char]| rest[1..].find(pattern).map_or(rest.len(), |it| it + 1);
        if let Some(comment) = rest.strip_prefix("/*") {
            result.push(' ');
            text = comment.split_once("*/").map_or("", |it| it.1);
        } else if rest.starts_with("//") {
            text = &rest[end(&['\n'])..];
        } else {
            let is_string = rest.starts_with('"');
            let length = if is_string { end(&['"', '\n']) + 1 } else { 1 };
            let (kept, after) = rest.split_at(length.min(rest.len()));
            result += kept;
            text = after;
        }
    }
    result + text
}
