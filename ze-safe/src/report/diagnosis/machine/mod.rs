//! Reads what the operating system reports about the GPUs and their software.
//!
//! Each part is read when a rule first needs it. Anything that can't be read is treated as absent.

mod kernel_log;
mod library;
mod linker;
mod module;
mod node;
mod pci;
mod shim;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

pub use kernel_log::LogLine;
pub use library::Library;
pub(super) use library::{COMPILERS, DRIVER, LOADER};
pub(super) use linker::{LinkProblem, Resolution};
pub use node::RenderNode;
pub use pci::Gpu;

/// This variable names a folder to use in place of `/`, so that a fake machine can be diagnosed.
const ROOT_VARIABLE: &str = "ZE_SAFE_SYSROOT";

/// A machine's GPUs, libraries, kernel log and environment variables.
#[derive(Debug, Default)]
pub struct Machine {
    root: PathBuf,
    variables: BTreeMap<String, String>,
    /// The current time on the kernel log's clock. Tests set it; `None` reads the real clock.
    pub(super) uptime: Option<Duration>,
    pub(super) render_nodes: OnceCell<Vec<RenderNode>>,
    gpus: OnceCell<Option<Vec<Gpu>>>,
    kernel_log: OnceCell<Option<Vec<LogLine>>>,
    linker_cache: OnceCell<Vec<u8>>,
    resolutions: RefCell<BTreeMap<String, Resolution>>,
    compiler_name: OnceCell<Option<&'static str>>,
}

impl Machine {
    /// The machine that this process runs on, with this process's environment.
    pub fn this() -> Self {
        Self::at("/".into()).with_variables(env::vars_os())
    }

    pub(crate) fn at(root: PathBuf) -> Self {
        Self {
            root,
            ..Self::default()
        }
    }

    /// Adds environment variables, to describe a process such as a worker that has more of them.
    #[must_use]
    pub fn with_variables<S: AsRef<std::ffi::OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (S, S)>,
    ) -> Self {
        let text = |it: S| it.as_ref().to_string_lossy().into_owned();
        let variables = variables.into_iter();
        self.variables
            .extend(variables.map(|(name, value)| (text(name), text(value))));
        if let Some(root) = self.variable(ROOT_VARIABLE) {
            self.root = root.into();
        }
        self.forget_shims();
        self
    }

    /// The variables that affect the loader, Intel's driver or its compiler, sorted by name.
    pub fn driver_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        const PREFIXES: [&str; 8] = [
            "IGC_",
            "NEO_",
            "OverrideDefaultFP64Settings",
            "ZET_",
            "ZEX_",
            "ZE_AFFINITY",
            "ZE_ENABLE_",
            "ZE_FLAT_",
        ];
        // The driver has about a thousand debug variables, and camel case is all that their names
        // share.
        let debug_keys = self.variable("NEOReadDebugKeys").is_some();
        let is_camel_case = |name: &str| {
            name.starts_with(char::is_uppercase)
                && name.contains(char::is_lowercase)
                && !name.contains('_')
        };
        let variables = self.variables.iter();
        variables
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(move |(name, _)| {
                PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                    || debug_keys && is_camel_case(name)
            })
    }

    /// The [driver's variables](Self::driver_variables), for a report that a user may publish. A
    /// mixed-case variable may only look like one of the driver's debug keys and hold a secret, so its
    /// value is hidden unless it is short.
    pub fn shareable_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.driver_variables().map(|(name, value)| {
            let harmless = !name.contains(char::is_lowercase) || value.len() <= 6;
            (name, if harmless { value } else { "…" })
        })
    }

    /// The value of an environment variable, if it is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    /// Whether each of these variables has this value.
    pub fn has_all(&self, variables: &[(&str, &str)]) -> bool {
        variables
            .iter()
            .all(|&(name, value)| self.variable(name) == Some(value))
    }

    /// The kernel's release, such as `6.8.0-31-generic`.
    pub fn kernel_release(&self) -> Option<String> {
        read_line(&self.path("/proc/sys/kernel/osrelease"))
    }

    /// The distribution's name and version.
    pub fn distribution(&self) -> Option<String> {
        self.os_release("PRETTY_NAME")
    }

    /// Whether this is a numbered release of Debian, as opposed to testing or unstable.
    pub(super) fn is_debian_stable(&self) -> bool {
        self.os_release("ID").is_some_and(|it| it == "debian")
            && self.os_release("VERSION_ID").is_some()
    }

    fn os_release(&self, key: &str) -> Option<String> {
        let text = fs::read_to_string(self.path("/etc/os-release")).ok()?;
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim_matches('"').to_owned())
    }

    /// Whether this is the Windows Subsystem for Linux, which reaches a GPU through Windows.
    pub fn is_wsl(&self) -> bool {
        self.kernel_release()
            .is_some_and(|release| release.to_lowercase().contains("microsoft"))
    }

    /// Whether this is a container, which sees the host's sysfs but only the devices it is given.
    pub fn is_container(&self) -> bool {
        let files = ["/.dockerenv", "/run/.containerenv"];
        // systemd counts WSL as a container manager.
        let manager = read_line(&self.path("/run/systemd/container"));
        let managers = [manager.as_deref(), self.variable("container")];
        files.iter().any(|file| self.has(file))
            || managers.into_iter().flatten().any(|it| it != "wsl")
            || self.variable("KUBERNETES_SERVICE_HOST").is_some()
    }

    /// Intel's GPUs on the PCI bus.
    pub fn gpus(&self) -> &[Gpu] {
        self.pci_bus().unwrap_or_default()
    }

    /// Intel's GPUs on the PCI bus, or `None` if sysfs doesn't show the bus.
    pub(super) fn pci_bus(&self) -> Option<&[Gpu]> {
        self.gpus.get_or_init(|| pci::gpus(self)).as_deref()
    }

    /// The render nodes in `/dev/dri`, except those known to belong to another vendor's GPU.
    pub fn render_nodes(&self) -> &[RenderNode] {
        self.render_nodes.get_or_init(|| node::render_nodes(self))
    }

    /// What `i915` and `xe` have logged, or `None` if this user may not read it.
    pub fn kernel_log(&self) -> Option<&[LogLine]> {
        let log = self.kernel_log.get_or_init(|| kernel_log::read(self));
        log.as_deref()
    }

    /// The contents of the configuration file that Intel's driver would read from the working
    /// folder.
    pub(crate) fn driver_settings(&self) -> Option<Vec<u8>> {
        let folder = self.path("/proc/self/cwd");
        let mut names = ["igdrcl.config", "neo.config"].into_iter();
        names.find_map(|name| fs::read(folder.join(name)).ok())
    }

    /// Whether there is a file at this absolute path.
    pub fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    fn path(&self, absolute: impl AsRef<Path>) -> PathBuf {
        let absolute = absolute.as_ref();
        match absolute.strip_prefix("/") {
            Ok(relative) => self.root.join(relative),
            Err(_) => absolute.to_owned(),
        }
    }
}

fn read_line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The names in a folder, sorted.
fn list(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
