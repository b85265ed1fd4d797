//! Compiles a folder of kernels for cargo.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs, io};

use crate::compile::{Options, compile_file};
use crate::error::{Error, Failure, Result};
use crate::target::Target;
use crate::{flags, includes, toolchain};

/// The output folders that this process has filled. A second build would replace their kernels.
static FILLED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Compiles each `.cl` file of a folder to a `.spv` file, in the folder of the same name in
/// `OUT_DIR`, and removes any other `.spv` file from there. Files in subfolders are not compiled, so
/// those can hold shared code.
///
/// Cargo runs the build script again when the folder changes, or any file that a kernel includes.
///
/// ```no_run
/// ze_compile::Build::new("kernels")
///     .flags("-DTILE=16 -I include")
///     .device("a770")
///     .run()?;
/// # Ok::<(), ze_compile::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until `run` is called"]
pub struct Build {
    folder: PathBuf,
    flags: String,
    device: Option<String>,
}

impl Build {
    /// Starts a build of `folder`, whose path is relative to the package's `Cargo.toml`.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self {
            folder: folder.as_ref().to_owned(),
            flags: String::new(),
            device: None,
        }
    }

    /// Adds flags for the compiler, which are split and quoted as in a shell. The language is
    /// OpenCL C 2.0 unless a flag says otherwise.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags = format!("{} {flags}", self.flags);
        self
    }

    /// Compiles for one kind of device: `cpu` for the CPU device, an Arc card such as `a770` or
    /// `b580`, or an Intel GPU's PCI device id such as `0x7d55`.
    ///
    /// The source then sees that device's extension and feature macros, and `0.1` is a `float` if
    /// the device has no `double`. With no device, the source may use `double`.
    pub fn device(mut self, name: &str) -> Self {
        self.device = Some(name.to_owned());
        self
    }

    /// Compiles the kernels, and tells cargo which files to watch.
    ///
    /// # Errors
    /// If a kernel doesn't compile, no compiler is installed, the folder has no `.cl` file, an
    /// earlier build has filled the same output folder, or this is not a build script.
    pub fn run(self) -> Result<(), Error> {
        let out_dir = env::var_os("OUT_DIR").ok_or_else(|| {
            Error(Failure::invalid(
                "OUT_DIR is not set",
                "call this from `build.rs`",
            ))
        })?;
        let inputs = self.compile_into(out_dir.as_ref()).map_err(Error)?;
        println!("cargo::rerun-if-env-changed={}", toolchain::VARIABLE);
        for input in inputs {
            println!("cargo::rerun-if-changed={}", input.display());
        }
        Ok(())
    }

    /// Returns the files and folders that the outputs depend on.
    pub(crate) fn compile_into(&self, out_dir: &Path) -> Result<BTreeSet<PathBuf>> {
        let options = Options {
            target: self.device.as_deref().map(Target::named).transpose()?,
            ..self.flags.as_str().into()
        };
        let sources = files_in(&self.folder, "cl")?;
        if sources.is_empty() {
            let error = io::Error::other("it has no `.cl` file");
            return Err(Failure::file(&self.folder, error));
        }
        // Leaving out `..` and the root keeps the outputs inside `OUT_DIR`.
        let parts = self.folder.components();
        let output = out_dir.join(PathBuf::from_iter(
            parts.filter(|it| matches!(it, Component::Normal(_))),
        ));
        let filled = || FILLED.lock().unwrap_or_else(PoisonError::into_inner);
        if filled().contains(&output) {
            return Err(Failure::invalid(
                format!("an earlier build has already filled {}", output.display()),
                "give each build a folder with a name of its own; a kernel can `#include` one \
                 from another folder",
            ));
        }
        fs::create_dir_all(&output).map_err(|error| Failure::file(&output, error))?;
        // Otherwise a program could go on using a kernel whose source has been deleted.
        for stale in files_in(&output, "spv")? {
            fs::remove_file(&stale).map_err(|error| Failure::file(&stale, error))?;
        }

        let (flags, mut inputs) = (flags::parse(&self.flags)?, BTreeSet::new());
        for source in sources {
            let spirv = compile_file(&source, &options)?;
            let file = output.join(source.with_extension("spv").file_name().unwrap_or_default());
            // This refuses two sources with one output, such as `a.cl` and `a.CL`.
            let written = File::create_new(&file).and_then(|mut it| it.write_all(&spirv));
            written.map_err(|error| Failure::file(&file, error))?;
            includes::collect(&source, &flags, &mut inputs);
        }
        // Watching the folder itself finds new kernels.
        inputs.insert(self.folder.clone());
        filled().push(output);
        Ok(inputs)
    }
}

/// The files of a folder that have this extension, in order of name. Hidden files, such as an
/// editor's, are left out.
fn files_in(folder: &Path, extension: &str) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder).map_err(|error| Failure::file(folder, error))? {
        let entry = entry.map_err(|error| Failure::file(folder, error))?;
        let (file, name) = (entry.path(), entry.file_name());
        if file
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case(extension))
            && !name.as_encoded_bytes().starts_with(b".")
            && !file.is_dir()
        {
            files.insert(file);
        }
    }
    Ok(files)
}
