//! Builds the examples' kernels. This works on every driver, even one that can't execute the
//! examples.

use std::fs;

use ze_safe::{Result, Spirv};
use ze_workspace::{Gpu, Mode};

#[test]
fn every_kernel_of_the_examples_builds() -> Result<()> {
    let gpu = Gpu::new(Mode::Isolated)?;
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/examples")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension() == Some("spv".as_ref()));
    assert!(!paths.is_empty());
    for path in paths {
        let spirv = Spirv::parse(&fs::read(path).unwrap())?;
        let module = gpu.context.module(&spirv)?;
        spirv
            .kernel_names()
            .try_for_each(|name| module.kernel(name).map(drop))?;
    }
    Ok(())
}
