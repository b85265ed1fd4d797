//! Computes a build's key, which is a hash of everything that can change its output.

use std::os::unix::fs::MetadataExt;
use std::{fmt, fs};

use super::Cache;
use crate::protocol::request::Compile;
use crate::report::diagnosis::Machine;
use crate::types::info::{DeviceProperties, DriverProperties};

const LENGTH: usize = 32;

/// A BLAKE2b hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(pub(super) [u8; LENGTH]);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Cache {
    /// The key of a build that is made in this process or, if not `in_process`, in a worker.
    ///
    /// The two never share an entry. A worker runs untrusted kernels and may have had its memory
    /// corrupted, so the application's own process must not run a binary that a worker returned.
    pub(crate) fn key(
        &self,
        in_process: bool,
        build: &Compile<'_>,
        driver: &DriverProperties,
        device: &DeviceProperties,
    ) -> Key {
        let mut hasher = Hasher::new();
        hasher.number(in_process.into());
        hasher.bytes(&self.toolchain.0);
        // The driver's UUID is left out, because Intel's driver puts its start time in it.
        hasher.number(driver.version.into());
        hasher.bytes(device.name.as_bytes());
        hasher.bytes(&device.uuid.to_bytes());
        hasher.number(device.vendor_id.into());
        hasher.number(device.device_id.into());
        hasher.bytes(build.flags.as_bytes());
        for source in &build.sources {
            hasher.bytes(source.spirv);
            hasher.number(source.constants.len() as u64);
            for &(id, value) in &source.constants {
                hasher.number(id.into());
                hasher.number(value);
            }
        }
        hasher.finish()
    }
}

/// Hashes what the driver's version number leaves out: the driver's own files, which a hotfix
/// changes; the compiler, which is a separate package; and the settings of both.
pub(super) fn toolchain(machine: &Machine) -> Key {
    let mut hasher = Hasher::new();
    hasher.bytes(env!("CARGO_PKG_VERSION").as_bytes());
    hasher.bytes(&machine.driver_settings().unwrap_or_default());
    for library in machine.toolchain() {
        hasher.bytes(library.path.as_os_str().as_encoded_bytes());
        if let Ok(file) = fs::metadata(&library.path) {
            hasher.number(file.len());
            hasher.number(file.mtime().cast_unsigned());
        }
    }
    for (name, value) in machine.driver_variables() {
        hasher.bytes(name.as_bytes());
        hasher.bytes(value.as_bytes());
    }
    hasher.finish()
}

/// Puts a length before each field, so that no two lists of fields hash the same bytes.
struct Hasher(blake2b_simd::State);

impl Hasher {
    fn new() -> Self {
        Self(blake2b_simd::Params::new().hash_length(LENGTH).to_state())
    }

    fn number(&mut self, number: u64) {
        self.0.update(&number.to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.update(bytes);
    }

    fn finish(self) -> Key {
        let mut key = [0; LENGTH];
        key.copy_from_slice(self.0.finalize().as_bytes());
        Key(key)
    }
}
