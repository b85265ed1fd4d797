//! `ze build`.

use std::fmt::{self, Display};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use ze_safe::__private::Bytes;

use crate::device::DeviceOption;
use crate::failure::{Failure, InputError};
use crate::module::{BuildFlags, ModuleFile};
use crate::output::{Output, SUCCESS, list, table, warn};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    module: ModuleFile,
    /// Save the native binary, as `NativeBinary::parse` reads it; or, if OUT ends in `.spv`, the
    /// SPIR-V
    #[arg(short, long = "output", value_name = "OUT")]
    out: Option<PathBuf>,
    /// Save only the driver's own binary, for other programs
    #[arg(long, requires = "out")]
    raw: bool,
    #[command(flatten)]
    target: DeviceOption,
    #[command(flatten)]
    flags: BuildFlags,
}

#[derive(Serialize)]
struct Report<'a> {
    device: &'a str,
    kernels: Vec<&'a str>,
    /// The size of the driver's binary.
    bytes: u64,
    log: &'a str,
    output: Option<String>,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let is_input = |out: &Path| is_same_file(out, &self.module.file);
        if self.out.as_deref().is_some_and(is_input) {
            return Err(InputError::new("OUT is the input file", "give `-o` another path").into());
        }
        let open = || self.target.pick(&self.target.builder()?.spawn()?);
        let (spirv, device) = self.module.load_for(open)?;
        let module = self.flags.build(&device.context()?, &spirv)?;
        for name in spirv.kernel_names() {
            if !module.kernel_names().any(|built| built == name) {
                warn(format_args!(
                    "the SPIR-V has the kernel `{name}`, but the driver's build dropped it"
                ));
            } else {
                // A driver checks some of a kernel's needs only when the kernel is created.
                match module.kernel(name) {
                    Err(error) if error.report().is_some() => return Err(error.into()),
                    Err(error) => warn(error),
                    Ok(_) => {}
                }
            }
        }
        let binary = module.native_binary();
        if let Some(out) = &self.out {
            let written = match out.extension() {
                _ if self.raw => fs::write(out, binary.driver_binary()),
                Some(it) if it.eq_ignore_ascii_case("spv") => fs::write(out, spirv.as_bytes()),
                _ => fs::write(out, binary.to_bytes()),
            };
            written.map_err(|error| {
                InputError::new(
                    format!("could not write {}: {error}", out.display()),
                    "give `-o` another path",
                )
            })?;
        }
        output.report(&Report {
            device: device.name(),
            kernels: module.kernel_names().collect(),
            bytes: binary.driver_binary().len() as u64,
            log: module.build_log().trim(),
            output: self.out.as_ref().map(|out| out.display().to_string()),
        })
    }
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    identity(first).is_some_and(|it| Some(it) == identity(second))
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{SUCCESS}built{SUCCESS:#} {} for {}",
            Bytes(self.bytes),
            self.device
        )?;
        let mut rows = vec![("kernels", list(&self.kernels))];
        rows.extend(self.log.lines().map(|line| ("log", line.to_owned())));
        rows.push(("saved as", list(&self.output)));
        table(f, &rows)
    }
}
