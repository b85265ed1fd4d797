//! Real compiler failures.

use ze_safe::{Error, Result};
use ze_workspace::{Gpu, Mode, assert_error};

use crate::on;

#[test]
fn compiler_crash_leaves_the_runtime_working_and_the_next_one_too() -> Result<()> {
    if !on(&["old"]) {
        return Ok(());
    }
    let gpu = Gpu::new(Mode::Isolated)?;
    let (saxpy, x) = (
        gpu.kernel("saxpy", "saxpy")?,
        gpu.stream.upload(&[1.0f32; 8])?,
    );
    let crashed = gpu.context.module(&gpu.spirv("odd-width-bitcount"));
    assert_error!(
        crashed,
        Error::Crashed(_),
        "SIGSEGV",
        "zeModuleCreate",
        "`narrow`"
    );

    gpu.stream.launch(&saxpy, 8, (2.0f32, &x, &x, 8u32))?;
    assert_eq!(gpu.stream.download(&x)?.len(), 8);
    gpu.kernel("saxpy", "saxpy")?;
    assert_eq!(gpu.runtime.restarts(), 0);
    assert_eq!(
        Gpu::new(Mode::Isolated)?.kernel("saxpy", "saxpy")?.name(),
        "saxpy"
    );
    Ok(())
}
