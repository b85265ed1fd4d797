//! Puts each kernel together from its entry point, its function and the analysis of the code.

use std::collections::{HashMap, HashSet};

use spirv::StorageClass;

use super::Id;
use super::annotations::Decorations;
use super::code::Analysis;
use super::declarations::{Declarations, EntryPoint, Modes};
use super::layout::Shape;
use crate::error::{Error, ErrorKind, Result};
use crate::{Kernel, Param, ParamKind, Type};

pub(super) struct Signatures<'a> {
    module: &'a Declarations,
    code: &'a Analysis,
    /// The list of source types, by kernel name.
    type_names: HashMap<&'a str, &'a str>,
    /// The bytes that parameters may still take. Entry points can share a function, so without a
    /// limit the result could be quadratic in the input.
    budget: usize,
}

impl<'a> Signatures<'a> {
    pub fn new(module: &'a Declarations, code: &'a Analysis, module_bytes: usize) -> Self {
        Self {
            module,
            code,
            type_names: type_names(module),
            budget: module_bytes.saturating_mul(32).saturating_add(1 << 20),
        }
    }

    pub fn kernels(mut self) -> Result<Vec<Kernel>> {
        let entry_points = self.module.entry_points.iter();
        entry_points.map(|entry| self.kernel(entry)).collect()
    }

    fn kernel(&mut self, EntryPoint { function, name }: &EntryPoint) -> Result<Kernel> {
        let (annotations, functions) = (&self.module.annotations, &self.code.functions);
        let Some(function) = functions.get(function).filter(|found| found.has_body) else {
            return Err(Error::malformed(format!("kernel {name:?} has no code")));
        };
        // Translators wrap each kernel, and some annotate only the inner function.
        let inner = (function.wraps)
            .filter(|&inner| annotations.name(inner) == Some(name))
            .and_then(|inner| functions.get(&inner))
            .filter(|inner| inner.param_types == function.param_types)
            .unwrap_or(function);
        let type_names = (self.type_names.remove(name.as_str()).map(split_types))
            .filter(|names| names.len() == function.params.len())
            .unwrap_or_default();

        let mut params = Vec::with_capacity(function.params.len());
        for (position, &id) in function.params.iter().enumerate() {
            let inner_id = inner.params[position];
            let name = annotations.name(id).or(annotations.name(inner_id));
            self.spend(size_of::<Param>() + name.map_or(0, str::len))?;
            let mut decorations = annotations.decorations(id);
            decorations.add(annotations.decorations(inner_id));
            params.push(Param {
                name: name.map(str::to_owned),
                kind: self.kind(id, function.param_types[position], decorations),
                type_name: type_names.get(position).map(|&name| name.to_owned()),
            });
        }

        let modes = self.module.modes.get(&function.id);
        let modes = modes.copied().unwrap_or_default();
        Ok(Kernel {
            name: name.clone(),
            params,
            group_size: modes.group_size.or_else(|| self.group_size_by_id(modes)),
            sub_group_size: modes.sub_group_size,
            uses_fp64: self.code.uses_fp64.contains(&function.id),
        })
    }

    fn kind(&self, id: Id, ty: Id, decorations: Decorations) -> ParamKind {
        use StorageClass::*;
        let types = &self.module.types;
        let (storage, mut pointee) = match types.shape(ty) {
            Some(Shape::Data(ty)) => return ParamKind::Value(ty.clone()),
            Some(&Shape::Opaque(what)) => return ParamKind::Opaque(what.into()),
            None => return ParamKind::Opaque("unknown type".into()),
            Some(&Shape::Pointer { storage, pointee }) => {
                (storage, pointee.map_or(Type::Unknown, |id| types.data(id)))
            }
        };
        match storage {
            Some(Function) if decorations.by_value => {
                if let Type::Aggregate { align, .. } = &mut pointee {
                    *align = decorations.alignment.map_or(1, u64::from).max(*align);
                }
                ParamKind::Value(pointee)
            }
            Some(
                CrossWorkgroup | UniformConstant | Generic | DeviceOnlyALTERA | HostOnlyALTERA,
            ) if !decorations.by_value => {
                let written = self.code.written.contains(&id);
                ParamKind::Buffer { pointee, written }
            }
            Some(Workgroup) => ParamKind::Local { pointee },
            _ => ParamKind::Opaque("pointer that the host can't pass".into()),
        }
    }

    /// `None` if a size is a specialisation constant, and so not known until the build.
    fn group_size_by_id(&self, modes: Modes) -> Option<[u32; 3]> {
        let size = |id| u32::try_from(self.module.types.integer(id)?).ok();
        let [x, y, z] = modes.group_size_ids?;
        Some([size(x)?, size(y)?, size(z)?])
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| {
            Error::new(
                ErrorKind::TooLarge,
                "the kernels' signatures take more than 32 times the SPIR-V module's size",
                "give fewer entry points to the functions that have long parameter lists",
            )
        })?;
        Ok(())
    }
}

/// Matches each `NAME.TYPE,TYPE,` record with its kernel.
fn type_names(module: &Declarations) -> HashMap<&str, &str> {
    /// Both a name and a type may hold dots. Trying every dot would take quadratic time.
    const DOTS_TRIED: usize = 8;

    let kernels: HashSet<&str> = module.entry_points.iter().map(|e| &*e.name).collect();
    let records = module.type_name_records.iter();
    records
        .filter_map(|record| {
            let dots = record.match_indices('.').take(DOTS_TRIED);
            dots.map(|(dot, _)| (&record[..dot], &record[dot + 1..]))
                .filter(|(name, _)| kernels.contains(name))
                .last()
        })
        .collect()
}

/// Splits `int,pair<int, float>,` at the commas outside brackets.
fn split_types(list: &str) -> Vec<&str> {
    let mut depth = 0_usize;
    let mut names = Vec::new();
    let mut start = 0;
    for (position, byte) in list.bytes().enumerate() {
        match byte {
            b'<' | b'(' => depth += 1,
            b'>' | b')' => depth = depth.saturating_sub(1),
            b',' if depth == 0 => {
                names.push(&list[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    names
}
