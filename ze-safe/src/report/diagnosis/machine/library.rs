//! Finds shared libraries where the dynamic linker would, without loading them.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use super::Machine;

/// A shared library's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// Its path after following symbolic links. The file name ends in the full version.
    pub path: PathBuf,
}

impl Library {
    /// The lowest real build number. Distributions sometimes put a lower one in as a placeholder.
    pub(crate) const FIRST_BUILD: u32 = 10_000;

    /// The build number in the name of Intel's driver, as in `libze_intel_gpu.so.1.3.24595`.
    pub fn build(&self) -> Option<u32> {
        let version = self.path.file_name()?.to_str()?.split_once(".so.")?.1;
        let build = version.split('.').nth(2)?.parse().ok()?;
        (build >= Self::FIRST_BUILD).then_some(build)
    }
}

impl Machine {
    /// Every library with this name, in roughly the dynamic linker's search order. The result may
    /// have duplicates.
    pub(crate) fn libraries(&self, name: &'static str) -> impl Iterator<Item = Library> {
        let from_variable = self.variable("LD_LIBRARY_PATH").into_iter();
        let from_variable = from_variable.flat_map(env::split_paths);
        let usual = [
            format!("/usr/lib/{}-linux-gnu", env::consts::ARCH).into(),
            "/usr/lib64".into(),
            "/usr/lib".into(),
            PathBuf::from("/run/opengl-driver/lib"),
        ];
        from_variable
            .map(move |folder| folder.join(name))
            .chain(iter::once_with(move || self.cached_paths(name)).flatten())
            .chain(usual.map(|folder| folder.join(name)))
            .filter_map(|path| fs::canonicalize(self.path(path)).ok())
            .map(|path| Library { path })
    }

    /// The paths of this library in `/etc/ld.so.cache`. That file ends with a table of
    /// NUL-terminated strings, which includes the paths.
    fn cached_paths(&self, name: &str) -> Vec<PathBuf> {
        let read = || fs::read(self.path("/etc/ld.so.cache")).unwrap_or_default();
        self.linker_cache
            .get_or_init(read)
            .split(|&byte| byte == 0)
            .filter(|text| text.starts_with(b"/") && text.ends_with(name.as_bytes()))
            .filter_map(|text| Some(Path::new(str::from_utf8(text).ok()?).to_owned()))
            .collect()
    }
}
