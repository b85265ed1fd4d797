//! Which driver a runtime uses.

use std::env;
use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

use crate::types::{Error, Result};

const VARIABLE: &str = "ZE_SAFE_DRIVER";

/// The driver that a runtime uses. If it is unavailable, the library never falls back to the other
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DriverChoice {
    /// Whatever the system's Level Zero loader finds.
    System,
    /// The built-in device, which runs kernels on the CPU. It needs the `cpu` feature.
    Cpu,
}

impl DriverChoice {
    /// Reads `ZE_SAFE_DRIVER`, which is `cpu` or `system`. Unset or empty, it means `system`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for any other value.
    pub fn from_env() -> Result<Self> {
        let value = env::var_os(VARIABLE).unwrap_or_default();
        match value.to_string_lossy().trim().to_lowercase().as_str() {
            "" | "system" => Ok(Self::System),
            "cpu" => Ok(Self::Cpu),
            _ => Err(Error::invalid(
                format!("{VARIABLE} is {value:?}, which names no driver"),
                "set it to `cpu` or `system`, or unset it",
            )),
        }
    }
}

/// Whether the value of a variable that names a folder turns its feature off instead.
pub(crate) fn is_off(value: &OsStr) -> bool {
    ["off", "0", "no", "false"]
        .iter()
        .any(|it| value.eq_ignore_ascii_case(it))
}
