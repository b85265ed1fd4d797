//! A matrix multiply and a reduction from cubek, CubeCL's library of kernels.
//!
//! The multiply runs on the matrix units if the device has them and the inputs are `f16`.

use std::error::Error;

use cubecl::prelude::*;
use cubecl::std::tensor::TensorHandle;
use cubek::matmul::definition::{MatmulElems, MatmulGlobalElems};
use cubek::matmul::strategy::Strategy;
use cubek::reduce::components::instructions::ReduceOperationConfig;
use cubek::reduce::launch::{RoutineStrategy, VectorizationStrategy};
use cubek::reduce::routines::BlueprintStrategy;
use cubek::reduce::routines::plane::PlaneStrategy;
use cubek::reduce::{ReduceDtypes, ReduceStrategy};
use cubek::std::InputBinding;
use half::f16;

const M: usize = 72;
const K: usize = 96;
const N: usize = 80;

fn main() -> Result<(), Box<dyn Error>> {
    let client = cubecl_ze::client()?;
    // Small integers, whose products and sums are exact in any order.
    let a = Vec::from_iter((0..M * K).map(|i| (i * 7 % 11) as f32 - 4.0));
    let b = Vec::from_iter((0..K * N).map(|i| (i * 5 % 13) as f32 - 5.0));
    let dot = |row, column| (0..K).map(|k| a[row * K + k] * b[k * N + column]).sum();
    let expected: Vec<f32> = (0..M * N).map(|i| dot(i / N, i % N)).collect();

    let product = multiply(
        &client,
        upload(&client, [M, K], &a),
        upload(&client, [K, N], &b),
    )?;
    assert_eq!(download(&client, &product)?, expected);
    println!("the f32 product is right");

    let halves = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f16::from_f32));
    let a = upload(&client, [M, K], &halves(&a));
    let b = upload(&client, [K, N], &halves(&b));
    let product = multiply(&client, a, b)?;
    assert_eq!(download(&client, &product)?, expected);
    match client.features().matmul.cmma.is_empty() {
        true => println!("the f16 product is right, without matrix units"),
        false => println!("the f16 product is right, on the matrix units"),
    }

    let sums = sum_rows(&client, product)?;
    let expected: Vec<f32> = expected.chunks(N).map(|row| row.iter().sum()).collect();
    assert_eq!(download(&client, &sums)?, expected);
    println!("the sums of its rows are right");
    Ok(())
}

fn multiply(
    client: &Client,
    a: TensorHandle,
    b: TensorHandle,
) -> Result<TensorHandle, Box<dyn Error>> {
    let (lhs, rhs, out) = (a.dtype, b.dtype, f32::elem_type_native());
    let product = TensorHandle::empty(client, [a.shape()[0], b.shape()[1]], out);
    cubek::matmul::launch::launch_ref(
        &Strategy::Auto,
        client,
        InputBinding::new(a.binding(), lhs),
        InputBinding::new(b.binding(), rhs),
        product.clone().binding(),
        &mut MatmulElems::from_globals(&MatmulGlobalElems { lhs, rhs, out }),
    )
    .map_err(|error| error.to_string())?;
    Ok(product)
}

fn sum_rows(client: &Client, matrix: TensorHandle) -> Result<TensorHandle, Box<dyn Error>> {
    let float = matrix.dtype;
    let sums = TensorHandle::empty(client, [matrix.shape()[0], 1], float);
    let plane_for_each_row = BlueprintStrategy::Inferred(PlaneStrategy { independent: true });
    cubek::reduce::reduce(
        client,
        matrix.binding(),
        sums.clone().binding(),
        1,
        ReduceStrategy {
            routine: RoutineStrategy::Plane(plane_for_each_row),
            vectorization: VectorizationStrategy {
                parallel_output_vectorization: false,
            },
            autotune_level: Default::default(),
        },
        ReduceOperationConfig::Sum,
        ReduceDtypes {
            input: float,
            output: float,
            accumulation: float,
        },
    )?;
    Ok(sums)
}

fn upload<F: Float + CubeElement>(
    client: &Client,
    shape: [usize; 2],
    values: &[F],
) -> TensorHandle {
    let handle = client.create_from_slice(F::as_bytes(values));
    TensorHandle::new_contiguous(shape, handle, F::elem_type_native())
}

fn download(client: &Client, tensor: &TensorHandle) -> Result<Vec<f32>, Box<dyn Error>> {
    Ok(f32::from_bytes(&client.read_one(tensor.handle.clone())?).to_vec())
}
