//! Joins modules: matches imports to exports, and gives each program-scope variable its memory.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use spirv::{Decoration, LinkageType, Op, StorageClass};

use crate::engine::error::{Result, bail};
use crate::engine::limits::{MAX_PROGRAM_MEMORY, MAX_PROGRAM_STEPS};
use crate::engine::memory::Variable;
use crate::engine::parse::{Function, Id, Module, Operands};
use crate::engine::{BuildError, Checks, Region};

/// An id in one of the modules.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    pub source: usize,
    pub id: Id,
}

pub struct Linked<'a> {
    pub variables: Arc<[Variable]>,
    pub(super) checks: Checks,
    pub(super) modules: &'a [Module<'a>],
    /// Where each program-scope variable is in `variables`.
    pub(super) variable_indices: BTreeMap<Symbol, usize>,
    /// The program-scope variables that this device can't use, each with the reason.
    pub(super) refused: HashMap<Symbol, BuildError>,
    /// For each import, its definition, or its name if no module exports it.
    imports: HashMap<Symbol, std::result::Result<Symbol, String>>,
    steps: Cell<u64>,
}

impl<'a> Linked<'a> {
    pub fn new(modules: &'a [Module<'a>], checks: Checks) -> Result<Self> {
        let mut linked = Self {
            variables: Arc::new([]),
            checks,
            modules,
            variable_indices: BTreeMap::new(),
            refused: HashMap::new(),
            imports: imports(modules)?,
            steps: Cell::new(0),
        };
        linked.allocate_variables()?;
        Ok(linked)
    }

    fn allocate_variables(&mut self) -> Result<()> {
        let mut variables = Vec::new();
        let mut total = 0;
        for (source, module) in self.modules.iter().enumerate() {
            for (&id, global) in &module.globals {
                let symbol = Symbol { source, id };
                if global.op != Op::Variable || self.imports.contains_key(&symbol) {
                    continue;
                }
                let class = global.operands.choice(2, StorageClass::from_u32)?;
                if matches!(class, StorageClass::Workgroup | StorageClass::Input) {
                    continue;
                }
                let size = match module.pointee(&*module.ty(global.operands.word(0)?)?) {
                    Err(error) if error.is_unsupported() => {
                        self.refused.insert(symbol, error);
                        continue;
                    }
                    pointee => pointee?.size,
                };
                total += size;
                if total > MAX_PROGRAM_MEMORY {
                    bail!(
                        "program-scope variables take more than the limit of {MAX_PROGRAM_MEMORY} bytes"
                    );
                }
                let exported = linkage(module, id).map(|(name, _)| name.into());
                self.variable_indices.insert(symbol, variables.len());
                variables.push(Variable {
                    name: exported.or_else(|| module.names.get(&id).cloned()),
                    region: Region::for_variable(size as usize),
                    constant: class == StorageClass::UniformConstant
                        || module.decoration(id, Decoration::Constant).is_some(),
                });
            }
        }
        self.variables = variables.into();
        Ok(())
    }

    /// Where an id is defined, which for an import is in another module.
    pub(super) fn resolve(&self, source: usize, id: Id) -> Result<Symbol> {
        let symbol = Symbol { source, id };
        match self.imports.get(&symbol) {
            None => Ok(symbol),
            Some(Ok(definition)) => Ok(*definition),
            Some(Err(name)) => Err(BuildError::unresolved_import(name)),
        }
    }

    /// The name of an import that no module exports.
    pub(super) fn unresolved(&self, source: usize, id: Id) -> Option<&str> {
        let definition = self.imports.get(&Symbol { source, id })?;
        definition.as_ref().err().map(String::as_str)
    }

    pub(super) fn function(&self, symbol: Symbol) -> Result<&'a Function<'a>> {
        match self.modules[symbol.source].functions.get(&symbol.id) {
            Some(function) if !function.blocks.is_empty() => Ok(function),
            _ => bail!("{} is not a function with a body", self.name(symbol)),
        }
    }

    /// The name of a function or variable, for error reports.
    pub(super) fn name(&self, symbol: Symbol) -> String {
        match self.modules[symbol.source].names.get(&symbol.id) {
            Some(name) => format!("`{name}`"),
            None => format!("%{}", symbol.id),
        }
    }

    pub(super) fn add_steps(&self, steps: u64) -> Result<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        self.check_steps()
    }

    /// Fails if the kernels so far have together taken too long to compile.
    pub fn check_steps(&self) -> Result<()> {
        if self.steps.get() > MAX_PROGRAM_STEPS {
            bail!("the program takes more than the limit of {MAX_PROGRAM_STEPS} steps to compile");
        }
        Ok(())
    }
}

fn linkage(module: &Module<'_>, id: Id) -> Option<(String, LinkageType)> {
    let operands = module.decoration(id, Decoration::LinkageAttributes)?;
    let (&kind, name) = operands.0.split_last()?;
    Some((Operands(name).string(), LinkageType::from_u32(kind)?))
}

fn imports(modules: &[Module<'_>]) -> Result<HashMap<Symbol, std::result::Result<Symbol, String>>> {
    let mut imports = Vec::new();
    let mut exports = HashMap::new();
    for (source, module) in modules.iter().enumerate() {
        for &id in module.functions.keys().chain(module.globals.keys()) {
            let symbol = Symbol { source, id };
            match linkage(module, id) {
                _ if module.decoration(id, Decoration::BuiltIn).is_some() => {}
                Some((name, LinkageType::Import)) => imports.push((symbol, name)),
                Some((name, kind)) => {
                    let first = exports.entry(name.clone()).or_insert((symbol, kind));
                    if first.0 != symbol
                        && (first.1, kind) == (LinkageType::Export, LinkageType::Export)
                    {
                        bail!("`{name}` is exported twice");
                    }
                }
                None => {}
            }
        }
    }
    let resolve = |(symbol, name): (Symbol, String)| {
        let definition = exports.get(&name).map(|&(definition, _)| definition);
        (symbol, definition.ok_or(name))
    };
    Ok(imports.into_iter().map(resolve).collect())
}
