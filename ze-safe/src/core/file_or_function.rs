//! The files and functions from which a buffer was written, and from which a recovery
//! writes it again.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::FileSource;
use crate::protocol::MAX_INLINE_BYTES;
use crate::types::{Error, Result};

/// Wraps the function given to `write_with`. It returns the bytes of one chunk, whose range is
/// counted from the start of the span that was written.
pub(crate) type WriteWithFn = dyn Fn(Range<usize>) -> io::Result<Vec<u8>> + Send + Sync;

/// The source of one `write_file` or `write_with` call.
///
/// It is always read in the same chunks. The first read of a chunk stores a checksum, and a later
/// read fails unless it gives the same bytes.
#[derive(Debug)]
pub(crate) struct FileOrFunction {
    producer: Producer,
    len: usize,
    /// The CRC-32 of each chunk that has been read.
    checksums: Box<[OnceLock<u32>]>,
}

#[derive(Debug)]
enum Producer {
    File(FileSource),
    Function(FunctionRef),
}

impl FileOrFunction {
    /// The first `len` bytes of a file source.
    pub(crate) fn of_file(file: FileSource, len: usize) -> Self {
        Self::new(Producer::File(file), len)
    }

    /// The `len` bytes that `function` produces. `owner` keeps the function alive.
    pub(crate) fn of_function(
        function: Arc<WriteWithFn>,
        owner: &WriteWithFunctions,
        len: usize,
    ) -> Self {
        Self::new(Producer::Function(owner.add(function)), len)
    }

    fn new(producer: Producer, len: usize) -> Self {
        Self {
            producer,
            len,
            checksums: vec![OnceLock::new(); len.div_ceil(MAX_INLINE_BYTES)].into(),
        }
    }

    /// Whether this is a function whose buffer has been dropped, so that nothing needs its bytes.
    pub(super) fn is_buffer_dropped(&self) -> bool {
        matches!(&self.producer, Producer::Function(it) if it.function.strong_count() == 0)
    }

    pub(super) fn is_function(&self) -> bool {
        matches!(self.producer, Producer::Function(_))
    }

    /// Reads the chunk that starts at byte `start`. This runs the user's code, so the context's lock
    /// must not be held. A panic there is passed on to the caller of `write_with`, but is an error in a
    /// recovery.
    pub(super) fn read_chunk(&self, start: usize) -> Result<Vec<u8>> {
        let range = start..self.len.min(start + MAX_INLINE_BYTES);
        let checksum = &self.checksums[start / MAX_INLINE_BYTES];
        let is_first_read = checksum.get().is_none();
        let bytes = match &self.producer {
            Producer::File(file) => file.read(range, is_first_read)?,
            Producer::Function(function) if is_first_read => function.call(range)?,
            Producer::Function(function) => catch_unwind(AssertUnwindSafe(|| function.call(range)))
                .unwrap_or_else(|_| Err(function_failed("it panicked")))?,
        };
        let found = crc32fast::hash(&bytes);
        match &self.producer {
            _ if *checksum.get_or_init(|| found) == found => Ok(bytes),
            Producer::File(file) => Err(file.changed()),
            Producer::Function(_) => Err(function_failed(
                "it gave different elements than the first time",
            )),
        }
    }
}

/// The chunk that a recovery read last. If the user has overwritten parts of a chunk, the rest is
/// restored as several separate ranges. Keeping the chunk here lets them all share one read of the
/// file or one call of the function.
#[derive(Default)]
pub(super) struct ChunkCache(Option<(Arc<FileOrFunction>, usize, Result<Vec<u8>>)>);

impl ChunkCache {
    /// Returns a range of a source's bytes, which must lie within one chunk.
    pub(super) fn read(
        &mut self,
        source: &Arc<FileOrFunction>,
        range: Range<usize>,
    ) -> Result<&[u8]> {
        let start = range.start - range.start % MAX_INLINE_BYTES;
        (self.0).take_if(|(last, at, _)| !Arc::ptr_eq(last, source) || *at != start);
        let read = || (Arc::clone(source), start, source.read_chunk(start));
        let (.., chunk) = self.0.get_or_insert_with(read);
        let chunk = chunk.as_ref().map_err(Error::clone)?;
        Ok(&chunk[range.start - start..range.end - start])
    }
}

fn function_failed(problem: impl std::fmt::Display) -> Error {
    Error::ContentsLost {
        reason: format!("the function that gives a buffer's contents failed: {problem}"),
        help: "write the buffer again".into(),
    }
}

/// Owns the functions that were given to `write_with` for one buffer.
///
/// Dropping a function runs the user's code, which must not happen under the context's lock. So the
/// buffer's handle owns the functions, and the tracker holds only a [`FunctionRef`] to each.
#[derive(Default)]
pub(crate) struct WriteWithFunctions(OnceLock<Box<OwnedFunctions>>);

#[derive(Default)]
struct OwnedFunctions {
    by_address: Mutex<HashMap<usize, Arc<WriteWithFn>>>,
    unused: Arc<UnusedAddresses>,
}

/// The addresses of the functions whose [`FunctionRef`] has been dropped.
type UnusedAddresses = Mutex<Vec<usize>>;

impl WriteWithFunctions {
    fn add(&self, function: Arc<WriteWithFn>) -> FunctionRef {
        let owned = self.0.get_or_init(Box::default);
        let reference = FunctionRef {
            function: Arc::downgrade(&function),
            unused: Arc::clone(&owned.unused),
        };
        let address = reference.address();
        owned.by_address.lock().insert(address, function);
        reference
    }

    /// Drops the functions that no recovery will call. No lock may be held.
    pub(crate) fn drop_unused(&self) {
        let Some(owned) = self.0.get() else { return };
        let unused = std::mem::take(&mut *owned.unused.lock());
        for address in unused {
            let function = owned.by_address.lock().remove(&address);
            drop(function);
        }
    }
}

/// A weak reference to one of a buffer's [`WriteWithFunctions`].
#[derive(Debug)]
struct FunctionRef {
    function: Weak<WriteWithFn>,
    unused: Arc<UnusedAddresses>,
}

impl FunctionRef {
    fn address(&self) -> usize {
        self.function.as_ptr().addr()
    }

    fn call(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let function = self.function.upgrade();
        let function = function.ok_or_else(|| function_failed("its buffer has been dropped"))?;
        function(range).map_err(function_failed)
    }
}

impl Drop for FunctionRef {
    fn drop(&mut self) {
        self.unused.lock().push(self.address());
    }
}
