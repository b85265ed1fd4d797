//! The part of a file that `write_file` reads, and that a recovery reads again.
//!
//! The file is kept open, so renaming another file over it or deleting it loses nothing. A change in
//! place is detected by the checksums of its [`FileOrFunction`](super::FileOrFunction), because a file's times can
//! be set at will.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::types::{Error, Result};

/// The most files that the process keeps open as sources, so that it doesn't run out of descriptors.
/// Further files are opened by their paths for each read.
const MAX_OPEN_FILES: usize = 256;

/// A file's device and inode.
type FileId = (u64, u64);

/// A file's bytes from an offset on.
#[derive(Debug)]
pub(crate) struct FileSource {
    path: PathBuf,
    file: Option<Arc<File>>,
    /// The file's metadata when the source was made.
    original: Metadata,
    offset: u64,
}

impl FileSource {
    /// Opens a file, and checks that it has `len` bytes at `offset`.
    pub(crate) fn new(given: &Path, offset: u64, len: u64) -> Result<Self> {
        let failed = |error| Error::file(given, error);
        // The path is made absolute, since the working directory may change before a recovery.
        let path = fs::canonicalize(given).map_err(failed)?;
        // Opening a device can have side effects, so this is checked first.
        if !path.is_file() {
            let problem = "it is not a regular file";
            return Err(failed(io::Error::new(ErrorKind::InvalidInput, problem)));
        }
        let file = open(&path).map_err(failed)?;
        let original = file.metadata().map_err(failed)?;
        let size = original.len();
        if offset.checked_add(len).is_none_or(|end| end > size) {
            let problem = format!("it has {size} bytes, too few for {len} at offset {offset}");
            return Err(failed(io::Error::new(ErrorKind::UnexpectedEof, problem)));
        }
        Ok(Self {
            path,
            file: keep_open(file, id_of(&original)),
            original,
            offset,
        })
    }

    /// Reads a range, counted from the start of the source.
    ///
    /// There is no checksum yet for the first read of a range. That read fails instead if the file's
    /// size or time has changed, so that a buffer never mixes two versions of the file.
    pub(super) fn read(&self, range: Range<usize>, is_first_read: bool) -> Result<Vec<u8>> {
        let failed = |error| Error::file(&self.path, error);
        let file = match &self.file {
            Some(file) => Arc::clone(file),
            None => Arc::new(open(&self.path).map_err(failed)?),
        };
        let mut bytes = vec![0; range.len()];
        match file.read_exact_at(&mut bytes, self.offset + range.start as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(self.changed()),
            result => result.map_err(failed)?,
        }
        let version = |it: &Metadata| (id_of(it), it.len(), it.mtime(), it.mtime_nsec());
        if is_first_read && version(&file.metadata().map_err(failed)?) != version(&self.original) {
            return Err(self.changed());
        }
        Ok(bytes)
    }

    /// The error for a file that no longer has the same bytes.
    pub(super) fn changed(&self) -> Error {
        let problem = "it has changed since `write_file` opened it";
        Error::file(&self.path, io::Error::new(ErrorKind::InvalidData, problem))
    }
}

/// Opens a file without blocking, even if its path now names a FIFO.
fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn id_of(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Returns the descriptor that all the sources of this file share, unless too many files are open.
fn keep_open(file: File, id: FileId) -> Option<Arc<File>> {
    static OPEN: Mutex<Vec<(FileId, Weak<File>)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    open.retain(|(_, file)| file.strong_count() > 0);
    let shared = open.iter().find(|(known, _)| *known == id);
    shared.and_then(|(_, file)| file.upgrade()).or_else(|| {
        let file = (open.len() < MAX_OPEN_FILES).then(|| Arc::new(file))?;
        open.push((id, Arc::downgrade(&file)));
        Some(file)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_share_a_descriptor_and_go_by_path_beyond_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let source = |number: usize| {
            let path = folder.path().join(number.to_string());
            fs::write(&path, number.to_le_bytes()).unwrap();
            FileSource::new(&path, 0, 8).unwrap()
        };
        let sources: Vec<_> = (0..=MAX_OPEN_FILES).map(source).collect();
        let (first, last) = (&sources[0], &sources[MAX_OPEN_FILES]);
        let again = FileSource::new(&first.path, 4, 4).unwrap().file.unwrap();
        assert!(Arc::ptr_eq(first.file.as_ref().unwrap(), &again));

        assert!(last.file.is_none());
        assert_eq!(last.read(0..8, true).unwrap(), MAX_OPEN_FILES.to_le_bytes());
        fs::write(&last.path, [9; 9]).unwrap();
        let error = last.read(0..8, true).unwrap_err();
        assert!(error.to_string().contains("has changed"), "{error}");
    }
}
