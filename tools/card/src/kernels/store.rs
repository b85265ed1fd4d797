//! Remembers on disk what each native binary was built from.
//!
//! One process may build a module and another load it, and a binary doesn't always hold its SPIR-V.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// `cargo xtask with-card` links this to a folder under `target`.
const FOLDER: &str = "/dev/ze-card/modules";

/// A SPIR-V module that went into a build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub spirv: Vec<u8>,
    /// The ids and values of its specialisation constants.
    pub constants: Vec<(u32, u64)>,
}

impl Input {
    pub fn plain(spirv: &[u8]) -> Self {
        Self {
            spirv: spirv.to_vec(),
            constants: Vec::new(),
        }
    }
}

/// The hash of a native binary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    pub fn of(binary: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(binary);
        Self(hasher.finish())
    }

    fn path(self) -> PathBuf {
        PathBuf::from(format!("{FOLDER}/{:016x}", self.0))
    }
}

pub fn save(key: Key, inputs: &[Input]) {
    let write = || -> io::Result<()> {
        let mut file = NamedTempFile::new_in(FOLDER)?;
        file.write_all(&postcard::to_stdvec(inputs).map_err(io::Error::other)?)?;
        Ok(file.persist(key.path()).map(drop)?)
    };
    if let Err(error) = write() {
        stop!("cannot write to {FOLDER}: {error}");
    }
}

pub fn load(key: Key) -> Option<Vec<Input>> {
    postcard::from_bytes(&fs::read(key.path()).ok()?).ok()
}
