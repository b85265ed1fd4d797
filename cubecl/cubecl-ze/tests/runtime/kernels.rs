//! What the rewrite of kernels has to get right.

use cubecl::prelude::*;

use crate::{Device, ONE_CUBE, assert_mentions, slice};

#[cube(launch)]
fn copy_shape(tensor: &Tensor<u32>, rank: usize, output: &mut [u32]) {
    for axis in 0..rank {
        output[2 * axis] = tensor.shape(axis) as u32;
        output[2 * axis + 1] = tensor.stride(axis) as u32;
    }
}

fn extent(axis: usize) -> usize {
    if axis < 10 { axis + 1 } else { 1 }
}

fn shape_and_strides(device: &Device, rank: usize) -> Result<Vec<u32>, impl ToString> {
    let shape = Vec::from_iter((0..rank).map(extent));
    let strides = Vec::from_iter((0..rank).map(|axis| 100 + axis));
    // SAFETY: the kernel reads none of the tensor's elements.
    let tensor =
        unsafe { TensorArg::from_raw_parts(device.empty(4), strides.into(), shape.into()) };
    let output = device.empty(8 * rank);
    copy_shape::launch(
        device,
        ONE_CUBE,
        CubeDim::new_single(),
        tensor,
        rank,
        slice::<u32>(&output),
    );
    device.download(&output)
}

#[test]
fn one_kernel_takes_tensors_of_any_rank() {
    let device = Device::get();
    for rank in [1, 8, 9, 40, 2] {
        let expected = (0..rank).flat_map(|axis| [extent(axis) as u32, 100 + axis as u32]);
        let expected = Vec::from_iter(expected);
        assert_eq!(shape_and_strides(&device, rank).ok(), Some(expected));
    }
    let error = shape_and_strides(&device, 600).unwrap_err();
    assert_mentions(&error, "its arguments take 48");
}

#[test]
fn scalars_of_every_size_arrive() {
    #[cube(launch)]
    fn widen(a: u8, b: u64, c: i16, d: u8, e: f32, output: &mut [i64]) {
        output[0] = a as i64;
        output[1] = b as i64;
        output[2] = c as i64;
        output[3] = d as i64;
        output[4] = e as i64;
    }

    let device = Device::get();
    let output = device.empty(40);
    let (dim, arg) = (CubeDim::new_single(), slice::<i64>(&output));
    widen::launch(&device, ONE_CUBE, dim, 1, 1 << 40, -3, 200, 5.0, arg);
    assert_eq!(
        device.download::<i64>(&output).unwrap(),
        [1, 1 << 40, -3, 200, 5]
    );
}

#[test]
fn a_cast_extends_by_the_sign_of_its_own_operand() {
    // `#[cube]` would drop the middle type of `x as u32 as i64`.
    #[cube(launch)]
    fn convert(scalar: i32, input: &[i32], output: &mut [i64]) {
        let loaded = input[0];
        let byte = loaded as i8;
        output[0] = i64::cast_from(scalar as f32);
        output[1] = i64::cast_from(scalar as u32);
        output[2] = scalar as i64;
        output[3] = i64::cast_from(loaded as u32);
        output[4] = loaded as i64;
        output[5] = u32::reinterpret(input[1]) as i64;
        output[6] = input[1] as i64;
        output[7] = byte.count_ones() as i64;
        output[8] = byte as i64;
    }

    let device = Device::get();
    let (input, output) = (device.upload(&[-2i32, -5]), device.empty(72));
    let (input, arg) = (slice::<i32>(&input), slice::<i64>(&output));
    convert::launch(&device, ONE_CUBE, CubeDim::new_single(), -1, input, arg);
    let expected = [-1, 0xffff_ffff, -1, 0xffff_fffe, -2, 0xffff_fffb, -5, 7, -2];
    assert_eq!(device.download::<i64>(&output).unwrap(), expected);
}

#[test]
fn an_operation_that_cubecl_expands_leaves_its_operands_signed() {
    #[cube(launch)]
    fn compute(input: &[i32], output: &mut [i64]) {
        let (a, b, c, d) = (input[0], input[1], input[2], input[3]);
        let (e, f, g) = (input[4], input[5], input[6]);
        output[0] = a.saturating_add(b) as i64;
        output[1] = c.saturating_sub(d) as i64;
        output[2] = dp4a(e, f, 0) as i64;
        output[3] = Powi::powi(g, input[7]) as i64;
        output[4] = a as i64 + b as i64 + c as i64 + d as i64;
        output[5] = e as i64 + f as i64 + g as i64;
        output[6] = i64::cast_from(f32::new(0.5).powi(a));
    }

    let device = Device::get();
    let input = device.upload(&[-1i32, -2, -3, -4, -5, -6, -7, 3]);
    let output = device.empty(56);
    let (input, arg) = (slice::<i32>(&input), slice::<i64>(&output));
    compute::launch(&device, ONE_CUBE, CubeDim::new_single(), input, arg);
    let expected = [-3, 1, 33, -343, -10, -18, 2];
    assert_eq!(device.download::<i64>(&output).unwrap(), expected);
}

#[test]
fn a_nan_is_unequal_to_itself() {
    #[cube(launch)]
    fn differ(input: &[f32], output: &mut [u32]) {
        output[0] = u32::cast_from(input[0] != input[1]);
    }

    let device = Device::get();
    let (input, output) = (device.upload(&[f32::NAN; 2]), device.empty(4));
    let dim = CubeDim::new_single();
    differ::launch(
        &device,
        ONE_CUBE,
        dim,
        slice::<f32>(&input),
        slice::<u32>(&output),
    );
    assert_eq!(device.download::<u32>(&output).unwrap(), [1]);
}

#[test]
fn a_plane_holds_consecutive_units_and_shuffles_within_itself() {
    #[cube(launch)]
    fn shuffle(output: &mut [u32]) {
        let position = UNIT_POS_X + 4 * UNIT_POS_Y + 32 * UNIT_POS_Z;
        output[3 * position as usize] = plane_shuffle_up(position, 3);
        output[3 * position as usize + 1] = plane_shuffle_down(position, 3);
        output[3 * position as usize + 2] = u32::cast_from(plane_shuffle_xor(position % 2 == 1, 1));
    }

    let device = Device::get();
    let output = device.empty(64 * 12);
    shuffle::launch(
        &device,
        ONE_CUBE,
        CubeDim::new_3d(4, 8, 2),
        slice::<u32>(&output),
    );
    let expected = (0..64).flat_map(|unit| {
        let up = if unit % 32 < 3 { unit } else { unit - 3 };
        let down = if unit % 32 > 28 { unit } else { unit + 3 };
        [up, down, 1 - unit % 2]
    });
    assert_eq!(
        device.download::<u32>(&output).unwrap(),
        Vec::from_iter(expected)
    );
}

#[test]
fn a_shuffle_from_a_unit_that_does_not_exist_gives_the_own_value() {
    #[cube(launch)]
    fn shuffle(output: &mut [u32]) {
        let first = 3 * UNIT_POS as usize;
        output[first] = plane_shuffle(UNIT_POS, UNIT_POS_PLANE + 2);
        output[first + 1] = plane_shuffle_down(UNIT_POS, 2);
        output[first + 2] = plane_shuffle_xor(UNIT_POS, 2);
    }

    let device = Device::get();
    let output = device.empty(38 * 12);
    shuffle::launch(
        &device,
        ONE_CUBE,
        CubeDim::new_1d(38),
        slice::<u32>(&output),
    );
    let expected = (0..38).flat_map(|unit| {
        let exists = |source| source < 38 && source / 32 == unit / 32;
        [unit + 2, unit + 2, unit ^ 2].map(|source| if exists(source) { source } else { unit })
    });
    assert_eq!(
        device.download::<u32>(&output).unwrap(),
        Vec::from_iter(expected)
    );
}

#[test]
fn a_kernel_that_cannot_be_rewritten_spoils_only_its_output() {
    #[cube(launch)]
    fn add_bytes(output: &mut [Atomic<u8>]) {
        output[0].fetch_add(1);
    }

    let device = Device::get();
    let (refused, input, output) = (
        device.upload(&[0u8; 4]),
        device.upload(&[1u32]),
        device.empty(4),
    );
    add_bytes::launch(
        &device,
        ONE_CUBE,
        CubeDim::new_single(),
        slice::<u8>(&refused),
    );
    device.increment(&input, &output);
    let error = device.download::<u8>(&refused).unwrap_err();
    assert!(error.is_refusal());
    assert_mentions(&error, "kernel `add_bytes");
    assert_mentions(&error, "the instruction `OpAtomicIAdd`");
    assert_eq!(device.download::<u32>(&output).unwrap(), [2]);
}

/// CubeCL's suite skips these kernels for `u64` on every runtime.
#[test]
fn unsigned_64_bit_integers_saturate_and_are_matched_at_compile_time() {
    use cubecl_core::runtime_tests::const_match::{Operation, kernel_const_match_simple};

    #[cube(launch)]
    fn saturate(left: &mut [Vector<u64, Const<2>>], right: &mut [Vector<u64, Const<2>>]) {
        let (a, b) = (left[0], right[0]);
        left[0] = Vector::saturating_add(a, b);
        right[0] = Vector::saturating_sub(a, b);
    }

    let device = Device::get();
    let unit = CubeDim::new_single();
    let tensors = [[u64::MAX - 1, 1 << 40], [2, 1 << 41]].map(|it| device.upload(&it));
    let [left, right] = tensors.each_ref().map(slice::<[u64; 2]>);
    saturate::launch(&device, ONE_CUBE, unit, left, right);
    let results = tensors.map(|it| device.download::<u64>(&it).unwrap());
    assert_eq!(results, [[u64::MAX, 3 << 40], [u64::MAX - 3, 0]]);

    let output = device.upload(&[0.0f32; 2]);
    let (argument, assign) = (slice::<f32>(&output), Operation::IndexAssign(1, 1 << 40));
    kernel_const_match_simple::launch::<f32, u64>(&device, ONE_CUBE, unit, argument, assign);
    assert_eq!(device.download::<f32>(&output).unwrap()[1], 2f32.powi(40));
}

/// CubeCL's suite tries no vector that is wider than the device's loads.
#[test]
fn a_vector_may_be_wider_than_a_load() {
    #[cube(launch)]
    fn spread(input: &[Vector<f64, Const<4>>], output: &mut [f64]) {
        #[unroll]
        for index in 0..4usize {
            output[3 - index] = input[0].extract(index);
        }
    }

    let device = Device::get();
    if !device.properties().supports_type(f64::elem_type_native()) {
        return println!("skipped: this card has no `f64`");
    }
    let (input, output) = (device.upload(&[0.1, 0.2, 0.3, 0.4f64]), device.empty(32));
    let (from, to) = (slice::<[f64; 4]>(&input), slice::<f64>(&output));
    spread::launch(&device, ONE_CUBE, CubeDim::new_single(), from, to);
    assert_eq!(
        device.download::<f64>(&output).unwrap(),
        [0.4, 0.3, 0.2, 0.1]
    );
}
