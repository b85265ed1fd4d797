//! Builds SPIR-V modules into kernels that are ready to run.

use std::collections::HashSet;
use std::sync::Arc;

use super::compile::{self, Linked};
use super::error::{Result, bail};
use super::memory::Variable;
use super::parse::{self, Module};
use super::{Checks, Kernel, Region};

/// A SPIR-V module to build.
#[derive(Debug)]
pub struct Source<'a> {
    pub spirv: &'a [u8],
    /// The `SpecId` and the zero-extended value of each specialisation constant to set.
    pub constants: &'a [(u32, u64)],
}

/// A kernel of a program, whether or not this device can run it.
#[derive(Clone, Debug)]
pub struct EntryPoint {
    pub name: String,
    /// The index of the source module that defines it.
    pub source: usize,
    /// The compiled kernel, or why it can't run.
    pub kernel: Result<Arc<Kernel>>,
}

/// Linked modules, with every kernel compiled.
#[derive(Debug)]
pub struct Program {
    entry_points: Vec<EntryPoint>,
    variables: Arc<[Variable]>,
}

impl Program {
    /// Links the sources' imports to their exports by name, and compiles every kernel. A kernel
    /// that can't be compiled doesn't fail the build, but keeps its error in its [`EntryPoint`].
    pub fn build(sources: &[Source<'_>], checks: Checks) -> Result<Self> {
        let words = sources.iter().map(|source| parse::words(source.spirv));
        let words = words.collect::<Result<Vec<_>>>()?;
        let modules = (words.iter().zip(sources))
            .map(|(words, source)| Module::parse(words, source.constants))
            .collect::<Result<Vec<_>>>()?;
        modules.iter().try_for_each(compile::check_built_ins)?;
        let mut linked = Linked::new(&modules, checks)?;
        compile::initialise_variables(&mut linked)?;

        let mut entry_points = Vec::new();
        for (source, module) in modules.iter().enumerate() {
            let mut names = HashSet::new();
            for (function, name) in &module.entry_points {
                if !names.insert(name) {
                    bail!("two kernels are named `{name}`");
                }
                let kernel = compile::kernel(&linked, source, *function, name);
                let kernel = kernel.map_err(|error| error.note("kernel", name));
                linked.check_steps()?;
                if let Err(error) = &kernel
                    && error.is_unresolved_import()
                {
                    return Err(error.clone());
                }
                entry_points.push(EntryPoint {
                    name: name.clone(),
                    source,
                    kernel: kernel.map(Arc::new),
                });
            }
        }
        let variables = linked.variables;
        Ok(Self {
            entry_points,
            variables,
        })
    }

    /// The kernels of all the sources, in order.
    pub fn entry_points(&self) -> &[EntryPoint] {
        &self.entry_points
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
