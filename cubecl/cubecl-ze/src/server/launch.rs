//! Launching a kernel.

use std::sync::Arc;

use cubecl_server::dry_run::LaunchMode;
use cubecl_server::id::KernelId;
use cubecl_server::kernel::CubeKernel;
use cubecl_server::server::{CubeCount, KernelArguments, ServerError};
use ze_safe::typed::Timed;
use ze_safe::{Arg, Buffer, Enqueue, Grid};

use super::kernels::{Build, Compiled};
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
        build: &Build,
        arguments: Vec<Arg<'_>>,
    ) -> ze_safe::Result<E::Launched> {
        let (kernel, units) = (&build.kernel, build.units);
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
        let build = self.compile(kernel, &id, &arguments, count_buffer.is_some());
        // A dry run only compiles, and writes nothing even if that fails.
        if mode.is_skipped() {
            if let Err(error) = build {
                self.fail(error, [].into_iter());
            }
            return;
        }
        let build = match build {
            Ok(build) => build,
            Err(error) => return self.fail(error, arguments.buffers_written(None)),
        };
        let io = build.io.as_deref();

        let inputs = arguments.buffers_read(io).chain(count_buffer);
        let outputs = arguments.buffers_written(io);
        if let Some(error) = self.memory.pass_on_failure(&id, inputs, outputs) {
            return self.profiles.add_failure(&error);
        }
        let count = match &count {
            &CubeCount::Static(x, y, z) if [x, y, z].contains(&0) => return,
            &CubeCount::Static(x, y, z) => Ok(Count::Known([x, y, z])),
            CubeCount::Dynamic(count) => {
                (self.count_buffer(count, arguments.buffers_written(io))).map(Count::Indirect)
            }
        };
        let result = count.and_then(|count| {
            self.submit(&build, &count, &mut arguments)?;
            let outputs = arguments.buffers_written(io);
            match count {
                Count::Indirect(_) => self.keep_count(outputs),
                Count::Known(_) => {
                    outputs.for_each(|it| self.memory.mark_written(it, it.size_in_used()));
                }
            }
            Ok(())
        });
        if let Err(error) = result {
            self.fail(error, arguments.buffers_written(io));
        }
    }

    /// Returns a build of the kernel that suits this launch, which it makes if need be.
    fn compile(
        &mut self,
        kernel: &dyn CubeKernel,
        id: &KernelId,
        arguments: &KernelArguments,
        is_indirect: bool,
    ) -> Result<Arc<Build>, ServerError> {
        let compiled = match self.kernels.get_mut(id) {
            Some(compiled) => compiled,
            None => {
                let compiled = Compiled::new(kernel, id, &self.utilities.properties)?;
                self.kernels.entry(id.clone()).or_insert(compiled)
            }
        };
        let info = &arguments.info;
        let shape_words = info.data.len().saturating_sub(info.dynamic_metadata_offset);
        Ok(compiled.build(shape_words, is_indirect, &self.stream, &self.utilities)?)
    }

    fn submit(
        &mut self,
        build: &Build,
        count: &Count,
        arguments: &mut KernelArguments,
    ) -> Result<(), ServerError> {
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
            true => (count.launch(Timed(&self.stream), build, arguments))
                .map(|event| self.profiles.add_launch(event)),
            false => count.launch(&self.stream, build, arguments),
        };
        launched.map_err(|error| errors::from_stream(&self.stream, error))
    }
}
