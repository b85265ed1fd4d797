//! Keeps committed files equal to what their generator makes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::find;

/// Whether a task that generates files writes them or only checks them.
#[derive(Clone, Copy, clap::Args)]
pub struct Mode {
    /// Change nothing, and fail if a committed file differs
    #[arg(long)]
    pub check: bool,
}

impl Mode {
    /// Makes `files` the only ones with this extension under `folder`. It writes those that differ
    /// and removes those no longer made; or with `check`, fails if there are any.
    pub fn update(
        self,
        task: &str,
        folder: &Path,
        extension: &str,
        files: &BTreeMap<PathBuf, impl AsRef<[u8]>>,
    ) -> Result<()> {
        let mut stale = find(folder, &[extension])?;
        stale.retain(|path| !files.contains_key(path));
        for (path, contents) in files {
            if fs::read(path).ok().as_deref() != Some(contents.as_ref()) {
                stale.push(path.clone());
            }
        }
        if self.check {
            let list: String = stale
                .iter()
                .map(|it| format!("\n  {}", it.display()))
                .collect();
            ensure!(
                stale.is_empty(),
                "generated files are out of date:{list}\n  help: run `cargo xtask {task}`"
            );
        }
        for path in stale {
            let (verb, result) = match files.get(&path) {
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
        let files = made.map(|(name, text)| (path(name), text)).into();
        let update = |check| Mode { check }.update("kernels", folder.path(), "spv", &files);

        let message = update(true).unwrap_err().to_string();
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

        update(false)?;
        assert!(path("source.cl").exists());
        update(true)
    }
}
