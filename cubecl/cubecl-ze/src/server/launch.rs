//! Launching a kernel.

use std::sync::Arc;

use cubecl_environment::collections::hash_map::Entry;
use cubecl_server::dry_run::LaunchMode;
use cubecl_server::id::KernelId;
use cubecl_server::kernel::{BufferIOAttr, CubeKernel};
use cubecl_server::server::{CubeCount, KernelArguments, ServerError};
use ze_safe::{Arg, Grid};

use super::kernels::Compiled;
use super::{ZeServer, errors};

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
        let compiled = self.compile(kernel, &id, &arguments);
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

        let count_buffer = match &count {
            CubeCount::Dynamic(binding) => Some(binding),
            CubeCount::Static(..) => None,
        };
        let inputs = arguments.buffers_read(io).chain(count_buffer);
        let outputs = arguments.buffers_written(io);
        if let Some(error) = self.memory.pass_on_failure(&id, inputs, outputs) {
            return self.profiles.add_failure(&error);
        }
        let result = self.resolve(&count).and_then(|count| {
            if !count.contains(&0) {
                self.submit(&id, count, &mut arguments)?;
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
    ) -> Result<Option<Arc<[BufferIOAttr]>>, ServerError> {
        let compiled = match self.kernels.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Compiled::new(kernel, id, &self.utilities.properties)?)
            }
        };
        compiled.build(shape_words(arguments), &self.stream, &self.utilities)?;
        Ok(compiled.io.clone())
    }

    /// Reads back a count that is in a buffer. An indirect launch would hide whether it is zero, in
    /// which case the outputs keep their failures, and couldn't check it against the device's limits.
    fn resolve(&mut self, count: &CubeCount) -> Result<[u32; 3], ServerError> {
        let buffer = match count {
            &CubeCount::Static(x, y, z) => return Ok([x, y, z]),
            CubeCount::Dynamic(binding) => self.memory.buffer(binding)?,
        };
        let mut count = [0; 3];
        let bytes = bytemuck::bytes_of_mut(&mut count);
        (buffer.slice(..bytes.len()))
            .and_then(|buffer| self.stream.read(&buffer, bytes))
            .map_err(|error| errors::from_stream(&self.stream, error))?;
        Ok(count)
    }

    fn submit(
        &mut self,
        id: &KernelId,
        count: [u32; 3],
        arguments: &mut KernelArguments,
    ) -> Result<(), ServerError> {
        let compiled = self.kernels.get_mut(id).expect("it has just been compiled");
        let units = compiled.cube_dim.iter().product::<u32>() as usize;
        let grid = Grid::groups(count.map(|it| it as usize), [units, 1, 1]);
        let build = compiled.build(shape_words(arguments), &self.stream, &self.utilities)?;

        let buffers = arguments.buffers().map(|it| self.memory.buffer(it));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let (scalars, shapes) = (build.parameters.scalar_words, build.parameters.shape_words);
        let info = &mut arguments.info.data;
        info.resize(scalars + shapes, 0);
        let by_value = <[_; 2]>::from(info.split_at(scalars)).into_iter();
        let by_value = by_value.filter(|words| !words.is_empty());
        let by_value = by_value.map(|words| Arg::bytes(bytemuck::cast_slice(words)));
        let arguments = Vec::from_iter(buffers.iter().map(Arg::from).chain(by_value));

        let launched = match self.profiles.is_timing() {
            true => (self.stream.launch_timed(&build.kernel, grid, arguments))
                .map(|event| self.profiles.add_launch(event)),
            false => self.stream.launch(&build.kernel, grid, arguments),
        };
        launched.map_err(|error| errors::from_stream(&self.stream, error))
    }
}

fn shape_words(arguments: &KernelArguments) -> usize {
    let info = &arguments.info;
    info.data.len().saturating_sub(info.dynamic_metadata_offset)
}
