//! Unpacks Debian's builds of Intel's drivers into a cache folder.
//!
//! apt runs with its own sources, lists and empty package database, all inside the cache. So it
//! needs no root, fetches every dependency, and leaves the system's packages as they are.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::files::find;
use crate::process::Run;
use crate::report::Unavailable;
use crate::tools;

/// Packages from one Debian suite, such as a loader, a driver and its compiler.
pub struct Release {
    /// The name of their folder in the cache.
    folder: &'static str,
    suite: &'static str,
    packages: &'static [&'static str],
    /// Dependencies to take from the system instead.
    left_out: &'static [&'static str],
}

/// Debian 12's packages: driver 22.43, API 1.3.
pub const OLD: Release = Release {
    folder: "bookworm",
    suite: "bookworm",
    packages: &["libze1", "intel-opencl-icd"],
    left_out: &["libc6", "libgcc-s1", "libstdc++6"],
};

/// Debian unstable's packages, with the headers and the newer C library that the driver needs.
pub const CURRENT: Release = Release {
    folder: "sid",
    suite: "sid",
    packages: &[
        "libze1",
        "libze-dev",
        "libze-intel-gpu1",
        "intel-ocloc",
        "libigc2",
        "libigdfcl2",
    ],
    left_out: &[],
};

/// Debian unstable's `spirv-val`.
pub const SPIRV_TOOLS: Release = Release {
    folder: "sid-spirv-tools",
    suite: "sid",
    packages: &["spirv-tools"],
    left_out: &[],
};

impl Release {
    /// A command that runs one of these packages' programs, with their own C library.
    pub fn command(&self, program: &str) -> Result<Command> {
        let root = self.root()?;
        let libraries = root.join("usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries);
        command.arg(root.join("usr/bin").join(program));
        Ok(command)
    }

    /// The folder that these packages are unpacked into, as if it were `/`. The first call
    /// downloads them.
    pub fn root(&self) -> Result<PathBuf> {
        let (suite, packages) = (self.suite, self.packages.join(", "));
        Ok(self.unpack_once().map_err(|error| Unavailable {
            what: format!("cannot unpack {packages} from Debian {suite}: {error:#}"),
            help: "run on x86-64 Debian, or in a container of it, with its mirror in reach".into(),
        })?)
    }

    fn unpack_once(&self) -> Result<PathBuf> {
        let folder = cache()?.join(self.folder);
        let root = folder.join("root");
        if root.exists() {
            return Ok(root);
        }
        ensure!(
            tools::is_debian() && cfg!(target_arch = "x86_64"),
            "this system is not x86-64 Debian"
        );
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        if !root.exists() {
            let packages = self.packages.join(", ");
            eprintln!("unpacking {packages} into {}", root.display());
            // The rename comes last, so an interrupted run leaves no half-filled root.
            let work = tempfile::tempdir_in(&folder)?;
            let staged = work.path().join("root");
            self.download(work.path())?;
            self.extract(&work.path().join("archives"), &staged)?;
            fs::rename(staged, &root)?;
        }
        Ok(root)
    }

    fn download(&self, work: &Path) -> Result<()> {
        fs::create_dir_all(work.join("lists/partial"))?;
        fs::create_dir_all(work.join("archives/partial"))?;
        fs::write(work.join("status"), "")?;
        let keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [{keys}] {} {} main\n", mirror()?, self.suite);
        fs::write(work.join("sources.list"), source)?;

        let apt = |arguments: &[&str]| {
            let mut apt = Command::new("apt-get");
            for (option, name) in [
                ("Etc::sourcelist", "sources.list"),
                ("State::lists", "lists"),
                ("State::status", "status"),
                ("Cache", ""),
            ] {
                apt.arg(format!("-oDir::{option}={}", work.join(name).display()));
            }
            apt.args([
                "-qq",
                "-oDir::Etc::sourceparts=-",
                "-oAPT::Sandbox::User=root",
            ]);
            apt.args(arguments);
            apt
        };
        apt(&["update"]).read()?;
        apt(&[
            "install",
            "--yes",
            "--download-only",
            "--no-install-recommends",
        ])
        .args(self.packages)
        .read()?;
        Ok(())
    }

    fn extract(&self, archives: &Path, root: &Path) -> Result<()> {
        for archive in find(archives, &["deb"])? {
            let name = archive.file_name().unwrap_or_default().to_string_lossy();
            let package = name.split('_').next().unwrap_or_default();
            if !self.left_out.contains(&package) {
                Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(&archive)
                    .arg(root)
                    .run()?;
            }
        }
        // Newer packages name it `ocloc-<version>`, and leave the link to an install script.
        let programs = root.join("usr/bin");
        for entry in fs::read_dir(&programs)? {
            let name = entry?.file_name();
            if name.to_string_lossy().starts_with("ocloc-") {
                symlink(name, programs.join("ocloc"))?;
            }
        }
        Ok(())
    }
}

/// `ZE_DRIVER_CACHE`, or else a folder in the user's cache.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let user_cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("ZE_DRIVER_CACHE").or_else(|| Some(user_cache?.join("ze-drivers")));
    let folder = folder.context("there is no home folder, and ZE_DRIVER_CACHE is not set")?;
    Ok(std::path::absolute(folder)?)
}

/// The Debian mirror that the system's apt uses.
fn mirror() -> Result<String> {
    let indexes = Command::new("apt-get")
        .args(["update", "--print-uris"])
        .read()?;
    // Of all the archives that a system may list, only Debian's own has an `-updates` suite.
    let updates = indexes
        .lines()
        .filter(|line| line.contains("-updates/InRelease"));
    let mut lines = updates.chain(indexes.lines());
    let mirror = lines.find_map(|line| Some(line.strip_prefix('\'')?.split_once("/dists/")?.0));
    Ok(mirror.context("apt has no sources")?.to_owned())
}
