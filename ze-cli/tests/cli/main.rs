//! The `ze` command, as its users run it.

mod doctor;
mod installations;
mod modules;
mod run;
mod setups;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// Runs `ze` in a folder of its own, which holds `saxpy.spv` and `selftest.spv`.
struct Shell {
    folder: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
    /// A command line that runs the rest of its arguments.
    wrapper: Vec<String>,
}

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn new() -> Self {
        let shell = Self {
            folder: TempDir::new().unwrap(),
            variables: vec![
                ("ZE_SAFE_CACHE", "off".into()),
                ("ZE_SAFE_DRIVER", "".into()),
            ],
            wrapper: Vec::new(),
        };
        shell.with_kernel("saxpy").with_kernel("selftest")
    }

    fn with_kernel(self, name: &str) -> Self {
        let kernels = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels");
        let name = format!("{name}.spv");
        let bytes = fs::read(kernels.join(&name)).unwrap();
        self.with_file(&name, bytes)
    }

    fn with_file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    fn with_variable(mut self, name: &'static str, value: impl AsRef<Path>) -> Self {
        self.variables.push((name, value.as_ref().into()));
        self
    }

    /// Has the folder stand for the machine's root, with an Arc A770 at this address that lacks
    /// Resizable BAR.
    fn with_small_bar(self, address: &str) -> Self {
        let resource = "0x0 0x0 0x0\n0x0 0x0 0x0\n0x4000000000 0x400fffffff 0x14220c\n";
        let files = [
            ("class", "0x030000"),
            ("vendor", "0x8086"),
            ("device", "0x56a0"),
            ("resource", resource),
        ];
        let root = self.folder.path().to_owned();
        files.iter().fold(
            self.with_variable("ZE_SAFE_SYSROOT", root),
            |shell, (name, text)| {
                shell.with_file(&format!("sys/bus/pci/devices/{address}/{name}"), text)
            },
        )
    }

    /// Runs a line whose words have no spaces.
    fn ze(&self, line: &str) -> Outcome {
        self.ze_with(line.split_whitespace())
    }

    fn ze_with(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut line = wrapper.chain([env!("CARGO_BIN_EXE_ze")]);
        let output = Command::new(line.next().unwrap())
            .args(line)
            .args(words)
            .current_dir(self.folder.path())
            .env_remove("CLICOLOR_FORCE")
            .envs(self.variables.iter().cloned())
            .output()
            .unwrap();
        Outcome {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Outcome {
    /// Checks the status, that each text was printed, and that nothing was coloured.
    #[track_caller]
    fn expect(self, status: i32, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, status, "{all}");
        assert!(!all.contains('\x1b'), "{all}");
        for text in texts {
            assert!(all.contains(text), "no {text:?} in:\n{all}");
        }
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stdout)
    }
}

/// Whether OpenCL C can be compiled here. If not, the test says that it is skipped, or fails in CI.
fn has_a_compiler() -> bool {
    let outcome = Shell::new()
        .with_file("empty.cl", "")
        .ze("inspect empty.cl");
    let missing = outcome.stderr.contains("no compiler installed");
    if missing {
        assert!(env::var_os("CI").is_none(), "{}", outcome.stderr);
        eprintln!("skipped: no OpenCL C compiler is installed");
    }
    !missing
}

#[test]
fn completions_name_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        Shell::new()
            .ze(&format!("completions {shell}"))
            .expect(0, &["selftest", "in-process"]);
    }
}

#[test]
fn a_number_that_no_device_has_is_a_wrong_call() {
    let shell = Shell::new().with_variable("ZE_SAFE_DRIVER", "cpu");
    let run = "run saxpy.spv saxpy --global 1 f32:1 in:f32:1 inout:f32:1 i32:1";
    for command in ["info", "doctor", "selftest", "build saxpy.spv", run] {
        shell
            .ze(&format!("{command} --device 99"))
            .expect(2, &["error: there is no device 99", "1: ze-cpu 1"]);
    }
}

#[test]
fn ze_serves_as_another_programs_worker() -> ze_safe::Result<()> {
    let builder = ze_isolate::Builder::new().driver(ze_safe::DriverChoice::Cpu);
    let runtime = builder.worker_program(env!("CARGO_BIN_EXE_ze")).spawn()?;
    let stream = runtime.default_device()?.context()?.stream()?;
    assert_eq!(stream.download(&stream.upload(&[7u32])?)?, [7]);
    Shell::new().ze("worker").expect(2, &["worker"]);
    Ok(())
}
