//! The facts about a device that decide which of several kernels to run on it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The optional arithmetic that kernels may use on a device. What its driver doesn't report is
/// `false`, so an older driver may leave out something that the hardware has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_float_atomic_ext_properties_t")]
#[non_exhaustive]
pub struct ArithmeticProperties {
    /// Whether one instruction computes the dot product of four 8-bit integers.
    #[doc(alias = "dp4a")]
    pub integer_dot_product: bool,
    /// Whether kernels can convert between `float` and bfloat16, with
    /// `cl_intel_bfloat16_conversions`. Level Zero reports this for a whole driver, so it is `true`
    /// if any of the driver's devices can.
    #[doc(alias = "bfloat16")]
    pub bf16_conversions: bool,
    /// The atomic operations on `half`.
    pub fp16_atomics: FloatAtomics,
    /// The atomic operations on `float`.
    pub fp32_atomics: FloatAtomics,
    /// The atomic operations on `double`.
    pub fp64_atomics: FloatAtomics,
}

/// The atomic operations that a device has for one floating-point type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_fp_atomic_ext_flags_t")]
#[non_exhaustive]
pub struct FloatAtomics {
    /// Load, store and exchange, in global memory.
    pub global_load_store: bool,
    /// Add and subtract, in global memory.
    pub global_add: bool,
    /// Minimum and maximum, in global memory.
    pub global_min_max: bool,
    /// Load, store and exchange, in local memory.
    pub local_load_store: bool,
    /// Add and subtract, in local memory.
    pub local_add: bool,
    /// Minimum and maximum, in local memory.
    pub local_min_max: bool,
}

/// An Intel GPU's IP version, which identifies its hardware design much as CUDA's compute capability
/// does, such as 12.55.8 for an Arc A770 and 20.1.0 for a B580. `ocloc -device` takes it in that
/// form. A greater version doesn't imply more features: 12.70 (Meteor Lake) has no matrix units.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[doc(alias = "ze_device_ip_version_ext_t")]
#[non_exhaustive]
pub struct IpVersion {
    /// The architecture, which is 12 for Xe and 20 for Xe2.
    pub architecture: u16,
    /// The design within that architecture.
    pub release: u16,
    /// The chip's revision.
    pub revision: u16,
}

impl IpVersion {
    /// Version `architecture.release.revision`.
    pub const fn new(architecture: u16, release: u16, revision: u16) -> Self {
        Self {
            architecture,
            release,
            revision,
        }
    }
}

impl fmt::Display for IpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (architecture, release) = (self.architecture, self.release);
        write!(f, "{architecture}.{release}.{}", self.revision)
    }
}

/// A product `A × B + C` that a device's matrix units compute in one instruction. A is `m` by `k`,
/// B is `k` by `n`, and C and the result are `m` by `n`.
///
/// It is displayed like `f16 to f32 8x16x16`, with the sizes in the order `m`, `n`, `k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MatrixShape {
    /// The elements of A and B.
    pub input: MatrixElement,
    /// The elements of C and of the result.
    pub accumulator: MatrixElement,
    /// The greatest number of rows. Smaller powers of two work too.
    pub m: u32,
    /// The number of columns. The kernel has to run in sub-groups of this size.
    pub n: u32,
    /// The inner dimension, which is the number of products that are added to each element.
    pub k: u32,
}

impl fmt::Display for MatrixShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, .. } = self;
        write!(f, "{} to {} {m}x{n}x{k}", self.input, self.accumulator)
    }
}

/// The type of a matrix's elements. Integers may be signed or unsigned, separately for A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MatrixElement {
    /// A 4-bit integer.
    I4,
    /// An 8-bit integer.
    I8,
    /// A 32-bit integer.
    I32,
    /// `half`.
    F16,
    /// bfloat16.
    Bf16,
    /// TensorFloat-32, which is a `float` of which only the top 10 bits of the mantissa are used.
    Tf32,
    /// `float`.
    F32,
}

impl fmt::Display for MatrixElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
