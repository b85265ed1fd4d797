//! Blocks that are shared with other processes as dma-bufs. None of them comes from the pool, or
//! returns to it, because the other side may keep its descriptor for ever.

use super::block::{Block, Origin, span_of};
use super::pool::SizeClass;
use super::{CallState, IdGuard};
use crate::protocol::{Access, Descriptor, Memory, Mode, request};
use crate::types::{DeviceId, Error, Id, Result, Span};

impl SizeClass {
    fn exactly(device: DeviceId, capacity: u64) -> Self {
        Self {
            capacity,
            memory: Memory::Device,
            device,
        }
    }

    pub(super) fn export_request(self, id: Id, context: Id) -> request::AllocateExportable {
        request::AllocateExportable {
            id,
            context,
            device: self.device,
            len: self.capacity,
        }
    }

    pub(super) fn import_request(self, id: Id, context: Id, file: &Descriptor) -> request::Import {
        request::Import {
            id,
            context,
            device: self.device,
            len: self.capacity,
            file: file.clone(),
        }
    }
}

impl CallState<'_> {
    /// Returns a zeroed block of `len` bytes that has a dma-buf to itself.
    pub(crate) async fn allocate_exportable(&self, device: DeviceId, len: u64) -> Result<Id> {
        let class = SizeClass::exactly(device, len);
        let stream = self.internal_stream(device).await?;
        self.free_memory_for(class).await?;
        let allocate = || self.create(|id| class.export_request(id, self.context.id));
        let (id_guard, file) = match allocate().await {
            Err(Error::OutOfMemory { .. }) => {
                self.lock()?.free_unused();
                self.wait_for_all_work().await?;
                allocate().await?
            }
            result => result?,
        };
        file.get()?;
        self.adopt_dma_buf(id_guard, class, Origin::Exportable(file), Some(stream))
    }

    /// Returns a block for the first `len` bytes of a dma-buf.
    pub(crate) async fn import(&self, device: DeviceId, file: Descriptor, len: u64) -> Result<Id> {
        let class = SizeClass::exactly(device, len);
        self.free_memory_for(class).await?;
        let import = || self.create(|id| class.import_request(id, self.context.id, &file));
        let (id_guard, ()) = match import().await {
            // The backend refuses a dma-buf that another buffer already has. That buffer may have
            // been dropped but not destroyed yet, so wait for pending destructions and try again.
            Err(Error::Invalid { .. }) => {
                self.wait_for_all_work().await?;
                let destroyed = request::AwaitClosedContexts {};
                self.session.request(destroyed, self.wait_mode).await?;
                import().await?
            }
            result => result?,
        };
        self.adopt_dma_buf(id_guard, class, Origin::Imported(file), None)
    }

    /// Frees the pool's unused blocks if a new block would not fit beside them. Returns an error if it
    /// still doesn't fit.
    async fn free_memory_for(&self, class: SizeClass) -> Result<()> {
        if self
            .lock()?
            .check_memory_limits(class, class.capacity)
            .is_err()
        {
            self.lock()?.free_unused();
            self.wait_for_all_work().await?;
        }
        self.lock()?.check_memory_limits(class, class.capacity)
    }

    /// Tracks a new block. If it has to be zeroed, that starts now, so that it can't come after the
    /// other side's writes.
    fn adopt_dma_buf(
        &self,
        id_guard: IdGuard,
        class: SizeClass,
        origin: Origin,
        zero_on: Option<Id>,
    ) -> Result<Id> {
        let (mut block, mut locked) = (Block::new(class, None), self.lock()?);
        block.origin = origin;
        let id = locked.adopt_block(id_guard, block, class.capacity, zero_on.is_some())?;
        if let Some(stream) = zero_on {
            locked.zero(stream, id);
        }
        Ok(id)
    }

    /// Waits for the work on a block, and returns its dma-buf if `span` is all of an exportable one.
    pub(crate) async fn export(&self, span: Span) -> Result<Option<Descriptor>> {
        let file = {
            let mut locked = self.lock()?;
            let block = locked.block(span.allocation);
            let is_whole = span == span_of(span.allocation, 0..block.contents.len);
            let (Origin::Exportable(file), true) = (&block.origin, is_whole) else {
                return Ok(None);
            };
            let mode = Mode::Read;
            block.contents.check_lost(Access { span, mode })?;
            file.clone()
        };
        self.wait_for_uses(span.allocation, |_, _| true).await?;
        let check = request::CheckPoison { span };
        self.session.request(check, self.wait_mode).await?;
        Ok(Some(file))
    }
}
