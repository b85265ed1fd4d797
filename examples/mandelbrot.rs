//! Draws the Mandelbrot set into a PPM file. The first argument names the file; without one, a
//! temporary file is used.

#![forbid(unsafe_code)]

mod common;

use std::path::PathBuf;
use std::{env, fs};

ze_macros::include_kernels!("../kernels/examples/mandelbrot.spv");

const WIDTH: usize = 640;
const HEIGHT: usize = 480;
const CORNER: [f32; 2] = [-2.35, -1.2];
const PIXEL: f32 = 0.005;
const LIMIT: u8 = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = common::spawn()?.default_device()?.context()?;
    let stream = context.stream()?;
    let kernels = MandelbrotKernels::load(&context)?;

    let times = context.unzeroed_device_buffer(WIDTH * HEIGHT)?; // the kernel writes every element
    kernels.escape_times(&stream, [WIDTH, HEIGHT], CORNER, PIXEL, LIMIT, &times)?;
    let times = stream.download(&times)?;

    // Allow a few pixels to differ. At the edge of the set the result depends on the last bit of a
    // product, and a GPU's compiler may round differently.
    let differing = (0..times.len())
        .filter(|&i| times[i] != escape_time(i % WIDTH, i / WIDTH))
        .count();
    assert!(differing < times.len() / 1000);

    let path = match env::args_os().nth(1) {
        Some(path) => PathBuf::from(path),
        None => tempfile::Builder::new()
            .prefix("mandelbrot-")
            .suffix(".ppm")
            .tempfile()?
            .into_temp_path()
            .keep()?,
    };
    let mut image = format!("P6 {WIDTH} {HEIGHT} 255\n").into_bytes();
    image.extend(times.iter().flat_map(|&time| colour(time)));
    fs::write(&path, image).map_err(|error| format!("can't write {}: {error}", path.display()))?;
    println!(
        "Wrote {}. {differing} of its pixels differ from plain Rust's.",
        path.display()
    );
    Ok(())
}

fn escape_time(column: usize, row: usize) -> u8 {
    let (cx, cy) = (
        CORNER[0] + column as f32 * PIXEL,
        CORNER[1] + row as f32 * PIXEL,
    );
    let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
    while steps < LIMIT && x * x + y * y <= 4.0 {
        (x, y, steps) = (x * x - y * y + cx, 2.0 * x * y + cy, steps + 1);
    }
    steps
}

/// Black inside the set. Outside it, the colour goes from blue to white towards the edge.
fn colour(time: u8) -> [u8; 3] {
    let nearness = f32::from(time % LIMIT) / f32::from(LIMIT);
    [1.5, 0.8, 0.4].map(|gamma| (255.0 * nearness.powf(gamma)) as u8)
}
