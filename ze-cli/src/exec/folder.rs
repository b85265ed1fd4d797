//! The temporary folder of one run. It holds a copy of the shim for each driver, and the records.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{self, PathBuf};
use std::{env, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;
use ze_safe::__private::Machine;

use super::record::{PROCESSES, file};
use crate::failure::InputError;

static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
/// The name of the library that the shim depends on, which is replaced with a driver's.
const PLACEHOLDER: &str = env!("DRIVER_PLACEHOLDER");

pub struct Folder {
    root: TempDir,
    shims: Vec<OsString>,
    /// The folders of the processes that have been found so far.
    seen: HashSet<PathBuf>,
}

impl Folder {
    /// Installs a shim in front of each driver that the loader would use.
    pub fn create(machine: &Machine) -> Result<Self, InputError> {
        let listed = env::var_os(Machine::DRIVERS);
        let drivers: Vec<&[u8]> = match &listed {
            Some(list) => list.as_bytes().split(|&byte| byte == b',').collect(),
            None => (machine.default_drivers().into_iter().map(str::as_bytes)).collect(),
        };
        Self::with_drivers(&drivers).map_err(|error| {
            let problem = format!(
                "could not put a library in {}: {error}",
                env::temp_dir().display()
            );
            InputError::new(problem, "set TMPDIR to another folder")
        })
    }

    fn with_drivers(drivers: &[&[u8]]) -> io::Result<Self> {
        let parent = path::absolute(env::temp_dir())?;
        if statvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("its file system is mounted with `noexec`"));
        }
        if parent.as_os_str().as_bytes().contains(&b',') {
            return Err(io::Error::other(
                "the loader can't take a path with a comma",
            ));
        }
        let root = tempfile::Builder::new()
            .prefix("ze-exec-")
            .tempdir_in(parent)?;
        fs::DirBuilder::new()
            .mode(0o700)
            .create(root.path().join(PROCESSES))?;
        // A process that has changed its user can't make records, but it still needs its driver.
        fs::set_permissions(&root, Permissions::from_mode(0o711))?;

        let mut windows = SHIM.windows(PLACEHOLDER.len());
        let start = windows.position(|it| it == PLACEHOLDER.as_bytes());
        let start = start.expect("the shim was linked with the placeholder");
        let install = |(index, &driver): (usize, &&[u8])| {
            // Such an entry names no file, so the loader can deal with it in its own way.
            if driver.is_empty() || driver.len() >= PLACEHOLDER.len() {
                return Ok(OsStr::from_bytes(driver).to_owned());
            }
            let mut shim = SHIM.to_vec();
            shim[start..=start + driver.len()].copy_from_slice(&[driver, b"\0"].concat());
            let path = root
                .path()
                .join(format!("{}{index}.so", Machine::SHIM_PREFIX));
            fs::write(&path, shim)?;
            fs::set_permissions(&path, Permissions::from_mode(0o644))?;
            Ok(path.into())
        };
        let shims = drivers.iter().enumerate().map(install);
        Ok(Self {
            shims: shims.collect::<io::Result<_>>()?,
            seen: HashSet::new(),
            root,
        })
    }

    /// The variables that make the loader call through the shims.
    pub fn variables(&self, machine: &Machine) -> Vec<(OsString, OsString)> {
        let users = machine.variable(Machine::DRIVERS).unwrap_or_default();
        vec![
            (Machine::DRIVERS.into(), self.shims.join(OsStr::new(","))),
            (Machine::DIRECT_CALLS.into(), "0".into()),
            (Machine::USERS_DRIVERS.into(), users.into()),
        ]
    }

    pub fn has_several_drivers(&self) -> bool {
        self.shims.len() > 1
    }

    /// The folders of the processes that have loaded a driver since the last call, oldest first.
    pub fn new_processes(&mut self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.path().join(PROCESSES)).into_iter();
        let paths = entries.flatten().flatten().map(|entry| entry.path());
        let is_new = |path: &PathBuf| !self.seen.contains(path) && path.join(file::STATUS).exists();
        let mut new = Vec::from_iter(paths.filter(is_new));
        new.sort();
        self.seen.extend(new.iter().cloned());
        new
    }

    /// Removes the records. The shims stay if the program has left processes running, since those
    /// would otherwise find no driver.
    pub fn remove(mut self, is_in_use: bool) {
        let _ = fs::remove_dir_all(self.root.path().join(PROCESSES));
        self.root.disable_cleanup(is_in_use);
    }
}
