//! Launches a kernel that `build.rs` compiled from `opencl/curves.cl`. Cargo compiles it again when
//! that file or its header changes.

#![forbid(unsafe_code)]

ze_macros::include_kernels!(concat!(env!("OUT_DIR"), "/opencl/curves.spv"));

fn main() -> ze_safe::Result<()> {
    let context = ze_isolate::spawn()?.default_device()?.context()?;
    let stream = context.stream()?;
    let kernels = CurvesKernels::load(&context)?;

    let values = stream.upload(&[0.0, 0.25, 0.5, 1.0])?;
    kernels.ease_all(&stream, values.len(), &values)?;
    let eased = stream.download(&values)?;
    assert_eq!(eased, [0.0, 0.15625, 0.5, 1.0]);
    println!("{eased:?}");
    Ok(())
}
