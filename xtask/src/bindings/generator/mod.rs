//! Turns the Level Zero headers into the files of `ze-sys/src/generated`.
//!
//! bindgen reads the C. Its items are then regrouped, so that enums, defaults and functions go
//! through the macros of `ze-sys`, which keeps the committed code short.

mod declarations;
mod render;
mod structure_types;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::declarations::Declarations;
use self::structure_types::StructureTypes;

/// The prefixes of the core, system management and tools APIs.
const APIS: [&str; 3] = ["ze", "zes", "zet"];

/// Returns the unformatted text of each file, by its path under `generated`.
pub fn generate(headers: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut text = String::new();
    for api in APIS {
        let path = headers.join(format!("{api}_api.h"));
        text += &fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let declarations = Declarations::collect(run_bindgen(headers)?)?;
    render::files(&declarations, &StructureTypes::parse(&text))
}

fn run_bindgen(headers: &Path) -> Result<syn::File> {
    let includes = APIS.map(|api| format!("#include <{api}_ddi.h>\n")).concat();
    let bindings = bindgen::builder()
        .header_contents("level_zero.h", &includes)
        .clang_arg(format!("-I{}", headers.display()))
        .allowlist_file(r".*/ze[st]?_(api|ddi)\.h")
        .use_core()
        .generate_cstr(true)
        .generate_comments(false)
        .layout_tests(false)
        .prepend_enum_name(false)
        .formatter(bindgen::Formatter::None)
        .generate()?;
    Ok(syn::parse_file(&bindings.to_string())?)
}
