//! Builds SPIR-V modules into kernels that are ready to run.

use std::collections::HashSet;
use std::sync::Arc;

use super::compile::{self, Linked};
use super::error::{Result, bail};
use super::memory::Variable;
use super::parse::{self, Module};
use super::{Kernel, Region};

/// A SPIR-V module to build.
#[derive(Debug)]
pub struct Source<'a> {
    pub spirv: &'a [u8],
    /// The `SpecId` and the zero-extended value of each specialisation constant to set.
    pub constants: &'a [(u32, u64)],
}

/// Linked modules, with every kernel compiled.
#[derive(Debug)]
pub struct Program {
    kernels: Vec<Arc<Kernel>>,
    variables: Arc<[Variable]>,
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
                    bail!("two kernels are named `{name}`");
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

/// The size in bytes of the specialisation constant `id`. Returns `None` if the module is invalid
/// or has no such constant.
pub fn constant_size(spirv: &[u8], id: u32) -> Option<usize> {
    let words = parse::words(spirv).ok()?;
    Module::parse(&words, &[]).ok()?.specialisation_size(id)
}
