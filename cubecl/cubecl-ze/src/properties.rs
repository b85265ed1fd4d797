//! Describes a device in CubeCL's terms.

use cubecl_common::profile::TimingMethod;
use cubecl_core::ir::features::{AtomicUsage, Features, MmaConfig, Plane, TypeUsage};
use cubecl_core::ir::{
    AddressType, DeviceIdentity, DeviceProperties, ElemType, EnumSet, FloatKind,
    HardwareProperties, IntKind, MemoryDeviceProperties, PhysicalDevice, Type, UIntKind,
};
use ze_safe::Device;
use ze_safe::info::{FloatAtomics, MatrixElement};

use crate::rewrite::{MAX_ALIGNMENT, MAX_ROWS};

/// The longest vector of OpenCL.
pub(crate) const MAX_VECTOR_SIZE: usize = 16;

/// CubeCL's tests and libraries are written for planes of 32, which every Intel GPU has.
const PREFERRED_PLANE_SIZE: u32 = 32;

/// What a tensor of rank 6 adds to a kernel's arguments, in bytes.
const BYTES_PER_BINDING: u32 = 68;

pub(crate) fn describe(device: &Device) -> DeviceProperties {
    let info = device.properties();
    let features = features(device);
    let sizes = info.compute.sub_group_sizes.iter().copied();
    let plane_size = sizes.filter(|&it| it <= PREFERRED_PLANE_SIZE).max();
    let [count_x, count_y, count_z] = info.compute.max_group_count;
    let max_units = info.compute.max_total_group_size;
    let matrix_sides = (features.matmul.cmma.iter()).flat_map(|it| [it.m, it.n, it.k]);
    let caches = info.caches.iter().map(|cache| cache.size as usize);
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: plane_size.unwrap_or(1),
        plane_size_max: plane_size.unwrap_or(1),
        max_bindings: info.module.max_arguments_size / BYTES_PER_BINDING,
        max_shared_memory_size: info.compute.max_local_memory as usize,
        // All of a cube's units lie along x, where the whole grid has to fit 32 bits.
        max_cube_count: (count_x.min(u32::MAX / max_units.max(1)), count_y, count_z),
        max_units_per_cube: max_units,
        max_cube_dim: info.compute.max_group_size.into(),
        num_streaming_multiprocessors: None,
        // Even the CPU device works like a GPU, and CubeCL would pick other kernels for a CPU.
        num_cpu_cores: None,
        last_level_cache_size: caches.max().filter(|&size| size > 0),
        num_tensor_cores: None,
        min_tensor_cores_dim: matrix_sides.min(),
        // CubeCL's matrix multiply sizes its tiles by the vectors, and with eight `f16` in each it
        // asks for more than the 64 KiB of an Arc A770. A kernel may still use longer vectors.
        max_vector_size: match info.compute.max_local_memory > 64 << 10 {
            true => MAX_VECTOR_SIZE,
            false => 4,
        },
        cube_mma_reserved_shared_memory: 0,
    };
    let memory = MemoryDeviceProperties::new(info.max_allocation, MAX_ALIGNMENT.into())
        .with_max_memory(info.memory.iter().map(|it| it.size).sum());
    let timing = TimingMethod::Device;
    DeviceProperties::new(features, memory, hardware, timing, identity(device))
}

fn identity(device: &Device) -> DeviceIdentity {
    let info = device.properties();
    let physical = info.kind.is_gpu().then(|| {
        let mut card = PhysicalDevice::default();
        card.pci_address = info.pci.as_ref().and_then(|pci| pci.address.parse().ok());
        card.vendor = Some(info.vendor_id.into());
        card
    });
    let release = device.driver().properties().release();
    DeviceIdentity {
        name: info.name.clone(),
        fingerprint: format!("level-zero_{:04x}_{release}", info.device_id),
        physical,
    }
}

fn features(device: &Device) -> Features {
    use FloatKind::{BF16, E4M3, E5M2, F16, F32, F64, Flex32, UE8M0};
    let (module, arithmetic) = (&device.properties().module, device.arithmetic());
    let mut features = Features {
        plane: Plane::Ops | Plane::Sync | Plane::NonUniformControlFlow,
        memory_reinterpret: true,
        device_memory_scope: true,
        ..Features::default()
    };
    features.matmul.cmma.extend(matrix_products(device));

    let types = &mut features.types;
    types.address.extend([AddressType::U32, AddressType::U64]);
    let signed = [IntKind::I8, IntKind::I16, IntKind::I32, IntKind::I64].map(ElemType::Int);
    let unsigned = [UIntKind::U8, UIntKind::U16, UIntKind::U32, UIntKind::U64].map(ElemType::UInt);
    let optional = [module.fp16.then_some(F16), module.fp64.then_some(F64)];
    let floats = [BF16, Flex32, F32]
        .into_iter()
        .chain(optional.into_iter().flatten());
    let numbers = signed
        .into_iter()
        .chain(unsigned)
        .chain(floats.map(ElemType::Float));
    types.elem.extend(numbers.map(|ty| (ty, TypeUsage::all())));
    types.elem.insert(ElemType::Bool, TypeUsage::all());
    // CubeCL converts these in software.
    let storable = TypeUsage::Conversion | TypeUsage::Buffer;
    let bytes = [E4M3, E5M2, UE8M0].map(|kind| (ElemType::Float(kind), storable));
    types.elem.extend(bytes);

    let integers = signed.into_iter().chain(unsigned);
    let integers = integers.filter(|ty| ty.size() == 4 || ty.size() == 8 && module.int64_atomics);
    // OpenCL's core has these for `float`, whether or not the driver reports them.
    let exchange = AtomicUsage::LoadStore | AtomicUsage::Exchange;
    let floats = [
        (F16, float_atomics(arithmetic.fp16_atomics)),
        (F32, float_atomics(arithmetic.fp32_atomics) | exchange),
        (F64, float_atomics(arithmetic.fp64_atomics)),
    ];
    let atomics = (integers.map(|ty| (ty, AtomicUsage::all())))
        .chain(floats.map(|(kind, usage)| (ElemType::Float(kind), usage)))
        .filter(|(_, usage)| !usage.is_empty());
    (types.atomic).extend(atomics.map(|(ty, usage)| (Type::atomic(ty), usage)));
    features
}

/// CubeCL doesn't tell global atomics from those in shared memory, so each needs both.
fn float_atomics(has: FloatAtomics) -> EnumSet<AtomicUsage> {
    let load_store = has.global_load_store && has.local_load_store;
    let usages = [
        (AtomicUsage::LoadStore, load_store),
        (AtomicUsage::Exchange, load_store),
        (AtomicUsage::Add, has.global_add && has.local_add),
        (AtomicUsage::MinMax, has.global_min_max && has.local_min_max),
    ];
    let supported = usages.into_iter().filter(|&(_, has)| has);
    supported.fold(EnumSet::empty(), |set, (usage, _)| set | usage)
}

/// The products for which CubeCL may use the matrix units.
///
/// Units that are 8 wide, as on an Arc A770, work only in planes of 8. CubeCL's matrix multiply
/// divides the plane's size by `k`, which is at least 16, and would then compute nothing.
/// `cubecl-spirv` has no TF32 and no 4-bit integers.
fn matrix_products(device: &Device) -> Vec<MmaConfig> {
    let element = |element| match element {
        MatrixElement::F16 => Some(ElemType::Float(FloatKind::F16)),
        MatrixElement::Bf16 => Some(ElemType::Float(FloatKind::BF16)),
        MatrixElement::F32 => Some(ElemType::Float(FloatKind::F32)),
        MatrixElement::I8 => Some(ElemType::Int(IntKind::I8)),
        MatrixElement::I32 => Some(ElemType::Int(IntKind::I32)),
        _ => None,
    };
    let mut products = Vec::new();
    for shape in device.matrix_shapes().unwrap_or_default() {
        if let (MAX_ROWS, 16) = (shape.m, shape.n)
            && let Some(input) = element(shape.input)
            && let Some(accumulator) = element(shape.accumulator)
        {
            // The rewrite splits a matrix of twice as many rows in two.
            products.extend([MAX_ROWS, 2 * MAX_ROWS].map(|m| MmaConfig {
                a_type: input,
                b_type: input,
                cd_type: accumulator,
                m,
                n: shape.n,
                k: shape.k,
            }));
        }
    }
    products
}
