//! Device memory, as CubeCL's trait for storage sees it.

use cubecl_environment::backtrace::BackTrace;
use cubecl_environment::collections::HashMap;
use cubecl_server::server::IoError;
use cubecl_server::storage::{ComputeStorage, StorageHandle, StorageId, StorageUtilization};
use ze_safe::{Buffer, Context};

use super::errors;
use crate::rewrite::MAX_ALIGNMENT;

/// The storage of [`ZeServer`](crate::ZeServer), whose resource is a [`Buffer`]. The crate doesn't
/// export it.
#[derive(Debug)]
pub struct ZeStorage {
    context: Context,
    buffers: HashMap<StorageId, Buffer<u8>>,
    bytes: u64,
}

impl ZeStorage {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            buffers: HashMap::new(),
            bytes: 0,
        }
    }
}

impl ComputeStorage for ZeStorage {
    type Resource = Buffer<u8>;

    fn alignment(&self) -> usize {
        MAX_ALIGNMENT as usize
    }

    fn get(&mut self, handle: &StorageHandle) -> Result<Buffer<u8>, IoError> {
        let start = handle.offset() as usize;
        let range = start..start.saturating_add(handle.size() as usize);
        let reason = match self.buffers.get(&handle.id).map(|it| it.slice(range)) {
            Some(Ok(slice)) => return Ok(slice),
            Some(Err(error)) => error.to_string().into(),
            None => "it has been freed".into(),
        };
        let backtrace = BackTrace::capture();
        Err(IoError::StorageHandleNotFound { reason, backtrace })
    }

    fn alloc(&mut self, size: u64) -> Result<StorageHandle, IoError> {
        let buffer = self.context.unzeroed_device_buffer(size as usize);
        let buffer = buffer.map_err(|error| errors::from_allocation(size, error))?;
        let id = StorageId::new();
        self.buffers.insert(id, buffer);
        self.bytes += size;
        Ok(StorageHandle::new(
            id,
            StorageUtilization { offset: 0, size },
        ))
    }

    fn dealloc(&mut self, id: StorageId) {
        self.bytes -= self.buffers.remove(&id).map_or(0, |it| it.len() as u64);
    }

    /// Does nothing, because a freed buffer goes straight back to the pool of its context.
    fn flush(&mut self) {}

    fn bytes_allocated(&self) -> u64 {
        self.bytes
    }
}
