//! The `ZE_CPU_*` environment variables, read once.

use std::env;
use std::fs::File;
use std::sync::LazyLock;

use ze_sys::ZE_RESULT_ERROR_INVALID_ARGUMENT;

use crate::checks::Checks;
use crate::error::{Error, Result, print_under_loader};
use crate::quirks::Quirks;

const DEFAULT_MEMORY: u64 = 16 << 30;

#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// Set if a variable is not valid. Every call then fails with this error.
    pub error: Option<Error>,
    pub seed: Option<u64>,
    pub strict: bool,
    /// Whether the misuses that Intel's driver tolerates are only warnings.
    pub lenient: bool,
    /// Whether the devices report the type GPU.
    pub reports_gpu: bool,
    pub checks_leaks_at_exit: bool,
    pub quirks: Quirks,
    pub checks: Checks,
    /// The size of each root device's memory, in bytes.
    pub memory: u64,
    pub threads: Option<usize>,
    pub trace: Option<File>,
}

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    load().unwrap_or_else(|error| Settings {
        error: Some(error),
        ..Settings::default()
    })
});

pub(crate) fn settings() -> &'static Settings {
    &SETTINGS
}

/// Returns `None` in a process that has never called the driver.
pub(crate) fn settings_if_loaded() -> Option<&'static Settings> {
    LazyLock::get(&SETTINGS)
}

fn load() -> Result<Settings> {
    Ok(Settings {
        error: None,
        seed: read("ZE_CPU_SEED", number)?,
        strict: read("ZE_CPU_STRICT", switch)?.unwrap_or(false),
        lenient: read("ZE_CPU_LENIENT", switch)?.unwrap_or(false),
        reports_gpu: read("ZE_CPU_DEVICE_TYPE", is_gpu)?.unwrap_or(false),
        checks_leaks_at_exit: read("ZE_CPU_EXIT_LEAKS", switch)?.unwrap_or(true),
        quirks: read("ZE_CPU_QUIRKS", str::parse)?.unwrap_or_default(),
        checks: read("ZE_CPU_CHECKS", str::parse)?.unwrap_or_default(),
        memory: read("ZE_CPU_MEMORY", bytes)?.unwrap_or(DEFAULT_MEMORY),
        threads: read("ZE_CPU_THREADS", threads)?,
        trace: read("ZE_CPU_TRACE", file)?,
    })
}

type Parsed<T> = std::result::Result<T, String>;

/// Parses a variable, which counts as unset if it is empty. Under the loader, which drops a driver
/// that fails to start, an error is also printed.
pub(crate) fn read<T>(name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let text = value.to_str().ok_or_else(|| "it is not UTF-8".to_owned());
    text.and_then(parse).map(Some).map_err(|problem| {
        let message = format!("{name} is not valid: {problem}");
        print_under_loader(&message);
        Error::new(ZE_RESULT_ERROR_INVALID_ARGUMENT, message)
    })
}

fn switch(text: &str) -> Parsed<bool> {
    match text {
        "0" => Ok(false),
        "1" => Ok(true),
        _ => Err(format!("expected 0 or 1, found `{text}`")),
    }
}

fn is_gpu(text: &str) -> Parsed<bool> {
    match text.trim().to_lowercase().as_str() {
        "cpu" => Ok(false),
        "gpu" => Ok(true),
        _ => Err(format!("expected `cpu` or `gpu`, found `{text}`")),
    }
}

fn number(text: &str) -> Parsed<u64> {
    let problem = |_| format!("expected a whole number, found `{text}`");
    text.parse().map_err(problem)
}

fn threads(text: &str) -> Parsed<usize> {
    let count = text.parse().ok().filter(|count| (1..=1024).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to 1024, found `{text}`"))
}

/// Parses a size in the syntax of `ZE_SAFE_CACHE_SIZE`, such as `512M`, `512m` or `1 GiB`.
fn bytes(text: &str) -> Parsed<u64> {
    let upper = text.to_uppercase();
    let scaled = upper.trim().trim_end_matches('B').trim_end_matches('I');
    let (digits, unit) = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((scaled.strip_suffix(suffix)?, unit)))
        .unwrap_or((scaled, 1));
    let size = digits
        .trim()
        .parse()
        .ok()
        .and_then(|n: u64| n.checked_mul(unit));
    size.filter(|size| (1..=1 << 40).contains(size))
        .ok_or_else(|| format!("expected a size such as 512M, up to 1024G, found `{text}`"))
}

fn file(path: &str) -> Parsed<File> {
    let file = File::options().create(true).append(true).open(path);
    file.map_err(|error| format!("can't open `{path}`: {error}"))
}
