//! Writes declarations as Rust, one file for each API and kind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::APIS;
use super::declarations::{Declarations, Enum, Record, Shape, source};
use super::structure_types::StructureTypes;

pub fn files(all: &Declarations, types: &StructureTypes) -> Result<BTreeMap<PathBuf, String>> {
    let mut modules = BTreeMap::<String, String>::new();
    let mut add = |name: &str, kind: &str, text: String| {
        let name = name.trim_start_matches('_').to_lowercase();
        let api = APIS.into_iter().rfind(|api| name.starts_with(api));
        let module = format!("{}_{kind}", api.unwrap_or("ze"));
        *modules.entry(module).or_default() += &text;
    };
    for item in &all.constants {
        add(&item.ident.to_string(), "constants", constant(item));
    }
    for item in &all.enums {
        add(&item.name, "enums", enumeration(item, all));
    }
    for item in &all.aliases {
        let name = item.ident.to_string();
        add(&name, kind_of(&name), source(item) + "\n");
    }
    for item in &all.records {
        add(&item.name, kind_of(&item.name), record(item, all, types)?);
    }

    let mut root = String::from("mod functions;\n");
    root.extend(modules.keys().map(|name| format!("mod {name};\n")));
    root += "\npub use functions::*;\n";
    root.extend(modules.keys().map(|name| format!("pub use {name}::*;\n")));
    modules.insert("functions".into(), functions(&all.functions));

    let mut files: BTreeMap<_, _> = modules
        .into_iter()
        .map(|(name, text)| (format!("{name}.rs").into(), format!("{IMPORTS}\n{text}")))
        .collect();
    files.insert("mod.rs".into(), root);
    Ok(files)
}

const IMPORTS: &str = "use core::ffi::*;\n\nuse crate::*;\n";

fn kind_of(name: &str) -> &'static str {
    let traces_a_call = ["Cb_t", "_params_t", "_callbacks_t"].map(|end| name.ends_with(end));
    if traces_a_call.contains(&true) {
        "callbacks"
    } else if name.contains("_pfn") || name.contains("_dditable_") {
        "ddi"
    } else {
        "types"
    }
}

fn constant(item: &syn::ItemConst) -> String {
    // bindgen evaluates `~(0ULL)` as a signed number.
    if item.ident == "ZES_SCHED_WATCHDOG_DISABLE" {
        return format!("pub const {}: u64 = u64::MAX;\n", item.ident);
    }
    source(item) + "\n"
}

fn enumeration(item: &Enum, all: &Declarations) -> String {
    let name = &item.name;
    let values = item.values.iter();
    if let Some(flags) = all.flags_type(item) {
        let bits: String = values
            .map(|(name, value)| format!("pub const {name}: {flags} = {value:#x};\n"))
            .collect();
        format!("pub type {name} = u32;\n{bits}\n")
    } else {
        let values: String = values
            .map(|(name, value)| format!("    {name} = {value:#x},\n"))
            .collect();
        format!("c_enum! {{\n    {name}:\n{values}}}\n\n")
    }
}

fn record(item: &Record, all: &Declarations, types: &StructureTypes) -> Result<String> {
    let name = &item.name;
    let fields: String = item.fields.iter().map(|it| source(it) + ",").collect();
    Ok(match item.shape {
        Shape::Opaque => format!("opaque!({name});\n"),
        Shape::Union => format!(
            "\n#[repr(C)] #[derive(Clone, Copy)] pub union {name} {{ {fields} }}\n\
             union_traits!({name});\n"
        ),
        Shape::Struct => format!(
            "\n#[repr(C)] #[derive(Clone, Copy, Debug)] pub struct {name} {{ {fields} }}\n\
             zeroed_default!({name}{});\n",
            nonzero_fields(item, all, types)?
        ),
    })
}

/// The fields that `Default` sets, as `, field = value`: the `stype`, and structs that have one.
fn nonzero_fields(item: &Record, all: &Declarations, types: &StructureTypes) -> Result<String> {
    let mut text = String::new();
    for field in &item.fields {
        let name = source(&field.ident);
        let (element, value) = match &field.ty {
            syn::Type::Array(array) => (&*array.elem, "[Default::default(); _]"),
            other => (other, "Default::default()"),
        };
        if name == "stype" {
            text.extend(types.of(&item.name)?.map(|it| format!(", stype = {it}")));
        } else if let Some(inner) = all.record(&source(element))
            && !nonzero_fields(inner, all, types)?.is_empty()
        {
            text += &format!(", {name} = {value}");
        }
    }
    Ok(text)
}

fn functions(signatures: &[syn::Signature]) -> String {
    let lines: String = signatures
        .iter()
        .map(|signature| {
            let inputs: Vec<_> = signature.inputs.iter().map(source).collect();
            let (name, output) = (&signature.ident, source(&signature.output));
            format!("    fn {name}({}) {output};\n", inputs.join(", "))
        })
        .collect();
    format!("functions! {{\n{lines}}}\n")
}
