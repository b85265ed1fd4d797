//! Keeps committed files equal to what their generator makes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::find;

/// The files that one task generates: all those with one extension under one folder.
pub struct Generated<'a> {
    pub task: &'a str,
    pub folder: &'a Path,
    pub extension: &'a str,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Generated<'_> {
    /// Writes the files that differ and removes those no longer made; or with `check`, fails if
    /// there are any.
    pub fn update(&self, check: bool) -> Result<()> {
        let mut stale = find(self.folder, &[self.extension])?;
        stale.retain(|path| !self.files.contains_key(path));
        for (path, contents) in &self.files {
            if fs::read(path).ok().as_ref() != Some(contents) {
                stale.push(path.clone());
            }
        }
        if check {
            let list: String = stale
                .iter()
                .map(|it| format!("\n  {}", it.display()))
                .collect();
            ensure!(
                stale.is_empty(),
                "generated files are out of date:{list}\n  help: run `cargo xtask {}`",
                self.task
            );
        }
        for path in stale {
            let (verb, result) = match self.files.get(&path) {
                Some(contents) => ("write", fs::write(&path, contents)),
                None => ("remove", fs::remove_file(&path)),
            };
            result.with_context(|| format!("cannot {verb} {}", path.display()))?;
            eprintln!("{verb} {}", path.display());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_names_changed_missing_and_leftover_files_until_they_are_updated() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = |name| folder.path().join(name);
        for name in ["same.spv", "changed.spv", "leftover.spv", "source.cl"] {
            fs::write(path(name), "old")?;
        }
        let made = [
            ("same.spv", "old"),
            ("changed.spv", "new"),
            ("missing.spv", "new"),
        ];
        let generated = Generated {
            task: "kernels",
            folder: folder.path(),
            extension: "spv",
            files: made.map(|(name, text)| (path(name), text.into())).into(),
        };

        let message = generated.update(true).unwrap_err().to_string();
        let named = [
            "changed.spv",
            "missing.spv",
            "leftover.spv",
            "same.spv",
            "source.cl",
        ];
        assert_eq!(
            named.map(|it| message.contains(it)),
            [true, true, true, false, false]
        );

        generated.update(false)?;
        assert!(path("source.cl").exists());
        generated.update(true)
    }
}
