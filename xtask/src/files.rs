//! Finds files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

/// The files at any depth under `folder` that have one of the extensions, sorted.
pub fn find(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        let has = |it: &&str| entry.path().extension() == Some(it.as_ref());
        if !entry.file_type().is_dir() && extensions.iter().any(has) {
            found.push(entry.into_path());
        }
    }
    Ok(found)
}
