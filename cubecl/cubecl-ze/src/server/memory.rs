//! The allocations behind CubeCL's handles, and the failures that they carry.
//!
//! Each allocation is a buffer of its own from the pool of `ze-safe`. CubeCL's pools would put many
//! in one buffer, where a new tensor would inherit an old one's checkpoint or lost contents.

use std::mem::discriminant;
use std::ops::Range;

use cubecl_environment::collections::HashMap;
use cubecl_environment::stream::StreamId;
use cubecl_server::id::KernelId;
use cubecl_server::memory_management::{
    Claim, ErrorGraph, FailureId, ManagedMemoryHandle, ManagedMemoryId, MemoryAllocationMode,
    MemoryPoolKind, MemoryPoolReport, MemoryPoolsReport, MemoryUsage, Skipped, Taint,
};
use cubecl_server::server::{BufferBinding, IoError, ServerError};
use cubecl_server::storage::{ComputeStorage, StorageHandle, StorageUtilization};
use ze_safe::{Buffer, Context};

use super::errors;
use super::storage::ZeStorage;

/// Nothing tells a server that a handle was dropped, so it has to search for such allocations. It
/// does that whenever their number or size has grown by this fraction, which keeps the cost for
/// each allocation constant.
const SWEEP_DIVISOR: u64 = 8;

#[derive(Debug)]
pub(super) struct Memory {
    storage: ZeStorage,
    allocations: HashMap<ManagedMemoryId, Allocation>,
    failures: ErrorGraph,
    /// The failures that a launch has cleared, unless its cube count turns out to be zero.
    unsettled: Vec<Unsettled>,
    /// The number and the total size of the allocations that survived the last sweep.
    after_sweep: (u64, u64),
    /// The modes that each stream has entered and not yet left.
    modes: HashMap<StreamId, Vec<MemoryAllocationMode>>,
}

#[derive(Debug)]
struct Allocation {
    /// CubeCL counts on the server holding one handle, when it decides to write in place.
    handle: ManagedMemoryHandle,
    storage: Result<StorageHandle, Box<ServerError>>,
    stream: StreamId,
    mode: MemoryAllocationMode,
    /// The bytes that failed work should have written.
    taint: Taint,
    /// The bytes that have a checkpoint.
    saved: Vec<Range<u64>>,
}

#[derive(Debug)]
struct Unsettled {
    memory: ManagedMemoryId,
    bytes: Range<u64>,
    /// Where the launch's count is kept.
    slot: usize,
}

impl Memory {
    pub fn new(context: Context) -> Self {
        Self {
            storage: ZeStorage::new(context),
            allocations: HashMap::new(),
            failures: ErrorGraph::default(),
            unsettled: Vec::new(),
            after_sweep: (0, 0),
            modes: HashMap::new(),
        }
    }

    /// If this fails, every use of the handle gives the same error.
    pub fn allocate(
        &mut self,
        handle: ManagedMemoryHandle,
        size: u64,
        stream: StreamId,
    ) -> Result<(), ServerError> {
        let (count, bytes) = self.after_sweep;
        let has_grown = |now: u64, then: u64| now > then + then / SWEEP_DIVISOR;
        if has_grown(self.allocations.len() as u64 + 1, count)
            || has_grown(self.storage.bytes_allocated().saturating_add(size), bytes)
        {
            self.sweep();
        }
        let mut storage = self.storage.alloc(size);
        if let Err(IoError::OutOfMemory { .. }) = storage {
            self.sweep();
            storage = self.storage.alloc(size);
        }
        let storage = storage.map_err(|error| Box::new(ServerError::from(error)));
        let result = storage.as_ref().map(drop).map_err(|it| (**it).clone());
        let mode = self.modes.get(&stream).and_then(|modes| modes.last());
        let allocation = Allocation {
            handle: handle.clone(),
            storage,
            stream,
            mode: mode.copied().unwrap_or_default(),
            taint: Taint::default(),
            saved: Vec::new(),
        };
        self.allocations.insert(handle.binding().id(), allocation);
        result
    }

    /// Frees the allocations that have no handle left.
    pub fn sweep(&mut self) {
        self.allocations.retain(|_, allocation| {
            let is_free = allocation.handle.is_free();
            if is_free {
                allocation.taint.clear(&mut self.failures);
                if let Ok(storage) = &allocation.storage {
                    self.storage.dealloc(storage.id);
                }
            }
            !is_free
        });
        self.after_sweep = (
            self.allocations.len() as u64,
            self.storage.bytes_allocated(),
        );
    }

    /// Returns exactly the bytes that a binding names, so that the CPU device checks their bounds.
    pub fn buffer(&mut self, binding: &BufferBinding) -> Result<Buffer<u8>, ServerError> {
        let id = match self.allocations.get(&binding.memory.id()) {
            Some(allocation) => allocation.storage.as_ref().map_err(|it| (**it).clone())?.id,
            None => return Err(errors::generic("the handle was never allocated".into())),
        };
        let Range { start, end } = range(binding);
        let size = end.checked_sub(start).ok_or_else(|| {
            errors::generic("the handle's offsets are beyond the size of its memory".into())
        })?;
        let bytes = StorageUtilization {
            offset: start,
            size,
        };
        Ok(self.storage.get(&StorageHandle::new(id, bytes))?)
    }

    /// Returns the failures of the work that should have written any of these bytes.
    pub fn check<'a>(
        &self,
        bindings: impl Iterator<Item = &'a BufferBinding>,
    ) -> Result<(), ServerError> {
        let claim = |it: &BufferBinding| Some(Claim::Failed(self.failure(it)?, it.memory.id()));
        self.failures.reports(bindings.filter_map(claim))
    }

    pub fn failure(&self, binding: &BufferBinding) -> Option<FailureId> {
        if self.failures.is_empty() {
            return None;
        }
        let allocation = self.allocations.get(&binding.memory.id())?;
        allocation.taint.failure(&range(binding))
    }

    /// If an input carries a failure, passes that on to the outputs, and returns it.
    pub fn pass_on_failure<'a>(
        &mut self,
        kernel: &KernelId,
        mut inputs: impl Iterator<Item = &'a BufferBinding>,
        outputs: impl Iterator<Item = &'a BufferBinding>,
    ) -> Option<ServerError> {
        let (failure, needed) = inputs.find_map(|it| Some((self.failure(it)?, it.memory.id())))?;
        let outputs = Vec::from_iter(outputs);
        let skipped = Skipped {
            kernel: kernel.clone(),
            needed,
            produced: outputs.iter().map(|it| it.memory.id()).collect(),
        };
        self.failures.skipped(failure, skipped);
        self.taint(failure, outputs.into_iter());
        self.failures.error(failure).cloned()
    }

    pub fn mark_failed<'a>(
        &mut self,
        error: ServerError,
        outputs: impl Iterator<Item = &'a BufferBinding>,
    ) {
        let failure = self.failures.insert(error);
        self.taint(failure, outputs);
        self.failures.prune(failure);
    }

    fn taint<'a>(&mut self, failure: FailureId, outputs: impl Iterator<Item = &'a BufferBinding>) {
        for output in outputs {
            let (memory, bytes) = (output.memory.id(), range(output));
            // No earlier launch can clear this failure.
            self.unsettled.retain(|it| {
                it.memory != memory || it.bytes.end <= bytes.start || bytes.end <= it.bytes.start
            });
            if let Some(allocation) = self.allocations.get_mut(&memory) {
                allocation.taint.taint(bytes, failure, &mut self.failures);
            }
        }
    }

    /// Clears the failures of the first `len` bytes of a binding.
    pub fn mark_written(&mut self, binding: &BufferBinding, len: u64) {
        if !self.failures.is_empty()
            && let Some(allocation) = self.allocations.get_mut(&binding.memory.id())
        {
            let start = range(binding).start;
            (allocation.taint).written(start..start + len, &mut self.failures);
        }
    }

    /// Notes the outputs that carry a failure, for [`settle`](Self::settle). Returns whether any do.
    pub fn mark_written_if_run<'a>(
        &mut self,
        outputs: impl Iterator<Item = &'a BufferBinding>,
        slot: usize,
    ) -> bool {
        let before = self.unsettled.len();
        for output in outputs {
            if self.failure(output).is_some() {
                self.unsettled.push(Unsettled {
                    memory: output.memory.id(),
                    bytes: range(output),
                    slot,
                });
            }
        }
        self.unsettled.len() > before
    }

    /// Clears the failures of the noted outputs whose launches have run.
    pub fn settle(&mut self, has_run: impl Fn(usize) -> bool) {
        for output in self.unsettled.drain(..).filter(|it| has_run(it.slot)) {
            if let Some(allocation) = self.allocations.get_mut(&output.memory) {
                allocation.taint.written(output.bytes, &mut self.failures);
            }
        }
    }

    pub fn mark_saved(&mut self, binding: &BufferBinding) {
        if let Some(allocation) = self.allocations.get_mut(&binding.memory.id())
            && !allocation.saved.contains(&range(binding))
        {
            allocation.saved.push(range(binding));
        }
    }

    /// Clears the failures of the bytes that a recovery has put back to their checkpoints.
    pub fn mark_restored(&mut self) {
        for allocation in self.allocations.values_mut() {
            for range in &allocation.saved {
                allocation.taint.written(range.clone(), &mut self.failures);
            }
        }
    }

    /// Enters a mode, or with `Auto` leaves the last one. A mode only decides how an allocation is
    /// reported, since the pool suits every lifetime.
    pub fn set_mode(&mut self, stream: StreamId, mode: MemoryAllocationMode) {
        let modes = self.modes.entry(stream).or_default();
        match mode {
            MemoryAllocationMode::Auto => _ = modes.pop(),
            _ => modes.push(mode),
        }
        self.modes.retain(|_, modes| !modes.is_empty());
    }

    /// The streams that have allocations.
    pub fn streams(&self) -> Vec<StreamId> {
        let mut streams = Vec::from_iter(self.allocations.values().map(|it| it.stream));
        streams.sort_by_key(|stream| stream.value);
        streams.dedup();
        streams
    }

    pub fn report(&mut self, stream: StreamId) -> MemoryPoolsReport {
        self.sweep();
        let pool = |kind, mode| {
            let allocations = self.allocations.values();
            let allocations = allocations
                .filter(|it| it.stream == stream && discriminant(&it.mode) == discriminant(&mode));
            let sizes = allocations.filter_map(|it| Some(it.storage.as_ref().ok()?.size()));
            let sizes = Vec::from_iter(sizes);
            let (count, bytes) = (sizes.len() as u64, sizes.iter().sum());
            MemoryPoolReport {
                kind,
                usage: MemoryUsage {
                    number_allocs: count,
                    bytes_in_use: bytes,
                    bytes_padding: 0,
                    bytes_reserved: bytes,
                },
                pages: count,
                pages_peak: count,
                pages_unmapped: 0,
                largest_alloc: sizes.into_iter().max().unwrap_or(0),
            }
        };
        MemoryPoolsReport {
            dynamic: vec![pool(MemoryPoolKind::Direct, MemoryAllocationMode::Auto)],
            persistent: pool(MemoryPoolKind::Persistent, MemoryAllocationMode::Persistent),
            dedicated: pool(MemoryPoolKind::Direct, MemoryAllocationMode::Dedicated),
        }
    }
}

/// Like [`BufferBinding::range`], which overflows if an offset is too large.
fn range(binding: &BufferBinding) -> Range<u64> {
    let end = binding.size.saturating_sub(binding.offset_end.unwrap_or(0));
    binding.offset_start.unwrap_or(0)..end
}
