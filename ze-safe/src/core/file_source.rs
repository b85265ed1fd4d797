//! The part of a file that `write_file` reads, and that a recovery reads again.
//!
//! The file is kept open, so renaming another file over it or deleting it loses nothing. A change in
//! place is detected by checksums from the first read, because a file's times can be set at will.
//! If a crash interrupts the first read, the chunks that it didn't reach have no checksums, and only
//! the file's size and modification time protect them.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::protocol::CHUNK;
use crate::types::{Error, Result};

/// The most files that the process keeps open as sources, so that it doesn't run out of descriptors.
/// Further files are opened by their paths for each read.
const MAX_OPEN_FILES: usize = 256;

/// A file's device and inode.
type FileId = (u64, u64);

/// A range of a file's bytes.
#[derive(Debug)]
pub(crate) struct FileSource {
    path: PathBuf,
    file: Option<Arc<File>>,
    /// The file's metadata when the source was made.
    original: Metadata,
    offset: u64,
    len: usize,
    /// The CRC-32 of each chunk that has been read.
    checksums: Vec<OnceLock<u32>>,
}

impl FileSource {
    /// Opens a file, and checks that it has `len` bytes at `offset`.
    pub(crate) fn new(given: &Path, offset: u64, len: u64) -> Result<Self> {
        let failed = |error| Error::file(given, error);
        // The path is made absolute, since the working directory may change before a recovery.
        let path = fs::canonicalize(given).map_err(failed)?;
        // Opening a device can have side effects, so this is checked first.
        if !path.is_file() {
            return Err(Error::file(given, "it is not a regular file"));
        }
        let file = open(&path).map_err(failed)?;
        let original = file.metadata().map_err(failed)?;
        let size = original.len();
        if offset.checked_add(len).is_none_or(|end| end > size) {
            let problem = format!("it has {size} bytes, too few for {len} at offset {offset}");
            return Err(Error::file(given, problem));
        }
        let len = len as usize;
        Ok(Self {
            path,
            file: keep_open(file, id_of(&original)),
            original,
            offset,
            len,
            checksums: vec![OnceLock::new(); len.div_ceil(CHUNK)],
        })
    }

    /// Reads a range, counted from the start of the source. Fails if its bytes have changed.
    pub(super) fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.read_checked(range)
            .map_err(|error| Error::file(&self.path, error))
    }

    fn read_checked(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let changed = || io::Error::other("it has changed since it was first read");
        let file = match &self.file {
            Some(file) => Arc::clone(file),
            None => Arc::new(open(&self.path)?),
        };
        // Checksums cover whole chunks.
        let start = range.start / CHUNK * CHUNK;
        let mut bytes = vec![0; range.end.next_multiple_of(CHUNK).min(self.len) - start];
        match file.read_exact_at(&mut bytes, self.offset + start as u64) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(changed()),
            result => result?,
        }
        for (chunk, known) in bytes.chunks(CHUNK).zip(&self.checksums[start / CHUNK..]) {
            // A chunk's first read has no checksum yet. It must not mix two versions of the file.
            if known.get().is_none() && !self.is_unmodified(&file.metadata()?) {
                return Err(changed());
            }
            let checksum = crc32fast::hash(chunk);
            if *known.get_or_init(|| checksum) != checksum {
                return Err(changed());
            }
        }
        bytes.truncate(range.end - start);
        bytes.drain(..range.start - start);
        Ok(bytes)
    }

    fn is_unmodified(&self, now: &Metadata) -> bool {
        let version = |it: &Metadata| (id_of(it), it.len(), it.mtime(), it.mtime_nsec());
        version(now) == version(&self.original)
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
        assert_eq!(last.read(0..8).unwrap(), MAX_OPEN_FILES.to_le_bytes());
        fs::write(&last.path, [9; 8]).unwrap();
        let error = last.read(0..8).unwrap_err();
        assert!(error.to_string().contains("has changed"), "{error}");
    }
}
