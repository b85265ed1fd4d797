//! Names, decorations and link symbols, which all come before the things that they describe.

use std::collections::{HashMap, HashSet};

use spirv::{Decoration, FunctionParameterAttribute, LinkageType};

use super::Id;
use super::binary::Instruction;
use super::supplied::is_supplied;
use crate::error::Result;

/// The decorations that this crate uses. The struct has a fixed size, so applying a decoration
/// group takes constant time.
#[derive(Clone, Copy, Default)]
pub(super) struct Decorations {
    pub alignment: Option<u32>,
    pub spec_id: Option<u32>,
    /// The number of the built-in variable that it is.
    pub built_in: Option<u32>,
    pub by_value: bool,
    pub constant: bool,
    pub imported: bool,
    pub packed: bool,
}

impl Decorations {
    pub fn add(&mut self, other: Self) {
        self.alignment = self.alignment.max(other.alignment);
        self.spec_id = self.spec_id.or(other.spec_id);
        self.built_in = self.built_in.or(other.built_in);
        self.by_value |= other.by_value;
        self.constant |= other.constant;
        self.imported |= other.imported;
        self.packed |= other.packed;
    }
}

pub(super) struct Symbol {
    pub id: Id,
    pub name: String,
}

#[derive(Default)]
pub(super) struct Annotations {
    names: HashMap<Id, String>,
    decorations: HashMap<Id, Decorations>,
    pub symbols: Vec<Symbol>,
}

impl Annotations {
    pub fn name(&self, id: Id) -> Option<&str> {
        let name = self.names.get(&id)?;
        (!name.is_empty()).then_some(name)
    }

    pub fn decorations(&self, id: Id) -> Decorations {
        self.decorations.get(&id).copied().unwrap_or_default()
    }

    pub fn read_name(&mut self, instruction: &Instruction) -> Result<()> {
        let [id] = instruction.first()?;
        self.names.insert(id, instruction.text(1)?);
        Ok(())
    }

    pub fn read_decoration(&mut self, instruction: &Instruction) -> Result<()> {
        let [id, decoration] = instruction.first()?;
        let value = || instruction.first().map(|[_, _, value]| value);
        let found = self.decorations.entry(id).or_default();
        match Decoration::from_u32(decoration) {
            Some(Decoration::Alignment) => found.alignment = Some(value()?),
            Some(Decoration::SpecId) => found.spec_id = Some(value()?),
            Some(Decoration::BuiltIn) => found.built_in = Some(value()?),
            Some(Decoration::Constant) => found.constant = true,
            Some(Decoration::CPacked) => found.packed = true,
            Some(Decoration::FuncParamAttr) => {
                found.by_value |= value()? == FunctionParameterAttribute::ByVal as u32;
            }
            Some(Decoration::LinkageAttributes) => {
                found.imported |= instruction.bytes(2)?.1 == [LinkageType::Import as u32];
                let name = instruction.text(2)?;
                self.symbols.push(Symbol { id, name });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn read_group(&mut self, instruction: &Instruction) -> Result<()> {
        let ([group], targets) = instruction.split()?;
        let group = self.decorations(group);
        for &target in targets {
            self.decorations.entry(target).or_default().add(group);
        }
        Ok(())
    }

    /// The imports and the exports, without built-ins.
    pub fn link_symbols(&self) -> (Vec<String>, Vec<String>) {
        let (mut imports, mut exports) = (Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for Symbol { id, name } in &self.symbols {
            let found = self.decorations(*id);
            let built_in = found.built_in.is_some() || (found.imported && is_supplied(name));
            if !built_in && seen.insert((name, found.imported)) {
                match found.imported {
                    true => imports.push(name.clone()),
                    false => exports.push(name.clone()),
                }
            }
        }
        (imports, exports)
    }
}
