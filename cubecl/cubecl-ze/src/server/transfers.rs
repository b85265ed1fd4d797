//! Reading, writing and saving tensors.

use cubecl_common::bytes::Bytes;
use cubecl_environment::backtrace::BackTrace;
use cubecl_environment::future::DynFut;
use cubecl_server::server::{BufferBinding, CopyDescriptor, IoError, ServerError};
use ze_safe::{AnyBuffer, Buffer, HostBuffer, Stream};

use super::{ZeServer, errors};

/// A read of more bytes than this blocks, so that it doesn't pin as much host memory.
const MAX_ASYNC_READ: usize = 16 << 20;

/// A read that has its place in the stream, so later work can't change its result.
enum Read {
    Started(HostBuffer<u8>),
    Finished(Vec<u8>),
}

impl Read {
    fn start(stream: &Stream, source: &Buffer<u8>) -> ze_safe::Result<Self> {
        if source.len() > MAX_ASYNC_READ {
            return stream.download(source).map(Self::Finished);
        }
        let staging = stream.context().host_buffer(source.len())?;
        stream.copy(source, &staging)?;
        Ok(Self::Started(staging))
    }

    async fn finish(self) -> ze_safe::Result<Vec<u8>> {
        match self {
            Self::Finished(bytes) => Ok(bytes),
            Self::Started(staging) => {
                let mut bytes = vec![0; staging.len()];
                staging.read_at_async(0, &mut bytes).await?;
                Ok(bytes)
            }
        }
    }
}

impl ZeServer {
    pub(super) fn read_tensors(
        &mut self,
        tensors: &[CopyDescriptor],
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let reads = self.start_reads(tensors);
        let stream = self.stream.clone();
        Box::pin(async move {
            let mut contents = Vec::new();
            for read in reads? {
                let bytes = read.finish().await;
                let bytes = bytes.map_err(|error| errors::from_stream(&stream, error))?;
                contents.push(Bytes::from_bytes_vec(bytes));
            }
            Ok(contents)
        })
    }

    fn start_reads(&mut self, tensors: &[CopyDescriptor]) -> Result<Vec<Read>, ServerError> {
        self.check_written(tensors.iter().map(|it| &it.handle))?;
        let start = |tensor: &CopyDescriptor| {
            let len = tensor.shape.iter().product::<usize>() * tensor.elem_size;
            let source = self.start_of(tensor, len)?;
            Read::start(&self.stream, &source).map_err(|it| errors::from_stream(&self.stream, it))
        };
        tensors.iter().map(start).collect()
    }

    pub(super) fn write_tensor(&mut self, tensor: &CopyDescriptor, bytes: &[u8]) {
        let result = self.start_of(tensor, bytes.len()).and_then(|target| {
            let written = self.stream.write(&target, bytes);
            written.map_err(|error| errors::from_stream(&self.stream, error))
        });
        match result {
            Ok(()) => self.memory.mark_written(&tensor.handle, bytes.len() as u64),
            Err(error) => self.fail(error, [&tensor.handle].into_iter()),
        }
    }

    /// The first `len` bytes of a contiguous tensor.
    fn start_of(&mut self, tensor: &CopyDescriptor, len: usize) -> Result<Buffer<u8>, ServerError> {
        if len > 0 && !is_contiguous(&tensor.shape, &tensor.strides) {
            let backtrace = BackTrace::capture();
            return Err(IoError::UnsupportedStrides { backtrace }.into());
        }
        let buffer = self.memory.buffer(&tensor.handle)?;
        buffer.slice(..len).map_err(|_| {
            let size = buffer.len();
            errors::generic(format!("cannot copy {len} bytes with a handle of {size}"))
        })
    }

    /// Fails if a restart has lost any of these bytes. `ze-safe` says so only by refusing to read them.
    pub(super) fn check_not_lost(&self, buffer: &Buffer<u8>) -> Result<(), ServerError> {
        let scratch = self.stream.context().unzeroed_device_buffer(buffer.len());
        let copied = scratch.and_then(|scratch| self.stream.copy(buffer, &scratch));
        copied.map_err(|error| errors::from_stream(&self.stream, error))
    }

    pub(crate) fn checkpoint(&mut self, tensors: &[BufferBinding]) -> Result<(), ServerError> {
        self.check_written(tensors.iter())?;
        let buffers = tensors.iter().map(|it| self.memory.buffer(it));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let buffers = Vec::from_iter(buffers.iter().map(|it| it as &dyn AnyBuffer));
        let saved = self.stream.checkpoint(&buffers);
        saved.map_err(|error| errors::from_stream(&self.stream, error))?;
        tensors.iter().for_each(|it| self.memory.mark_saved(it));
        Ok(())
    }
}

/// Whether a tensor's elements lie row after row, with no gaps.
pub(crate) fn is_contiguous(shape: &[usize], strides: &[usize]) -> bool {
    let mut next_stride = 1;
    let mut axes = shape.iter().zip(strides).rev();
    shape.len() == strides.len()
        && axes.all(|(&len, &stride)| {
            let fits = len == 1 || stride == next_stride;
            next_stride = len.saturating_mul(next_stride);
            fits
        })
}
