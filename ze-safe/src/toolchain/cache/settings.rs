//! Where the cache is, and how large it may grow.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

use super::{Cache, key};
use crate::report::diagnosis::Machine;
use crate::types::{DriverChoice, Error, Result, is_off};

const FOLDER_VARIABLE: &str = "ZE_SAFE_CACHE";
const LIMIT_VARIABLE: &str = "ZE_SAFE_CACHE_SIZE";
const DEFAULT_LIMIT: u64 = 1 << 30;

/// The cache settings of a builder. Whatever is not set here comes from the environment.
#[derive(Clone, Debug, Default)]
pub struct CacheSettings {
    /// The folder, where `Some(None)` turns the cache off.
    pub folder: Option<Option<PathBuf>>,
}

impl CacheSettings {
    /// Returns the cache of a runtime, unless it is off. `machine` must have the environment of the
    /// process that runs the driver. This reads no entry, and creates no file.
    pub fn open(&self, driver: DriverChoice, machine: &Machine) -> Result<Option<Cache>> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let Some(folder) = self.choose_folder(driver, variable) else {
            return Ok(None);
        };
        Ok(Some(Cache {
            folder: path::absolute(&folder).map_err(|error| Error::file(&folder, error))?,
            limit: variable(LIMIT_VARIABLE).map_or(Ok(DEFAULT_LIMIT), parse_limit)?,
            toolchain: key::toolchain(machine),
        }))
    }

    pub(super) fn choose_folder(
        &self,
        driver: DriverChoice,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Option<PathBuf> {
        if let Some(folder) = &self.folder {
            return folder.clone();
        }
        let absolute = |name| {
            variable(name)
                .map(PathBuf::from)
                .filter(|it| it.is_absolute())
        };
        match variable(FOLDER_VARIABLE) {
            Some(value) if is_off(&value) => None,
            Some(folder) => Some(folder.into()),
            // The CPU device builds as fast as the cache reads, and a fault that is injected into a
            // build needs the build to run.
            None if driver == DriverChoice::Cpu => None,
            None => absolute("XDG_CACHE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".cache")))
                .map(|caches| caches.join("ze-safe")),
        }
    }
}

pub(super) fn parse_limit(value: OsString) -> Result<u64> {
    let text = value.to_string_lossy().to_uppercase();
    let text = text.trim().trim_end_matches('B').trim_end_matches('I');
    let units = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    let strip = |(suffix, unit)| Some((text.strip_suffix(suffix)?, unit));
    let (digits, unit) = units.into_iter().find_map(strip).unwrap_or((text, 1));
    let count = digits.trim().parse::<u64>().ok();
    let limit = count.and_then(|it| it.checked_mul(unit));
    limit.ok_or_else(|| {
        Error::invalid(
            format!("{LIMIT_VARIABLE} is {value:?}, which is not a size"),
            "give a whole number of bytes, optionally followed by `K`, `M` or `G`, as in `512M`",
        )
    })
}
