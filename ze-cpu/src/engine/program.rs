//! Building: from SPIR-V bytes to kernels.

use std::collections::HashSet;
use std::sync::Arc;

use super::compile::{self, Linked};
use super::error::{Result, refuse};
use super::parse::{self, Module};
use super::{Kernel, Region};

/// A SPIR-V module to build.
#[derive(Debug)]
pub struct Source<'a> {
    pub spirv: &'a [u8],
    /// Values of specialisation constants, zero-extended, by `SpecId`.
    pub constants: &'a [(u32, u64)],
}

/// Linked modules, with every kernel compiled.
#[derive(Debug)]
pub struct Program {
    kernels: Vec<Arc<Kernel>>,
    variables: Arc<[Variable]>,
}

/// A program-scope variable.
#[derive(Debug)]
pub(super) struct Variable {
    pub name: Option<Arc<str>>,
    pub region: Arc<Region>,
    pub constant: bool,
}

impl Program {
    /// Links the sources' imports to their exports by name, and compiles every kernel.
    pub fn build(sources: &[Source<'_>]) -> Result<Self> {
        let words = sources.iter().map(|source| parse::words(source.spirv));
        let words = words.collect::<Result<Vec<_>>>()?;
        let modules = (words.iter().zip(sources))
            .map(|(words, source)| Module::parse(words, source.constants))
            .collect::<Result<Vec<_>>>()?;
        let linked = Linked::new(&modules)?;
        compile::initialise_variables(&linked)?;

        let mut kernels = Vec::new();
        for (source, module) in modules.iter().enumerate() {
            let mut names = HashSet::new();
            for (function, name) in &module.entry_points {
                if !names.insert(name) {
                    refuse!("two kernels are named `{name}`");
                }
                let kernel = compile::kernel(&linked, source, *function, name);
                kernels.push(Arc::new(
                    kernel.map_err(|error| error.note("kernel", name))?,
                ));
            }
        }
        let variables = linked.variables;
        Ok(Self { kernels, variables })
    }

    /// The kernels of all the sources, in order.
    pub fn kernels(&self) -> &[Arc<Kernel>] {
        &self.kernels
    }

    /// The memory of the program-scope variable of this name.
    pub fn global(&self, name: &str) -> Option<Arc<Region>> {
        let mut variables = self.variables.iter();
        let variable = variables.find(|variable| variable.name.as_deref() == Some(name))?;
        Some(variable.region.clone())
    }
}

/// The size in bytes of the specialisation constant `id`, if the module is sound and has it.
pub fn constant_size(spirv: &[u8], id: u32) -> Option<usize> {
    let words = parse::words(spirv).ok()?;
    Module::parse(&words, &[]).ok()?.specialisation_size(id)
}
