//! Finds and reads the SPIR-V file.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use syn::{Error, Result};
use ze_spirv::Module;

use crate::input::Text;

/// The file's absolute path, and its module.
pub fn read(given: &Text) -> Result<(String, Module)> {
    let refuse = |message: String| Error::new(given.span, message);
    let path = resolve(given);
    let (absolute, bytes) = read_regular_file(&path).map_err(|error| {
        refuse(format!(
            "can't read `{}`: {error}\nhelp: the path is relative to this source file, as for `include_bytes!`",
            path.display()
        ))
    })?;
    let module = Module::parse(&bytes)
        .map_err(|error| refuse(format!("can't use `{}`: {error}", given.value)))?;
    if module.kernels().is_empty() {
        return Err(refuse(format!(
            "`{}` is a library, with no kernel to launch\nhelp: pass it to `ModuleBuilder::link`",
            given.value
        )));
    }
    Ok((absolute, module))
}

fn resolve(given: &Text) -> PathBuf {
    let span = given.span.unwrap();
    // A doc test has no file of its own, so use the name of the file that contains it.
    let source = span.local_file().unwrap_or_else(|| span.file().into());
    source.parent().unwrap_or(Path::new("")).join(&given.value)
}

/// Refuses a pipe or a device, because reading one might never end.
fn read_regular_file(path: &Path) -> io::Result<(String, Vec<u8>)> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let absolute = path::absolute(path)?.into_os_string().into_string();
    let absolute = absolute.map_err(|_| io::Error::other("its full path is not UTF-8"))?;
    Ok((absolute, fs::read(path)?))
}
