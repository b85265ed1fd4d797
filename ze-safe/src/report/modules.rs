//! The wording of errors about a module and its build.

use ze_spirv::Module;

use crate::types::Error;

/// How many names [`Error::KernelNotFound`] suggests.
const MAX_SUGGESTIONS: usize = 3;
/// How many characters of each name are compared for a suggestion. Mangled names can have
/// thousands.
const COMPARED_CHARS: usize = 256;

/// Describes a build, such as "the module with `saxpy` for Intel Arc A770".
pub fn describe_build<'a>(
    modules: impl Iterator<Item = &'a Module>,
    flags: &str,
    device: &str,
) -> String {
    let mut modules = modules.peekable();
    let is_known = modules.peek().is_some();
    let mut names = modules.flat_map(Module::kernels).map(|kernel| &kernel.name);
    let module = match (names.next(), names.count()) {
        (None, _) if is_known => "a module with no kernels".to_owned(),
        (None, _) => "a module".to_owned(),
        (Some(first), 0) => format!("the module with `{first}`"),
        (Some(first), others) => format!("the module with `{first}` and {others} more"),
    };
    match flags {
        "" => format!("{module} for {device}"),
        flags => format!("{module} for {device}, with the flags {flags:?}"),
    }
}

/// Shortens a build log. Intel's compiler repeats its message for each instruction at fault.
pub fn without_repetitions(log: &str) -> String {
    let mut messages: Vec<_> = log.split("\n\n").map(|it| it.trim_matches('\n')).collect();
    messages.dedup();
    messages.join("\n\n")
}

/// An [`Error::KernelNotFound`], which suggests some of the module's `names`: first those that
/// contain `wanted`, as its mangled form would, and then the most similar ones.
pub fn kernel_not_found(wanted: &str, mut names: Vec<String>, dropped: bool) -> Error {
    let start = |name: &str| {
        name.chars()
            .take(COMPARED_CHARS)
            .collect::<String>()
            .to_lowercase()
    };
    let part = start(wanted);
    names.sort_by_cached_key(|name| {
        (
            !name.to_lowercase().contains(&part),
            strsim::osa_distance(&start(name), &part),
        )
    });
    names.truncate(MAX_SUGGESTIONS);
    Error::KernelNotFound {
        name: wanted.into(),
        nearest: names,
        dropped,
    }
}
