//! The properties of a driver.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Uuid;

/// The properties that a driver reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_driver_properties_t")]
#[non_exhaustive]
pub struct DriverProperties {
    /// The driver's UUID. Intel's changes each time the driver starts, so don't store it.
    pub uuid: Uuid,
    /// The driver's own version number. Intel's is `0x0103_0000` plus the build number.
    pub version: u32,
    /// The version of Level Zero that it implements.
    pub api_version: Version,
    /// The extensions that it has.
    pub extensions: Vec<Extension>,
}

impl DriverProperties {
    /// The version as people write it, such as `1.3.36015`.
    pub fn release(&self) -> String {
        let version = self.version;
        format!(
            "{}.{}.{}",
            version >> 24,
            version >> 16 & 0xff,
            version & 0xffff
        )
    }

    /// Whether the driver has the extension of this name.
    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions
            .iter()
            .any(|extension| extension.name == name)
    }
}

/// An extension of a driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_driver_extension_properties_t")]
#[non_exhaustive]
pub struct Extension {
    /// The extension's name, such as `ZE_experimental_module_program`.
    pub name: String,
    /// Its version.
    pub version: Version,
}

/// A version of Level Zero, of an extension or of SPIR-V.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub struct Version {
    /// The number before the dot.
    pub major: u16,
    /// The number after it.
    pub minor: u16,
}

impl Version {
    /// Version `major.minor`.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
