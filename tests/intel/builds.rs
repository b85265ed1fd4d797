//! Real compiler failures.

use ze_safe::{Error, Result, Spirv};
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

#[test]
fn unknown_extension_is_a_build_error_that_names_it() -> Result<()> {
    if !on(&["a770", "b580"]) {
        return Ok(());
    }
    let gpu = Gpu::new(Mode::Isolated)?;
    // Put an `OpExtension` of three words after the module's capabilities.
    let mut bytes = gpu.spirv("saxpy").as_bytes().to_vec();
    let capabilities = bytes[20..].chunks(8).take_while(|it| it[..2] == [17, 0]);
    let end = 20 + 8 * capabilities.count();
    bytes.splice(end..end, *b"\x0a\0\x03\0SPV_X_Y\0");

    let error = gpu.context.module(&Spirv::parse(&bytes)?).unwrap_err();
    let text = error.to_string();
    assert!(matches!(error, Error::Build { .. }), "{text}");
    assert!(
        text.starts_with("could not build the module with `saxpy`"),
        "{text}"
    );
    assert!(
        text.contains("cause:  the module uses the extension SPV_X_Y,"),
        "{text}"
    );
    assert!(
        !text.contains("crash") && !text.contains("exited"),
        "{text}"
    );
    assert_eq!(gpu.kernel("saxpy", "saxpy")?.name(), "saxpy");
    assert_eq!(gpu.runtime.restarts(), 0);
    Ok(())
}
