//! Parses bytes into a [`Module`], in one pass over the instructions.
//!
//! Declarations are collected in order. Code may refer to ids that are defined later, so reading it
//! only adds edges to graphs. Each graph is searched once at the end, for all kernels together.

mod annotations;
mod binary;
mod code;
mod declarations;
mod foreign;
mod graph;
mod layout;
mod signature;
mod supplied;
mod writes;

use std::collections::HashMap;

use self::code::Code;
use self::declarations::Declarations;
use self::signature::Signatures;
use crate::error::{Error, ErrorKind, Result};
use crate::{Kernel, Module};

/// The number by which instructions name a type, a value or a function.
type Id = u32;

impl Module {
    /// Reads a module from bytes of any alignment, in either byte order.
    ///
    /// # Errors
    ///
    /// If the bytes are not a whole SPIR-V module for compute kernels. The error says what they
    /// are instead.
    pub fn parse(bytes: &[u8]) -> std::result::Result<Self, Error> {
        let words = binary::words(bytes)?;
        let header = binary::Header::read(&words)?;

        let mut declarations = Declarations::new(header.bound);
        let mut code = Code::default();
        for instruction in binary::instructions(&words) {
            let instruction = instruction?;
            if code.owns(&instruction) {
                code.read(&instruction, &mut declarations)?;
            } else {
                declarations.read(&instruction)?;
            }
        }
        let code = code.finish()?;
        declarations.check_complete()?;

        let kernels = Signatures::new(&declarations, &code, bytes.len()).kernels()?;
        let kernel_positions = positions(&kernels)?;
        let (imports, mut exports) = declarations.annotations.link_symbols();
        // The translator makes each kernel a wrapper around an exported function of the same name.
        exports.retain(|name| !kernel_positions.contains_key(name));
        if kernels.is_empty() && exports.is_empty() {
            return Err(Error::new(
                ErrorKind::NoKernels,
                "the SPIR-V module has no kernels and exports nothing",
                "mark a function `kernel` in the source; if one is, the file was cut off",
            ));
        }

        let mut requirements = declarations.requirements;
        requirements.odd_int_widths = declarations.types.odd_int_widths();
        Ok(Self {
            version: header.version,
            kernels,
            kernel_positions,
            kernel_functions: declarations
                .entry_points
                .iter()
                .map(|it| it.function)
                .collect(),
            memory: declarations.memory,
            constants: declarations.constants,
            imports,
            exports,
            capabilities: declarations.capabilities,
            extensions: declarations.extensions,
            requirements,
            words,
        })
    }
}

fn positions(kernels: &[Kernel]) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::with_capacity(kernels.len());
    for (position, Kernel { name, .. }) in kernels.iter().enumerate() {
        if positions.insert(name.clone(), position).is_some() {
            return Err(Error::malformed(format!("two kernels are named {name:?}")));
        }
    }
    Ok(positions)
}
