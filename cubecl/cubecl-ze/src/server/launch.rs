//! Launching a kernel.

use std::sync::Arc;

use cubecl_environment::collections::hash_map::Entry;
use cubecl_server::dry_run::LaunchMode;
use cubecl_server::id::KernelId;
use cubecl_server::kernel::{BufferIOAttr, CubeKernel};
use cubecl_server::server::{BufferBinding, CubeCount, KernelArguments, ServerError};
use ze_safe::typed::Timed;
use ze_safe::{Arg, Buffer, Enqueue, Grid, Kernel};

use super::kernels::Compiled;
use super::{ZeServer, errors};

/// How many cubes a launch has along each axis.
enum Count {
    Known([u32; 3]),
    /// The device reads them from this buffer, which is also the kernel's first argument.
    Indirect(Buffer<u32>),
}

impl Count {
    fn buffer(&self) -> Option<&Buffer<u32>> {
        match self {
            Self::Known(_) => None,
            Self::Indirect(buffer) => Some(buffer),
        }
    }

    fn launch<E: Enqueue>(
        &self,
        mut stream: E,
        kernel: &Kernel,
        units: usize,
        arguments: Vec<Arg<'_>>,
    ) -> ze_safe::Result<E::Launched> {
        match self {
            Self::Known(count) => {
                let grid = Grid::groups(count.map(|it| it as usize), [units, 1, 1]);
                stream.launch(kernel, grid, arguments)
            }
            Self::Indirect(count) => stream.launch_indirect(kernel, count, units, arguments),
        }
    }
}

impl ZeServer {
    /// Compiles and launches a kernel. A failure is left on the buffers that it would have written.
    pub(super) fn launch_kernel(
        &mut self,
        kernel: &dyn CubeKernel,
        count: CubeCount,
        mut arguments: KernelArguments,
        mode: LaunchMode,
    ) {
        self.notice_recovery();
        let id = kernel.id();
        let count_buffer = match &count {
            CubeCount::Dynamic(binding) => Some(binding),
            CubeCount::Static(..) => None,
        };
        let compiled = self.compile(kernel, &id, &arguments, count_buffer.is_some());
        // A dry run only compiles, and writes nothing even if that fails.
        if mode.is_skipped() {
            if let Err(error) = compiled {
                self.fail(error, [].into_iter());
            }
            return;
        }
        let io = match compiled {
            Ok(io) => io,
            Err(error) => return self.fail(error, arguments.buffers_written(None)),
        };
        let io = io.as_deref();

        let inputs = arguments.buffers_read(io).chain(count_buffer);
        let outputs = arguments.buffers_written(io);
        if let Some(error) = self.memory.pass_on_failure(&id, inputs, outputs) {
            return self.profiles.add_failure(&error);
        }
        let count = self.resolve(&count, arguments.buffers_written(io));
        let result = count.and_then(|count| {
            if !matches!(count, Count::Known(count) if count.contains(&0)) {
                self.submit(&id, &count, &mut arguments)?;
                for output in arguments.buffers_written(io) {
                    self.memory.mark_written(output, output.size_in_used());
                }
            }
            Ok(())
        });
        if let Err(error) = result {
            self.fail(error, arguments.buffers_written(io));
        }
    }

    /// Makes sure that the kernel is built, and returns what it does with each buffer.
    fn compile(
        &mut self,
        kernel: &dyn CubeKernel,
        id: &KernelId,
        arguments: &KernelArguments,
        is_indirect: bool,
    ) -> Result<Option<Arc<[BufferIOAttr]>>, ServerError> {
        let compiled = match self.kernels.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Compiled::new(kernel, id, &self.utilities.properties)?)
            }
        };
        compiled.build(
            shape_words(arguments),
            is_indirect,
            &self.stream,
            &self.utilities,
        )?;
        Ok(compiled.io.clone())
    }

    /// Leaves a count that is in a buffer to the device, except in two cases, where it is read back.
    /// An output may carry a failure, which only a count above zero clears. Or the kernel may write
    /// the count's own tensor, and so change the count that its other units load.
    fn resolve<'a>(
        &mut self,
        count: &CubeCount,
        mut outputs: impl Iterator<Item = &'a BufferBinding>,
    ) -> Result<Count, ServerError> {
        let binding = match count {
            &CubeCount::Static(x, y, z) => return Ok(Count::Known([x, y, z])),
            CubeCount::Dynamic(binding) => binding,
        };
        let buffer = self.memory.buffer(binding)?.slice(..size_of::<[u32; 3]>());
        let buffer = buffer.and_then(|it| it.cast()).map_err(|error| {
            errors::generic(format!("a cube count has to be three `u32`s: {error}"))
        })?;
        let is_count = |output: &BufferBinding| output.memory.id() == binding.memory.id();
        if !outputs.any(|it| is_count(it) || self.memory.failure(it).is_some()) {
            return Ok(Count::Indirect(buffer));
        }
        let mut count = [0; 3];
        let read = self.stream.read(&buffer, &mut count);
        read.map_err(|error| errors::from_stream(&self.stream, error))?;
        Ok(Count::Known(count))
    }

    fn submit(
        &mut self,
        id: &KernelId,
        count: &Count,
        arguments: &mut KernelArguments,
    ) -> Result<(), ServerError> {
        let compiled = self.kernels.get_mut(id).expect("it has just been compiled");
        let units = compiled.cube_dim.iter().product::<u32>() as usize;
        let is_indirect = count.buffer().is_some();
        let build = compiled.build(
            shape_words(arguments),
            is_indirect,
            &self.stream,
            &self.utilities,
        )?;

        let buffers = arguments.buffers().map(|it| self.memory.buffer(it));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let (scalars, shapes) = (build.parameters.scalar_words, build.parameters.shape_words);
        let info = &mut arguments.info.data;
        info.resize(scalars + shapes, 0);
        let by_value = <[_; 2]>::from(info.split_at(scalars)).into_iter();
        let by_value = by_value.filter(|words| !words.is_empty());
        let by_value = by_value.map(|words| Arg::bytes(bytemuck::cast_slice(words)));
        let count_buffer = count.buffer().map(Arg::from).into_iter();
        let buffers = count_buffer.chain(buffers.iter().map(Arg::from));
        let arguments = Vec::from_iter(buffers.chain(by_value));

        let launched = match self.profiles.is_timing() {
            true => (count.launch(Timed(&self.stream), &build.kernel, units, arguments))
                .map(|event| self.profiles.add_launch(event)),
            false => count.launch(&self.stream, &build.kernel, units, arguments),
        };
        launched.map_err(|error| errors::from_stream(&self.stream, error))
    }
}

fn shape_words(arguments: &KernelArguments) -> usize {
    let info = &arguments.info;
    info.data.len().saturating_sub(info.dynamic_metadata_offset)
}
