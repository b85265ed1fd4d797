//! Reads the inputs of a build, as the shim saved them.

use ze_safe::__private::capture::{self, Source};
use ze_spirv::Module;

/// The inputs of a build. A module from a native binary has none.
#[derive(Default)]
pub struct Build {
    /// The device's handle.
    pub device: Option<u64>,
    pub inputs: capture::Build,
    /// The sources that `ze-spirv` can read.
    pub modules: Vec<Module>,
}

impl Build {
    /// Takes the fields of a [module's file](super::record::file::MODULE).
    pub fn from_fields(fields: Vec<Vec<u8>>) -> Self {
        let (mut build, mut fields) = (Self::default(), fields.into_iter());
        build.device = fields
            .next()
            .and_then(|it| it.try_into().ok())
            .map(u64::from_ne_bytes);
        let flags = fields.next().unwrap_or_default();
        build.inputs.flags = String::from_utf8_lossy(&flags).trim().into();
        while let Some((spirv, constants)) = fields.next().zip(fields.next()) {
            let module = Module::parse(&spirv).ok();
            let entries = constants.as_chunks().0.iter();
            let constants = entries
                .filter_map(|it| constant(module.as_ref()?, it))
                .collect();
            build.inputs.sources.push(Source { spirv, constants });
            build.modules.extend(module);
        }
        build
    }
}

/// The id and the value of a constant. The shim saves 8 bytes, and only the module has its size.
fn constant(module: &Module, &[a, b, c, d, ref bytes @ ..]: &[u8; 12]) -> Option<(u32, u64)> {
    let id = u32::from_ne_bytes([a, b, c, d]);
    let declared = module.constants().iter().find(|it| it.id == id)?;
    let mut value = *bytes;
    value
        .get_mut(declared.ty.size().unwrap_or(1) as usize..)?
        .fill(0);
    Some((id, u64::from_le_bytes(value)))
}
