//! Keeps native binaries on disk between runs.
//!
//! An entry is a file named after its [`Key`]. It is written under a temporary name and then
//! renamed, so any number of processes can share a folder without a lock. A damaged binary makes
//! Intel's driver abort, so an entry is used only if its checksum matches.
//!
//! The cache only saves time. If anything goes wrong with it, the module is built as usual.

mod entry;
mod key;
mod settings;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process;
use std::time::{Duration, SystemTime};

pub(crate) use entry::Entry;
pub(crate) use key::Key;
pub use settings::CacheSettings;

const ENTRY_SUFFIX: &str = ".zecache";
const PARTIAL_PREFIX: &str = ".zecache-partial-";
/// A partly written file of this age was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

/// A folder of entries.
#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    /// The most bytes that the entries may take together.
    limit: u64,
    /// A hash of the installed driver and compiler, and of their settings.
    toolchain: Key,
}

impl Cache {
    /// Returns the entry for a key, unless it is missing or damaged.
    pub(crate) fn get(&self, key: &Key) -> Option<Entry> {
        let path = self.path(key);
        let file = File::open(&path).ok()?;
        let mut bytes = Vec::with_capacity(file.metadata().ok()?.len().min(self.limit) as usize);
        (&file).take(self.limit).read_to_end(&mut bytes).ok()?;
        let Some(entry) = Entry::decode(key, &bytes) else {
            tracing::warn!("{} is damaged, and will be built again", path.display());
            return None;
        };
        // Mark the entry as recently used. This fails in a read-only cache, which is harmless.
        let _ = file.set_modified(SystemTime::now());
        Some(entry)
    }

    /// Stores an entry, and drops the least recently used ones that no longer fit.
    pub(crate) fn put(&self, key: &Key, entry: &Entry) {
        if let Err(error) = self.write(key, entry) {
            tracing::debug!("could not cache in {}: {error}", self.folder.display());
        }
    }

    /// Drops an entry that the driver wouldn't load.
    pub(crate) fn remove(&self, key: &Key) {
        let _ = fs::remove_file(self.path(key));
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{key}{ENTRY_SUFFIX}"))
    }

    fn write(&self, key: &Key, entry: &Entry) -> io::Result<()> {
        let bytes = entry.encode(key);
        let room = self.limit.checked_sub(bytes.len() as u64);
        let room = room.ok_or(io::ErrorKind::FileTooLarge)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        self.shrink_to(room)?;
        let random = RandomState::new().hash_one(process::id());
        let partial = self.folder.join(format!("{PARTIAL_PREFIX}{random:x}"));
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&partial)?;
        // No `fsync`: the checksum catches an entry that a power cut has left short.
        file.write_all(&bytes)
            .and_then(|()| fs::rename(&partial, self.path(key)))
            .inspect_err(|_| _ = fs::remove_file(&partial))
    }

    /// Evicts the least recently used entries until the rest fit in `room` bytes. It removes only
    /// files that the cache named, because the folder may also hold the user's files.
    fn shrink_to(&self, mut room: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.folder)?.flatten() {
            // Another process may have just removed it.
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            let age = metadata.modified()?.elapsed().unwrap_or_default();
            let name = file.file_name();
            let name = name.to_string_lossy();
            if name.ends_with(ENTRY_SUFFIX) {
                entries.push((metadata.modified()?, metadata.len(), file.path()));
            } else if name.starts_with(PARTIAL_PREFIX) && age > ABANDONED {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        for (_, size, path) in entries.into_iter().rev() {
            if size > room {
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(size);
        }
        Ok(())
    }
}
