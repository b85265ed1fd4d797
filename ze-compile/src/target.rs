//! The device to compile for, and the extension and feature macros that it gives a source.
//!
//! `ocloc` knows each card's macros itself. Clang knows none, so they are listed here, as
//! `ocloc query -device NAME CL_DEVICE_EXTENSIONS CL_DEVICE_OPENCL_C_FEATURES` of release 26.27 gives
//! them. Extensions that only concern OpenCL's host API are left out.

use crate::error::{Failure, Result};

/// What every supported device has, the CPU device included.
const COMMON: &str = "\
    cl_khr_byte_addressable_store cl_khr_fp16 cl_khr_global_int32_base_atomics \
    cl_khr_global_int32_extended_atomics cl_khr_local_int32_base_atomics \
    cl_khr_local_int32_extended_atomics cl_khr_int64_base_atomics cl_khr_int64_extended_atomics \
    cl_khr_subgroup_extended_types cl_khr_subgroup_non_uniform_vote cl_khr_subgroup_ballot \
    cl_khr_subgroup_non_uniform_arithmetic cl_khr_subgroup_shuffle cl_khr_subgroup_shuffle_relative \
    cl_khr_subgroup_clustered_reduce cl_khr_integer_dot_product cl_khr_extended_bit_ops \
    cl_khr_expect_assume cl_ext_float_atomics cl_intel_subgroups cl_intel_subgroups_char \
    cl_intel_subgroups_short cl_intel_subgroups_long cl_intel_subgroup_local_block_io \
    cl_intel_required_subgroup_size __opencl_c_int64 __opencl_c_atomic_order_acq_rel \
    __opencl_c_atomic_order_seq_cst __opencl_c_atomic_scope_all_devices \
    __opencl_c_atomic_scope_device __opencl_c_generic_address_space \
    __opencl_c_program_scope_global_variables __opencl_c_work_group_collective_functions \
    __opencl_c_subgroups __opencl_c_integer_dot_product_input_4x8bit \
    __opencl_c_integer_dot_product_input_4x8bit_packed __opencl_c_ext_fp32_global_atomic_add \
    __opencl_c_ext_fp32_local_atomic_add __opencl_c_ext_fp32_global_atomic_min_max \
    __opencl_c_ext_fp32_local_atomic_min_max __opencl_c_ext_fp16_global_atomic_load_store \
    __opencl_c_ext_fp16_local_atomic_load_store __opencl_c_ext_fp16_global_atomic_min_max \
    __opencl_c_ext_fp16_local_atomic_min_max";
const DOUBLE: &str = "\
    cl_khr_fp64 __opencl_c_fp64 __opencl_c_ext_fp64_global_atomic_add \
    __opencl_c_ext_fp64_local_atomic_add __opencl_c_ext_fp64_global_atomic_min_max \
    __opencl_c_ext_fp64_local_atomic_min_max";
const IMAGES: &str = "\
    __IMAGE_SUPPORT__ __opencl_c_images __opencl_c_read_write_images __opencl_c_3d_image_writes \
    cl_khr_3d_image_writes cl_khr_depth_images cl_khr_mipmap_image cl_khr_mipmap_image_writes \
    cl_khr_gl_msaa_sharing cl_khr_image2d_from_buffer cl_intel_planar_yuv cl_intel_packed_yuv";
const SPLIT_BARRIER: &str = "cl_intel_split_work_group_barrier";
const MEDIA_BLOCKS: &str = "cl_intel_media_block_io";
const MATRIX: &str = "cl_intel_subgroup_matrix_multiply_accumulate cl_intel_bfloat16_conversions";
pub(crate) const SPLIT_MATRIX: &str = "cl_intel_subgroup_split_matrix_multiply_accumulate";
const TF32: &str = "cl_intel_subgroup_matrix_multiply_accumulate_tf32";
const SUB_GROUPS: &str = "cl_khr_subgroups";
const BLOCKS_2D: &str = "cl_intel_subgroup_2d_block_io cl_intel_subgroup_extended_block_read";
const SINCE_XE_HPC: &str = "cl_intel_subgroup_buffer_prefetch cl_khr_subgroup_named_barrier";
/// What a compiler's header may define although no card has it.
const UNSUPPORTED: &str = "\
    cl_khr_subgroup_rotate cl_khr_kernel_clock __opencl_c_kernel_clock_scope_device \
    __opencl_c_kernel_clock_scope_work_group __opencl_c_kernel_clock_scope_sub_group \
    __opencl_c_ext_fp16_global_atomic_add __opencl_c_ext_fp16_local_atomic_add \
    __opencl_c_pipes __opencl_c_device_enqueue";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    /// From Tiger Lake to Raptor Lake, and DG1.
    XeLp,
    /// Arc A-series.
    XeHpg,
    /// Meteor Lake, and Arrow Lake except for the H models.
    XeLpg,
    /// Arrow Lake H.
    XeLpgPlus,
    /// Data Center GPU Max.
    XeHpc,
    /// Arc B-series, Lunar Lake and later.
    Xe2,
    /// A GPU that is not listed here.
    Unknown,
    Cpu,
}

impl Family {
    fn of(pci_id: u32) -> Self {
        match pci_id {
            0x7d51 | 0x7dd1 => Self::XeLpgPlus,
            0x0bd0..=0x0bdb | 0x0b69 | 0x0b6e | 0x0be0 | 0x0be1 | 0x0be5 => Self::XeHpc,
            _ => match pci_id >> 8 {
                0x46 | 0x49 | 0x4c | 0x9a | 0xa7 => Self::XeLp,
                0x4f | 0x56 => Self::XeHpg,
                0x7d => Self::XeLpg,
                0x64 | 0xb0 | 0xd7 | 0xe2 | 0xfd => Self::Xe2,
                _ => Self::Unknown,
            },
        }
    }

    fn macros(self) -> &'static [&'static str] {
        match self {
            Self::XeLp | Self::XeLpg => &[IMAGES, SPLIT_BARRIER, MEDIA_BLOCKS],
            Self::XeHpg => &[IMAGES, SPLIT_BARRIER, MEDIA_BLOCKS, MATRIX, SPLIT_MATRIX],
            Self::XeLpgPlus => &[IMAGES, SPLIT_BARRIER, MEDIA_BLOCKS, MATRIX],
            Self::XeHpc => &[
                SPLIT_BARRIER,
                SUB_GROUPS,
                MATRIX,
                TF32,
                BLOCKS_2D,
                SINCE_XE_HPC,
            ],
            Self::Xe2 => &[
                IMAGES,
                SPLIT_BARRIER,
                SUB_GROUPS,
                MATRIX,
                TF32,
                BLOCKS_2D,
                SINCE_XE_HPC,
            ],
            Self::Unknown => &[IMAGES],
            Self::Cpu => &[
                SPLIT_BARRIER,
                SUB_GROUPS,
                MATRIX,
                SPLIT_MATRIX,
                TF32,
                BLOCKS_2D,
            ],
        }
    }
}

/// A device to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    family: Family,
    pci_id: Option<u32>,
    has_double: bool,
}

impl Target {
    /// The CPU device.
    pub const CPU: Self = Self {
        family: Family::Cpu,
        pci_id: None,
        has_double: true,
    };

    /// An Intel GPU, as its driver describes it.
    pub fn gpu(pci_id: u32, has_double: bool) -> Self {
        let usual = Self::from_pci_id(pci_id);
        // A driver can be set to emulate `double`, which `ocloc` can't tell from the id.
        let is_usual = usual.family == Family::Unknown || usual.has_double == has_double;
        Self {
            family: usual.family,
            pci_id: is_usual.then_some(pci_id),
            has_double,
        }
    }

    fn from_pci_id(pci_id: u32) -> Self {
        let family = Family::of(pci_id);
        Self {
            family,
            pci_id: Some(pci_id),
            has_double: !matches!(family, Family::XeLp | Family::XeHpg),
        }
    }

    /// Reads `cpu`, the model of an Arc card such as `a770`, or a PCI device id such as `0x56a0`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let lower = name.trim().to_lowercase();
        let pci_id = match lower.as_str() {
            "cpu" => return Ok(Self::CPU),
            "a310" | "a380" => Some(0x56a5),
            "a580" | "a750" | "a770" => Some(0x56a0),
            "b570" | "b580" => Some(0xe20b),
            _ => (lower.strip_prefix("0x")).and_then(|it| u32::from_str_radix(it, 16).ok()),
        };
        let target = pci_id.map(Self::from_pci_id);
        target.filter(|it| it.family != Family::Unknown).ok_or_else(|| {
            Failure::invalid(
                format!("{name:?} is not a known device"),
                "give `cpu`, an Arc card such as `a770` or `b580`, or an Intel GPU's PCI device id \
                 such as `0x7d55`",
            )
        })
    }

    /// The id by which `ocloc` knows the device.
    pub(crate) fn pci_id(self) -> Option<u32> {
        self.pci_id
    }

    /// Whether the device has `double`.
    pub fn has_double(self) -> bool {
        self.has_double
    }

    /// The device's extension and feature macros.
    pub(crate) fn macros(self) -> Vec<&'static str> {
        let double = self.has_double.then_some(&DOUBLE);
        split([COMMON].iter().chain(double).chain(self.family.macros()))
    }

    /// The `#undef` lines that take away the macros of other devices.
    pub(crate) fn undefine_others(self) -> String {
        let own = self.macros();
        let groups = [
            DOUBLE,
            IMAGES,
            SPLIT_BARRIER,
            MEDIA_BLOCKS,
            MATRIX,
            SPLIT_MATRIX,
            SUB_GROUPS,
            TF32,
            BLOCKS_2D,
            SINCE_XE_HPC,
            UNSUPPORTED,
        ];
        let others = split(&groups).into_iter().filter(|it| !own.contains(it));
        others.map(|name| format!("#undef {name}\n")).collect()
    }
}

/// The macros that clang is given for `target`, or for no device. They always include those for
/// images, so that a kernel which uses images doesn't keep the rest of its file from compiling.
pub(crate) fn macros_to_define(target: Option<Target>) -> Vec<&'static str> {
    let mut macros = target.map_or_else(
        || split(&[COMMON, DOUBLE, SPLIT_BARRIER, MATRIX]),
        Target::macros,
    );
    macros.extend(split(&[IMAGES]));
    macros.sort_unstable();
    macros.dedup();
    macros
}

fn split<'a>(groups: impl IntoIterator<Item = &'a &'static str>) -> Vec<&'static str> {
    groups.into_iter().flat_map(|it| it.split(' ')).collect()
}
