//! `ze inspect`. It loads no driver.

use std::fmt::{self, Display};

use serde::Serialize;
use ze_safe::__private::Bytes;
use ze_spirv::{Kernel, Module, ParamKind};

use crate::failure::Failure;
use crate::module::ModuleFile;
use crate::output::{HEADING, Output, WARNING, list, table};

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
    /// The bytes that its `local` variables take.
    local_memory: u64,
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

pub fn run(file: &ModuleFile, output: &mut Output) -> Result<(), Failure> {
    let spirv = file.load()?;
    let module =
        &ze_spirv::Module::parse(spirv.as_bytes()).expect("`Spirv` has parsed these bytes");
    let (major, minor) = module.version();
    let constants = module.constants().iter().map(|it| ConstantReport {
        id: it.id,
        name: it.name.as_deref(),
        r#type: it.ty.to_string(),
    });
    output.report(&Report {
        version: format!("{major}.{minor}"),
        kernels: module
            .kernels()
            .iter()
            .map(|it| describe(module, it))
            .collect(),
        constants: constants.collect(),
        requirements: requirements(module),
        capabilities: module.capabilities(),
        extensions: module.extensions(),
        imports: module.imports(),
        exports: module.exports(),
        warnings: warnings(module),
    })
}

fn describe<'a>(module: &Module, kernel: &'a Kernel) -> KernelReport<'a> {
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
        local_memory: module
            .declared_memory(&kernel.name)
            .map_or(0, |it| it.local),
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
    let mut warnings = Vec::new();
    if !widths.is_empty() {
        warnings.push(format!(
            "integers of {widths} bits are known to crash Intel's compiler; keep to 8, 16, 32 or \
             64, or compile with `-O1`"
        ));
    }
    for name in &needs.wrong_width_built_ins {
        warnings.push(format!(
            "the built-in {name} has integers of the wrong width, which Intel's compiler crashes on \
             or compiles wrongly; global and local ids and sizes are as wide as a pointer, and \
             those of sub-groups have 32 bits"
        ));
    }
    if needs.fp64 {
        warnings.push(
            "it uses `double`, so it can't be built for a device without that, such as an Arc A770"
                .into(),
        );
    }
    if needs.address_bits != 64 {
        warnings.push("its pointers have 32 bits; compile it for the `spir64` target".into());
    }
    if !module.imports().is_empty() {
        warnings.push("it builds only when linked with a module that exports its imports".into());
    }
    warnings
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}SPIR-V {}{HEADING:#}", self.version)?;
        let rows = [
            ("needs", list(&self.requirements)),
            ("capabilities", list(self.capabilities)),
            ("extensions", list(self.extensions)),
            ("imports", list(self.imports)),
            ("exports", list(self.exports)),
        ];
        table(f, &rows)?;
        for ConstantReport { id, name, r#type } in &self.constants {
            let value = format!("{type} {}", name.unwrap_or_default());
            table(f, &[(&format!("constant {id}"), value.trim_end().into())])?;
        }
        for kernel in &self.kernels {
            writeln!(f, "{HEADING}kernel{HEADING:#} {}", kernel.signature)?;
            let local_memory = (kernel.local_memory > 0).then_some(Bytes(kernel.local_memory));
            let rows = [
                ("group size", list(kernel.group_size.into_iter().flatten())),
                ("sub-group size", list(kernel.sub_group_size)),
                ("local memory", list(local_memory)),
                ("needs", list(kernel.uses_fp64.then_some("fp64"))),
            ];
            table(f, &rows)?;
        }
        let mut warnings = self.warnings.iter();
        warnings.try_for_each(|warning| writeln!(f, "{WARNING}warning:{WARNING:#} {warning}"))
    }
}
