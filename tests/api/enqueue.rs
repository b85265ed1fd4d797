//! Functions that are generic over streams, recorders and timed streams.

use ze_macros::include_kernels;
use ze_safe::typed::{Indirect, Timed};
use ze_safe::{Buffer, Enqueue, Kernel, Result};
use ze_workspace::{Gpu, in_both_modes};

use crate::KERNELS;

include_kernels!("../../kernels/api/launch.spv");

struct Model {
    typed: LaunchKernels,
    add: Kernel,
}

impl Model {
    /// Uses every operation of the trait, and returns what its launches returned.
    fn forward<E: Enqueue>(&self, mut on: E, out: &Buffer<u32>) -> Result<Vec<E::Launched>> {
        let (x, counts) = (
            on.context().device_buffer(4)?,
            on.context().device_buffer(3)?,
        );
        on.fill(&x, 1u32)?;
        on.write(&counts, &[1, 1, 1])?;
        let launched = vec![
            on.launch(&self.add, 1, (&x, 10u32))?,
            on.launch_indirect(&self.add, &counts, 2, (&x, 100u32))?,
            self.layer(&mut on, &x)?,
            self.typed
                .add(Indirect(&mut on, &counts), 4, &x, 10000u32)?,
        ];
        on.copy(&x, &out.slice(..4)?)?;
        on.copy_region(x.region([2, 2]), out.slice(4..)?.region([1, 2]), [1, 2])?;
        Ok(launched)
    }

    fn layer<E: Enqueue>(&self, mut on: E, x: &Buffer<u32>) -> Result<E::Launched> {
        self.typed.add(&mut on, 3, x, 1000u32)
    }
}

in_both_modes!(
    fn one_function_runs_on_a_stream_a_recorder_and_a_timed_stream(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let model = Model {
            add: module.kernel("add")?,
            typed: LaunchKernels::from_module(module)?,
        };
        let out = gpu.context.device_buffer(6)?;
        let check = || {
            let expected = [11111, 11101, 11001, 10001, 11111, 11001];
            gpu.assert_values(&gpu.stream.download(&out)?, &expected);
            gpu.stream.fill(&out, 0)
        };

        model.forward(&gpu.stream, &out)?;
        check()?;
        for event in model.forward(Timed(&gpu.stream), &out)? {
            event.elapsed()?;
        }
        check()?;
        let mut recorder = gpu.context.recorder();
        model.forward(&mut recorder, &out)?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[0; 6]);
        gpu.context.queue()?.submit(&recorder.finish()?)?;
        check()?;
    }
);
