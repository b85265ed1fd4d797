//! The queries for a device's optional features.

use std::ffi::{CStr, c_void};

use ze_sys::*;

use super::Device;
use super::device::or_default;
use crate::protocol::DeviceFeatures;
use crate::types::Result;
use crate::types::info::{
    ArithmeticProperties, FloatAtomics, IpVersion, MatrixElement, MatrixShape,
};

/// Intel's extension that reports matrix units. It is not in the headers of Level Zero.
const DOT_PRODUCTS_NAME: &CStr = c"ZE_intel_experimental_device_module_dp_properties";
const DOT_PRODUCTS_TYPE: ze_structure_type_t = ze_structure_type_t(0x30013);
const DOT_PRODUCTS_DPAS: u32 = 1 << 1;

/// `ze_intel_device_module_dp_exp_properties_t`
#[repr(C)]
struct DotProducts {
    header: ze_base_properties_t,
    flags: u32,
}

/// The first design whose matrix units take TF32, which is revision B0 of Ponte Vecchio.
const FIRST_WITH_TF32: IpVersion = IpVersion::new(12, 60, 5);

impl Device {
    pub(super) fn features(&self) -> Result<DeviceFeatures> {
        let ip_version = or_default(self.ip_version())?;
        Ok(DeviceFeatures {
            ip_version,
            matrix_shapes: or_default(self.matrix_shapes(ip_version))?,
            arithmetic: or_default(self.arithmetic())?,
        })
    }

    fn ip_version(&self) -> Result<Option<IpVersion>> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // Only Intel's GPU driver is known to divide the number into these fields.
        if !self.is_intel_gpu() || !driver.has_extension(ZE_DEVICE_IP_VERSION_EXT_NAME) {
            return Ok(None);
        }
        let mut version = ze_device_ip_version_ext_t::default();
        let mut core = ze_device_properties_t {
            pNext: (&raw mut version).cast(),
            ..Default::default()
        };
        // SAFETY: both structures outlive the call.
        unsafe { call!(driver, zeDeviceGetProperties(handle, &mut core)) }.check()?;
        let field = |first: u32, bits: u32| (version.ipVersion >> first & ((1 << bits) - 1)) as u16;
        let fields = IpVersion::new(field(22, 10), field(14, 8), field(0, 6));
        Ok((version.ipVersion != 0).then_some(fields))
    }

    fn matrix_shapes(&self, ip_version: Option<IpVersion>) -> Result<Option<Vec<MatrixShape>>> {
        if self.properties.is_cpu_device() {
            return Ok(Some([shapes(16, true), shapes(8, false)].concat()));
        }
        if !self.driver.has_extension(DOT_PRODUCTS_NAME) {
            return Ok(None);
        }
        let mut products = DotProducts {
            header: ze_base_properties_t {
                stype: DOT_PRODUCTS_TYPE,
                ..Default::default()
            },
            flags: 0,
        };
        // SAFETY: the driver lists the extension that defines this structure.
        unsafe { self.module_properties((&raw mut products).cast()) }?;
        // The driver says only whether there are matrix units. They are as wide as the smallest
        // sub-group, and their shapes follow from that.
        let width = self.properties.compute.sub_group_sizes.iter().min();
        Ok(Some(match width {
            Some(&width @ (8 | 16)) if products.flags & DOT_PRODUCTS_DPAS != 0 => {
                shapes(width, width == 16 && ip_version >= Some(FIRST_WITH_TF32))
            }
            _ => Vec::new(),
        }))
    }

    fn arithmetic(&self) -> Result<ArithmeticProperties> {
        let mut atomics = ze_float_atomic_ext_properties_t::default();
        let extension = match self.driver.has_extension(ZE_FLOAT_ATOMICS_EXT_NAME) {
            true => (&raw mut atomics).cast(),
            false => std::ptr::null_mut(),
        };
        // SAFETY: the pointer is null unless the driver lists the extension.
        let module = unsafe { self.module_properties(extension) }?;
        let has = |flag| module.flags & flag != 0;
        // Intel's driver reports atomics on `double` even for a device that has no such type.
        let of_type = |flag, flags| float_atomics(if has(flag) { flags } else { 0 });
        Ok(ArithmeticProperties {
            integer_dot_product: has(ZE_DEVICE_MODULE_FLAG_DP4A),
            bf16_conversions: self.driver.has_extension(ZE_BFLOAT16_CONVERSIONS_EXT_NAME),
            fp16_atomics: of_type(ZE_DEVICE_MODULE_FLAG_FP16, atomics.fp16Flags),
            fp32_atomics: float_atomics(atomics.fp32Flags),
            fp64_atomics: of_type(ZE_DEVICE_MODULE_FLAG_FP64, atomics.fp64Flags),
        })
    }

    /// Queries the module properties, with one extension structure. Intel's release 22.43 never
    /// returns if two are chained.
    ///
    /// # Safety
    /// `extension` is null, or points to a writable structure that extends these properties.
    unsafe fn module_properties(
        &self,
        extension: *mut c_void,
    ) -> Result<ze_device_module_properties_t> {
        let (driver, handle) = (&self.driver, self.handle.0);
        let mut properties = ze_device_module_properties_t {
            pNext: extension,
            ..Default::default()
        };
        // SAFETY: `properties` outlives the call, and the caller guarantees its chain.
        unsafe { call!(driver, zeDeviceGetModuleProperties(handle, &mut properties)) }.check()?;
        Ok(properties)
    }
}

/// The shapes of `cl_intel_subgroup_matrix_multiply_accumulate` for sub-groups of `n` work items.
fn shapes(n: u32, has_tf32: bool) -> Vec<MatrixShape> {
    use MatrixElement::*;
    let all = [
        (I4, I32, 64, true),
        (I8, I32, 32, true),
        (F16, F32, 16, true),
        (F16, F16, 16, n == 16),
        (Bf16, F32, 16, true),
        (Bf16, Bf16, 16, n == 16),
        (Tf32, F32, 8, has_tf32),
    ];
    let shape = |(input, accumulator, k, exists): (_, _, _, bool)| {
        exists.then_some(MatrixShape {
            input,
            accumulator,
            m: 8,
            n,
            k,
        })
    };
    all.into_iter().filter_map(shape).collect()
}

fn float_atomics(flags: ze_device_fp_atomic_ext_flags_t) -> FloatAtomics {
    let has = |flag| flags & flag != 0;
    FloatAtomics {
        global_load_store: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_LOAD_STORE),
        global_add: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD),
        global_min_max: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_MIN_MAX),
        local_load_store: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_LOAD_STORE),
        local_add: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_ADD),
        local_min_max: has(ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_MIN_MAX),
    }
}
