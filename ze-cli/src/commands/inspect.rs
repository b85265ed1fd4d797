//! `ze inspect`. It loads no driver.

use std::fmt::{self, Display};

use serde::Serialize;
use ze_spirv::{Kernel, Module, ParamKind};

use crate::failure::Failure;
use crate::module::ModuleFile;
use crate::output::{HEADING, Output, WARNING, list, row};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    module: ModuleFile,
}

#[derive(Serialize)]
struct Report<'a> {
    version: String,
    kernels: Vec<KernelReport<'a>>,
    constants: Vec<ConstantReport<'a>>,
    requirements: Vec<&'static str>,
    capabilities: &'a [String],
    extensions: &'a [String],
    imports: &'a [String],
    exports: &'a [String],
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct KernelReport<'a> {
    name: &'a str,
    signature: String,
    parameters: Vec<ParameterReport<'a>>,
    group_size: Option<[u32; 3]>,
    sub_group_size: Option<u32>,
    uses_fp64: bool,
}

#[derive(Serialize)]
struct ParameterReport<'a> {
    name: Option<&'a str>,
    kind: &'static str,
    r#type: String,
}

#[derive(Serialize)]
struct ConstantReport<'a> {
    id: u32,
    name: Option<&'a str>,
    r#type: String,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let spirv = self.module.load()?;
        let module = ze_safe::__private::declarations(&spirv);
        let (major, minor) = module.version();
        let constants = module.constants().iter().map(|it| ConstantReport {
            id: it.id,
            name: it.name.as_deref(),
            r#type: it.ty.to_string(),
        });
        output.report(&Report {
            version: format!("{major}.{minor}"),
            kernels: module.kernels().iter().map(describe).collect(),
            constants: constants.collect(),
            requirements: requirements(module),
            capabilities: module.capabilities(),
            extensions: module.extensions(),
            imports: module.imports(),
            exports: module.exports(),
            warnings: warnings(module),
        })
    }
}

fn describe(kernel: &Kernel) -> KernelReport<'_> {
    let parameters = kernel.params.iter().map(|param| ParameterReport {
        name: param.name.as_deref(),
        kind: match param.kind {
            ParamKind::Buffer { .. } => "buffer",
            ParamKind::Local { .. } => "local",
            ParamKind::Value(_) => "value",
            _ => "opaque",
        },
        r#type: param.kind.to_string(),
    });
    KernelReport {
        name: &kernel.name,
        signature: kernel.to_string(),
        parameters: parameters.collect(),
        group_size: kernel.group_size,
        sub_group_size: kernel.sub_group_size,
        uses_fp64: kernel.uses_fp64,
    }
}

fn requirements(module: &Module) -> Vec<&'static str> {
    let needs = module.requirements();
    let all = [
        ("fp64", needs.fp64),
        ("fp16", needs.fp16),
        ("int64-atomics", needs.int64_atomics),
        ("images", needs.images),
        ("printf", needs.printf),
        ("mutable-globals", needs.mutable_globals),
    ];
    all.into_iter()
        .filter_map(|(name, needed)| needed.then_some(name))
        .collect()
}

fn warnings(module: &Module) -> Vec<String> {
    let needs = module.requirements();
    let widths = list(&needs.odd_int_widths);
    let all = [
        (
            !widths.is_empty(),
            format!(
                "integers of {widths} bits are known to crash Intel's compiler; keep to 8, 16, 32 \
                 or 64, or compile with `-O1`"
            ),
        ),
        (
            needs.fp64,
            "it uses `double`, so it can't be built for a device without that, such as an Arc A770"
                .into(),
        ),
        (
            needs.address_bits != 64,
            "its pointers have 32 bits; compile it for the `spir64` target".into(),
        ),
        (
            !module.imports().is_empty(),
            "it builds only when linked with a module that exports its imports".into(),
        ),
    ];
    all.into_iter()
        .filter_map(|(applies, text)| applies.then_some(text))
        .collect()
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}SPIR-V {}{HEADING:#}", self.version)?;
        row(f, "needs", list(&self.requirements))?;
        row(f, "capabilities", list(self.capabilities))?;
        row(f, "extensions", list(self.extensions))?;
        row(f, "imports", list(self.imports))?;
        row(f, "exports", list(self.exports))?;
        for ConstantReport { id, name, r#type } in &self.constants {
            row(
                f,
                &format!("constant {id}"),
                format!("{type} {}", name.unwrap_or_default()).trim_end(),
            )?;
        }
        for kernel in &self.kernels {
            writeln!(f, "{HEADING}kernel{HEADING:#} {}", kernel.signature)?;
            row(
                f,
                "group size",
                list(kernel.group_size.into_iter().flatten()),
            )?;
            row(f, "sub-group size", list(kernel.sub_group_size))?;
            row(f, "needs", list(kernel.uses_fp64.then_some("fp64")))?;
        }
        let mut warnings = self.warnings.iter();
        warnings.try_for_each(|warning| writeln!(f, "{WARNING}warning:{WARNING:#} {warning}"))
    }
}
