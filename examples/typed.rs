//! Typed launchers, which make a wrong kernel name, argument count or argument type a compile
//! error.

#![forbid(unsafe_code)]

mod common;

use bytemuck::{Pod, Zeroable};
use ze_safe::typed::Local;
use ze_safe::{Grid, Result};

// Defines `PointsKernels`, with a method for each kernel of `points.cl`.
ze_macros::include_kernels!("../kernels/examples/points.spv");

/// Matches the struct of the same name in `points.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Transform {
    scale: f32,
    shift: [f32; 2],
}

const SIDE: usize = 256;
const GROUP: usize = 64;

fn main() -> Result<()> {
    let context = common::spawn()?.default_device()?.context()?;
    let stream = context.stream()?;
    let kernels = PointsKernels::load(&context)?;

    // A lattice of points, moved into the square from -1 to 1.
    let lattice: Vec<_> = (0..SIDE * SIDE)
        .map(|i| [(i % SIDE) as f32, (i / SIDE) as f32])
        .collect();
    let (scale, shift) = (2.0 / SIDE as f32, 1.0 / SIDE as f32 - 1.0);
    let points = stream.upload(&lattice)?;
    kernels.transform(
        &stream,
        points.len(),
        Transform {
            scale,
            shift: [shift; 2],
        },
        &points,
    )?;

    // The fraction of the points that lie in the unit circle is about π/4.
    let total = context.device_buffer(1)?;
    let grid = Grid::from(points.len()).with_group_size([GROUP]);
    kernels.count_within(
        &stream,
        grid,
        &points,
        [0.0, 0.0],
        1.0,
        Local::<u32>::new(GROUP),
        &total,
    )?;
    let total: u32 = stream.download(&total)?[0];

    let moved = lattice
        .iter()
        .map(|point| point.map(|it| scale * it + shift));
    assert_eq!(
        total as usize,
        moved.filter(|[x, y]| x * x + y * y < 1.0).count()
    );
    let pi = 4.0 * f64::from(total) / points.len() as f64;
    println!(
        "{total} of {} points are in the circle, so π is about {pi:.3}.",
        points.len()
    );
    Ok(())
}
