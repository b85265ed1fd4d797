//! The benchmark's operations through the safe API, as a user would write them.

#![allow(unsafe_code, reason = "in this process, a kernel has to be trusted")]

use anyhow::Result;
use ze_safe::{Buffer, Context, DriverChoice, HostBuffer, Kernel, Runtime, Spirv, Stream};

use crate::{AlternatingArguments, ITEMS, Job, SAXPY};

/// A stream on the first device, with a kernel and its buffers.
pub struct Safe {
    pub runtime: Runtime,
    pub stream: Stream,
    kernel: Kernel,
    buffers: [Buffer<f32>; 2],
    arguments: AlternatingArguments,
}

impl Safe {
    pub fn in_process(driver: DriverChoice) -> Result<Self> {
        Self::on(Runtime::builder().driver(driver).cache(None).load()?)
    }

    pub fn isolated(driver: DriverChoice) -> Result<Self> {
        Self::on(
            ze_isolate::Builder::new()
                .driver(driver)
                .cache(None)
                .spawn()?,
        )
    }

    pub fn on(runtime: Runtime) -> Result<Self> {
        let context = runtime.device(0)?.context()?;
        Self::with(runtime, build(&context)?)
    }

    /// Another stream with buffers of its own, in the same context.
    pub fn with_new_stream(&self) -> Result<Self> {
        Self::with(self.runtime.clone(), self.kernel.clone())
    }

    pub fn context(&self) -> &Context {
        self.stream.context()
    }

    /// Uploads the inputs, launches, and downloads the output.
    pub fn compute(&mut self) -> Result<Vec<f32>> {
        for buffer in &self.buffers {
            self.stream.write(buffer, &[1.0; ITEMS])?;
        }
        self.launch()?;
        Ok(self.stream.download(&self.buffers[0])?)
    }

    /// Launches with a host buffer as the output.
    pub fn launch_on(&self, output: &HostBuffer<f32>) -> Result<()> {
        let arguments = (0.5f32, &self.buffers[0], output, ITEMS as u32);
        Ok(self.stream.launch(&self.kernel, ITEMS, arguments)?)
    }

    fn with(runtime: Runtime, kernel: Kernel) -> Result<Self> {
        let context = kernel.module().context();
        Ok(Self {
            stream: context.stream()?,
            buffers: [context.device_buffer(ITEMS)?, context.device_buffer(ITEMS)?],
            arguments: AlternatingArguments::default(),
            runtime,
            kernel,
        })
    }
}

/// Builds a new module, and gives its kernel.
pub fn build(context: &Context) -> Result<Kernel> {
    // SAFETY: `saxpy` touches only the first `n` elements, and `n` is at most `ITEMS`.
    let spirv = unsafe { Spirv::parse(SAXPY)?.trusted() };
    Ok(context.module(&spirv)?.kernel("saxpy")?)
}

impl Job for Safe {
    #[inline]
    fn launch(&mut self) -> Result<()> {
        let arguments = self.arguments.next(&self.buffers);
        Ok(self.stream.launch(&self.kernel, ITEMS, arguments)?)
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn record(mut self, launches: u32) -> Result<impl FnMut(u32) -> Result<()>> {
        let mut recorder = self.context().recorder();
        for _ in 0..launches {
            recorder.launch(&self.kernel, ITEMS, self.arguments.next(&self.buffers))?;
        }
        let (list, queue) = (recorder.finish()?, self.context().queue()?);
        Ok(move |times| {
            (1..times).try_for_each(|_| queue.submit(&list).map(drop))?;
            Ok(queue.submit(&list)?.wait()?)
        })
    }

    fn allocate(&mut self, bytes: usize) -> Result<()> {
        Ok(self.context().device_buffer::<u8>(bytes).map(drop)?)
    }
}
