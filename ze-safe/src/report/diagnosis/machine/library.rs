//! Finds the loader, the driver and the compiler, without loading them.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use super::Machine;

pub(crate) const LOADER: &str = "libze_loader.so.1";
pub(crate) const DRIVER: &str = "libze_intel_gpu.so.1";
/// Intel's driver for GPUs up to Gen11. The loader tries it as well as the current one.
const LEGACY_DRIVER: &str = "libze_intel_gpu_legacy1.so.1";
/// The two major versions of Intel's graphics compiler. A driver works with only one.
pub(crate) const COMPILERS: [&str; 2] = ["libigc.so.2", "libigc.so.1"];

/// A shared library's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// Its path after following symbolic links. The file name ends in the full version.
    pub path: PathBuf,
}

impl Library {
    /// The lowest real build number. Distributions sometimes put a lower one in as a placeholder.
    pub(crate) const FIRST_BUILD: u32 = 10_000;

    pub(super) fn at(path: &Path) -> Option<Self> {
        fs::canonicalize(path).ok().map(|path| Self { path })
    }

    /// The build number in the name of Intel's driver, as in `libze_intel_gpu.so.1.3.24595`.
    pub fn build(&self) -> Option<u32> {
        let version = self.path.file_name()?.to_str()?.split_once(".so.")?.1;
        let build = version.split('.').nth(2)?.parse().ok()?;
        (build >= Self::FIRST_BUILD).then_some(build)
    }
}

impl Machine {
    /// The Level Zero loader.
    pub fn loader(&self) -> Option<Library> {
        self.resolve(LOADER).library
    }

    /// Intel's GPU driver. If several are installed, this is the one that the loader gets.
    pub fn driver(&self) -> Option<Library> {
        self.resolve(self.driver_name()?).library
    }

    /// The name or path by which the loader opens Intel's driver, if that is installed.
    pub(crate) fn driver_name(&self) -> Option<&str> {
        let is_intels = |path: &&str| {
            path.rsplit('/')
                .next()
                .is_some_and(|it| it.starts_with("libze_intel_gpu"))
        };
        let mut names = self
            .other_drivers()
            .filter(is_intels)
            .chain([DRIVER, LEGACY_DRIVER]);
        names.find(|name| self.resolve(name).library.is_some())
    }

    pub(crate) fn legacy_driver(&self) -> Option<Library> {
        self.resolve(LEGACY_DRIVER).library
    }

    /// The names of the drivers that the loader would find without `ZE_ENABLE_ALT_DRIVERS`. If
    /// there are none, this is the name of Intel's GPU driver.
    pub fn default_drivers(&self) -> Vec<&'static str> {
        let npu_drivers = ["libze_intel_vpu.so.1", "libze_intel_npu.so.1"];
        let mut found = [[DRIVER, LEGACY_DRIVER], npu_drivers].concat();
        found.retain(|name| self.libraries(name).next().is_some());
        if found.is_empty() {
            vec![DRIVER]
        } else {
            found
        }
    }

    fn other_drivers(&self) -> impl Iterator<Item = &str> {
        let list = self.variable("ZE_ENABLE_ALT_DRIVERS").unwrap_or_default();
        list.split_terminator(',')
    }

    /// The graphics compiler that the driver loads for a build. With no driver, it is any version.
    pub fn compiler(&self) -> Option<Library> {
        match self.compiler_name() {
            Some(name) => self.resolve(name).library,
            None => COMPILERS.iter().find_map(|it| self.resolve(it).library),
        }
    }

    /// The name by which the driver opens its compiler. It is chosen when the driver is built, and
    /// appears only as a string in the driver's file.
    pub(crate) fn compiler_name(&self) -> Option<&'static str> {
        *self.compiler_name.get_or_init(|| {
            let file = fs::read(self.driver()?.path).ok()?;
            let mut rest = &file[..];
            while rest.skip_until(b'l').ok()? > 0 {
                let is_next = |name: &&str| rest.starts_with(&name.as_bytes()[1..]);
                if let Some(name) = COMPILERS.into_iter().find(is_next) {
                    return Some(name);
                }
            }
            None
        })
    }

    /// Every driver and compiler that may take part in a build. This doesn't run the linker.
    pub(crate) fn toolchain(&self) -> impl Iterator<Item = Library> {
        let drivers = [DRIVER, LEGACY_DRIVER]
            .into_iter()
            .chain(self.other_drivers());
        drivers
            .chain(COMPILERS)
            .flat_map(|name| self.libraries(name))
    }

    /// Every file that may be the library with this name or path, with duplicates. Only the linker
    /// knows which of them it prefers.
    pub(super) fn libraries(&self, name: &str) -> impl Iterator<Item = Library> {
        let from_variable = self.variable("LD_LIBRARY_PATH").into_iter();
        let from_variable = from_variable.flat_map(env::split_paths);
        let usual = [
            format!("/usr/lib/{}-linux-gnu", env::consts::ARCH).into(),
            "/usr/lib64".into(),
            "/usr/lib".into(),
            "/usr/local/lib".into(),
            PathBuf::from("/run/opengl-driver/lib"),
        ];
        let as_given = name.contains('/').then(|| PathBuf::from(name));
        (as_given.into_iter())
            .chain(from_variable.map(move |folder| folder.join(name)))
            .chain(iter::once_with(move || self.cached_paths(name)).flatten())
            .chain(usual.map(|folder| folder.join(name)))
            .filter_map(|path| Library::at(&self.path(path)))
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
