//! A kernel in Rust.

use cubecl::prelude::*;

/// Computes `y = a * x + y`.
#[cube(launch)]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] += a * x[ABSOLUTE_POS];
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = cubecl_ze::client()?; // the driver runs in a supervised worker
    let x = client.create_from_slice(f32::as_bytes(&[1.0; 1000]));
    let y = client.create_from_slice(f32::as_bytes(&[2.0; 1000]));

    // SAFETY: each buffer holds 1000 floats.
    let [x_arg, y_arg] = [x, y.clone()].map(|it| unsafe { BufferArg::from_raw_parts(it, 1000) });
    let (cubes, units) = (CubeCount::new_1d(4), CubeDim::new_1d(256));
    saxpy::launch(&client, cubes, units, 3.0, x_arg, y_arg);

    assert_eq!(f32::from_bytes(&client.read_one(y)?), [5.0; 1000]);
    println!("saxpy is right on {}", client.properties().identity.name);
    Ok(())
}
