//! The matrix units.

use std::env;

use cubecl::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::{bf16, f16};

use crate::{Device, ONE_CUBE, assert_mentions, slice};

const M: usize = 8;
const N: usize = 16;
/// A stride that leaves gaps between the rows.
const STRIDE: usize = 24;

/// Computes `a × b + 1`. `a` is read as vectors through shared memory, and `b` is column-major.
#[cube(launch)]
fn multiply_tile<I: Numeric, O: Numeric>(
    a: &[Vector<I, Const<4>>],
    b: &[I],
    output: &mut [O],
    #[comptime] k: usize,
) {
    let mut staged = Shared::new_slice(M * k / 4);
    for index in range_stepped(UNIT_POS as usize, M * k / 4, CUBE_DIM as usize) {
        staged[index] = a[index];
    }
    sync_cube();
    let stride = k as u32;
    let a = Matrix::<Vector<I, Const<4>>>::from_slice(
        MatrixIdent::A,
        M,
        N,
        k,
        MatrixLayout::RowMajor,
        staged.as_slice(),
        stride,
    );
    let b = Matrix::<I>::from_slice(MatrixIdent::B, M, N, k, MatrixLayout::ColMajor, b, stride);
    let c = Matrix::<O>::from_value(
        MatrixIdent::Accumulator,
        M,
        N,
        k,
        MatrixLayout::Undefined,
        O::from_int(1),
    );
    cmma::execute(&a, &b, &c, &c);
    cmma::store(output, &c, N as u32, MatrixLayout::RowMajor);
}

fn check_product<I: Numeric + CubeElement, O: Numeric + CubeElement>(k: usize) {
    let device = Device::get();
    let a = Vec::from_iter((0..M * k).map(|i| i as i64 * 7 % 11 - 5));
    let b = Vec::from_iter((0..N * k).map(|i| i as i64 * 5 % 13 - 6));
    let upload =
        |values: &[i64]| device.upload(&Vec::from_iter(values.iter().map(|&it| I::from_int(it))));
    let (left, right) = (slice::<[I; 4]>(&upload(&a)), slice::<I>(&upload(&b)));
    let output = device.empty(M * N * size_of::<O>());
    multiply_tile::launch::<I, O>(
        &device,
        ONE_CUBE,
        CubeDim::new_1d(32),
        left,
        right,
        slice::<O>(&output),
        k,
    );

    let product = device.download::<O>(&output);
    let has_units = matches!(env::var("ZE_CARD").as_deref(), Ok("b580") | Err(_));
    assert_eq!(!device.features().matmul.cmma.is_empty(), has_units);
    if !has_units {
        return assert_mentions(&product.unwrap_err(), "doesn't support a 8x");
    }
    let dot = |row: usize, column: usize| {
        (0..k)
            .map(|i| a[row * k + i] * b[column * k + i])
            .sum::<i64>()
    };
    let expected = Vec::from_iter((0..M * N).map(|i| O::from_int(dot(i / N, i % N) + 1)));
    assert_eq!(product.unwrap(), expected);
}

#[test]
fn halves_are_multiplied_except_on_an_a770() {
    check_product::<f16, f32>(16);
}

#[test]
fn bfloat16_is_multiplied_except_on_an_a770() {
    check_product::<bf16, f32>(16);
}

#[test]
fn accumulators_of_16_bits_work_except_on_an_a770() {
    check_product::<f16, f16>(16);
    check_product::<bf16, bf16>(16);
}

#[test]
fn signed_bytes_are_multiplied_except_on_an_a770() {
    check_product::<i8, i32>(32);
}

#[test]
fn each_plane_casts_a_matrix_of_its_own() {
    #[cube(launch)]
    fn transpose_to_integers(input: &[f32], output: &mut [i32]) {
        let start = PLANE_POS as usize * N * N;
        let end = start + N * N;
        let floats = Matrix::<f32>::from_slice(
            MatrixIdent::Accumulator,
            N,
            N,
            N,
            MatrixLayout::ColMajor,
            &input[start..end],
            16,
        );
        let integers: Matrix<i32> = cmma::cast(&floats);
        cmma::store(
            &mut output[start..end],
            &integers,
            16,
            MatrixLayout::RowMajor,
        );
    }

    let device = Device::get();
    if device.features().matmul.cmma.is_empty() {
        return println!("skipped: the runtime offers no matrices on this card");
    }
    let len = 2 * N * N;
    let input = device.upload(&Vec::from_iter((0..len).map(|i| i as f32 + 0.5)));
    let output = device.empty(4 * len);
    let (from, to) = (slice::<f32>(&input), slice::<i32>(&output));
    transpose_to_integers::launch(&device, ONE_CUBE, CubeDim::new_1d(64), from, to);
    let transposed = |i: usize| (i / (N * N) * N * N + i % N * N + i / N % N) as i32;
    assert_eq!(
        device.download::<i32>(&output).unwrap(),
        Vec::from_iter((0..len).map(transposed))
    );
}

#[test]
fn an_accumulator_of_16_bits_is_loaded_rounded_and_stored_with_any_layout() {
    /// Transposes `input` into `copy`, and rounds `wide` in place.
    #[cube(launch)]
    fn transpose_and_round<F: Float>(input: &[F], copy: &mut [F], wide: &mut [f32]) {
        let (kind, stride) = (MatrixIdent::Accumulator, STRIDE as u32);
        let (start, end) = (PLANE_POS as usize * N * STRIDE, input.len());
        let layout = MatrixLayout::ColMajor;
        let narrow = Matrix::<F>::from_slice(kind, N, N, N, layout, &input[start..end], stride);
        cmma::store(
            &mut copy[start..end],
            &narrow,
            stride,
            MatrixLayout::RowMajor,
        );

        let exact = Matrix::<f32>::from_slice(kind, N, N, N, layout, &wide[start..end], stride);
        let rounded: Matrix<F> = cmma::cast(&exact);
        let rounded: Matrix<f32> = cmma::cast(&rounded);
        cmma::store(&mut wide[start..end], &rounded, stride, layout);
    }

    fn check<F: Float + CubeElement>(device: &Device) {
        let indices = 0..2 * N * STRIDE;
        let wide = Vec::from_iter(indices.clone().map(|i| i as f32 / 3.0));
        let narrow = Vec::from_iter(wide.iter().map(|&it| F::new(it)));
        let (input, copy) = (device.upload(&narrow), device.upload(&narrow));
        let rounded = device.upload(&wide);
        transpose_and_round::launch::<F>(
            device,
            ONE_CUBE,
            CubeDim::new_1d(64),
            slice::<F>(&input),
            slice::<F>(&copy),
            slice::<f32>(&rounded),
        );
        let (copy, rounded) = (
            device.download::<F>(&copy),
            device.download::<f32>(&rounded),
        );
        let (copy, rounded) = (copy.unwrap(), rounded.unwrap());
        for i in indices {
            let (first, row, column) = (i - i % (N * STRIDE), i / STRIDE % N, i % STRIDE);
            let expected = match column < N {
                true => (
                    narrow[first + column * STRIDE + row],
                    narrow[i].to_f32().unwrap(),
                ),
                false => (narrow[i], wide[i]),
            };
            assert_eq!((copy[i], rounded[i]), expected, "element {i}");
        }
    }

    let device = Device::get();
    if device.features().matmul.cmma.is_empty() {
        return println!("skipped: the runtime offers no matrices on this card");
    }
    check::<f16>(&device);
    check::<bf16>(&device);
}
