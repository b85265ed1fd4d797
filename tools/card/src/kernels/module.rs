//! A native binary together with its SPIR-V.

use std::sync::{Arc, OnceLock};

use super::binary::Binary;
use super::{Input, Kernel};
use crate::engine::{BuildError, Checks, Program, Source};
use crate::memory::AddressSpace;

const INTRINSICS: &[u8] = include_bytes!("../../../../kernels/card/intrinsics.spv");

pub struct Module {
    binary: Binary,
    inputs: Vec<Input>,
    /// Built at the first launch.
    program: OnceLock<Arc<Program>>,
}

impl Module {
    pub fn new(binary: Binary, inputs: Vec<Input>) -> Self {
        Self {
            binary,
            inputs,
            program: OnceLock::new(),
        }
    }

    /// The kernel of this module that has an entry point at this address.
    pub fn kernel_at(&self, space: &AddressSpace, entry: u64) -> Option<Kernel> {
        let mut kernels = self.binary.kernels.iter();
        let (native, start) = kernels.find_map(|it| Some((it, it.start_for(space, entry)?)))?;
        let name = &native.name;
        if self.inputs.is_empty() {
            stop!("the SPIR-V of kernel `{name}` is unknown\n  help: build its module on the card");
        }
        let program = self.program.get_or_init(|| {
            build(&self.inputs).unwrap_or_else(|error| {
                stop!("the interpreter refuses the module of kernel `{name}`\n{error}")
            })
        });
        match Kernel::new(native.clone(), start, program.clone()) {
            Some(Ok(kernel)) => Some(kernel),
            Some(Err(error)) => stop!("the interpreter refuses kernel `{name}`\n{error}"),
            None => stop!("kernel `{name}` is not in its module's SPIR-V"),
        }
    }
}

pub fn build(inputs: &[Input]) -> Result<Arc<Program>, BuildError> {
    let intrinsics = Input::plain(INTRINSICS);
    let sources = inputs.iter().chain([&intrinsics]).map(|input| Source {
        spirv: &input.spirv,
        constants: &input.constants,
    });
    // The card stands in for hardware, so it runs none of the optional checks.
    Program::build(&sources.collect::<Vec<_>>(), Checks::default()).map(Arc::new)
}
