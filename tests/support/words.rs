//! The kernels of `kernels/stress/words.cl`, and what they compute.

use ze_safe::{Kernel, Result};

use crate::Gpu;

/// The kernels of the randomised tests.
#[derive(Clone, Debug)]
pub struct Words {
    /// Takes a buffer of `u32` words and a salt, and applies [`stir`] to each word.
    pub stir: Kernel,
    /// Takes two buffers of words of the same length, and applies [`mix_in`] to each pair.
    pub mix_in: Kernel,
    /// Takes a buffer of words, and an amount to add to each.
    pub count: Kernel,
    /// As `count`, for each buffer of a pointer table.
    pub count_each: Kernel,
}

impl Words {
    /// Builds them.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let module = gpu.context.module(&gpu.spirv("stress/words"))?;
        Ok(Self {
            stir: module.kernel("stir")?,
            mix_in: module.kernel("mix_in")?,
            count: module.kernel("count")?,
            count_each: module.kernel("count_each")?,
        })
    }
}

/// What the kernel `stir` computes for one word.
pub fn stir(word: u32, salt: u32) -> u32 {
    word.wrapping_mul(5).wrapping_add(salt)
}

/// What the kernel `mix_in` computes for one word.
pub fn mix_in(word: u32, other: u32) -> u32 {
    word.wrapping_mul(3).wrapping_add(other)
}
