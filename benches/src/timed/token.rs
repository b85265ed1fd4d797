//! The launches of one token of a transformer, with kernels too small for the device to matter.
//!
//! Each stage takes a buffer from the pool, launches three different kernels that combine its input
//! and its weights into that buffer, and drops its input. The last output is downloaded.

#![allow(unsafe_code, reason = "in this process, a kernel has to be trusted")]

use anyhow::Result;
use ze_safe::Spirv;

use super::{Sampler, time};
use crate::raw::{Raw, RawToken};
use crate::safe::{Safe, build};
use crate::{ITEMS, TOKEN_KERNELS, TOKEN_STAGES};

pub fn raw(raw: Raw) -> Result<Sampler> {
    let mut token = RawToken::new(raw)?;
    Ok(Box::new(move || time(|| token.run())))
}

pub fn safe(job: Safe) -> Result<Sampler> {
    let context = job.context().clone();
    // SAFETY: `sum` and `add` touch one element for each work item, and each buffer has `ITEMS`.
    let module = context.module(&unsafe { Spirv::parse(TOKEN_KERNELS)?.trusted() })?;
    let (sum, add, saxpy) = (
        module.kernel("sum")?,
        module.kernel("add")?,
        build(&context)?,
    );
    let buffer = || job.stream.upload(&[0u32; ITEMS]);
    let weights: Vec<_> = (0..TOKEN_STAGES)
        .map(|_| buffer())
        .collect::<Result<_, _>>()?;
    let embedding = buffer()?;
    let token = move || {
        let (stream, mut input) = (&job.stream, embedding.clone());
        for (stage, weights) in (0u32..).zip(&weights) {
            let output = context.unzeroed_device_buffer::<u32>(ITEMS)?;
            stream.launch(&sum, ITEMS, (&input, weights, &output))?;
            stream.launch(&add, ITEMS, (&output, stage))?;
            let (x, y) = (input.cast::<f32>()?, output.cast::<f32>()?);
            stream.launch(
                &saxpy,
                ITEMS,
                (stage as f32, &x, &y, ITEMS as u32 - stage % 2),
            )?;
            input = output;
        }
        Ok(stream.download(&input)?)
    };
    Ok(Box::new(move || time(&token)))
}
