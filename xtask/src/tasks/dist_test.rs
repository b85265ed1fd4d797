//! `cargo xtask dist-test`: uses the crates as a user outside this repository would.
//!
//! It builds the README's first program and the examples `survive` and `build_script` in a crate
//! outside the checkout, once from the packages and once from a git URL, and installs `ze` from its package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::drivers::Setup;
use crate::process::Run;
use crate::report::Report;
use crate::tools::{self, CLANG, LLVM_SPIRV};
use crate::{cargo, workspace_root};

const PUBLISHED: [&str; 8] = [
    "ze-sys",
    "ze-spirv",
    "ze-compile",
    "ze-cpu",
    "ze-safe",
    "ze-isolate",
    "ze-macros",
    "ze-cli",
];
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> Result<()> {
    tools::install(&[CLANG, LLVM_SPIRV])?;
    let mut report = Report::new();
    let scratch = tempfile::tempdir()?;
    let outside = Outside {
        folder: scratch.path(),
        target: cargo::target_folder()?.join("dist-test"),
    };
    if let Some(patches) = report.step("cargo package", || outside.unpack_packages()) {
        let source = format!("version = {VERSION:?}");
        report.step("a program built from the packages", || {
            outside.try_programs("packages", &source, &patches)
        });
        report.step("cargo install ze-cli", || outside.try_install(&patches));
    }
    let source = format!(
        "git = {}",
        quoted(&format!("file://{}", workspace_root().display()))
    );
    report.step("a program built from git's HEAD", || {
        outside.try_programs("git", &source, &[])
    });
    report.finish()
}

/// A temporary folder outside the checkout, and a target folder that is kept between runs.
struct Outside<'a> {
    folder: &'a Path,
    target: PathBuf,
}

impl Outside<'_> {
    /// Packages the crates, and returns the settings with which cargo finds them unpacked.
    fn unpack_packages(&self) -> Result<Vec<String>> {
        // The steps that follow build every package, which is all that verifying would do.
        cargo::command(&["package", "--no-verify", "--allow-dirty"])
            .args(PUBLISHED.map(|name| format!("--package={name}")))
            .env("CARGO_TARGET_DIR", &self.target)
            .run()?;
        let unpack = |name| {
            let archive = self.target.join(format!("package/{name}-{VERSION}.crate"));
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(self.folder)
                .run()?;
            let package = self.folder.join(format!("{name}-{VERSION}"));
            for file in ["LICENSE-MIT", "LICENSE-APACHE", "README.md"] {
                ensure!(
                    package.join(file).is_file(),
                    "the package of {name} lacks {file}"
                );
            }
            Ok(format!(
                "--config=patch.crates-io.{name}.path={}",
                quoted(&package.to_string_lossy())
            ))
        };
        PUBLISHED.into_iter().map(unpack).collect()
    }

    fn try_programs(&self, name: &str, source: &str, patches: &[String]) -> Result<()> {
        let (root, project) = (workspace_root(), self.folder.join(name));
        fs::create_dir(&project)?;
        Command::new("cp")
            .arg("-r")
            .args(["examples", "kernels", "examples/build_script/opencl"].map(|it| root.join(it)))
            .arg(&project)
            .run()?;
        fs::write(project.join("first.rs"), first_program()?)?;
        let manifest = format!(
            r#"[package]
name = "stranger"
edition = "2024"
autoexamples = false
build = "examples/build_script/build.rs"

[[bin]]
name = "first"
path = "first.rs"

[[bin]]
name = "survive"
path = "examples/survive.rs"

[[bin]]
name = "curves"
path = "examples/build_script/src/main.rs"

[build-dependencies]
ze-compile = {{ {source} }}

[dependencies]
rustix = {{ version = "1", features = ["process"] }}
ze-isolate = {{ {source} }}
ze-macros = {{ {source} }}
ze-safe = {{ {source} }}
"#
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        self.cargo(&["build"])
            .args(patches)
            .current_dir(project)
            .run()?;

        let [first, survive] = ["debug/first", "debug/survive"].map(|it| self.target.join(it));
        Command::new(&first).env("ZE_SAFE_DRIVER", "cpu").run()?;
        let curves = self.target.join("debug/curves");
        Command::new(curves).env("ZE_SAFE_DRIVER", "cpu").run()?;
        let story = Command::new(survive).env("ZE_SAFE_DRIVER", "cpu").read()?;
        ensure!(
            story.contains("crashed with SIGBUS"),
            "`survive` met no crash:\n{story}"
        );

        let refused = Setup::NoLoader
            .command(&first)?
            .env_remove("ZE_SAFE_DRIVER")
            .output()?;
        let message = String::from_utf8_lossy(&refused.stderr);
        ensure!(
            message.contains("no Level Zero device"),
            "with no GPU, the first program said:\n{message}"
        );
        Ok(())
    }

    fn try_install(&self, patches: &[String]) -> Result<()> {
        let package = self.folder.join(format!("ze-cli-{VERSION}"));
        let root = self.folder.join("installed");
        self.cargo(&["install", "--debug", "--path"])
            .arg(package)
            .arg("--root")
            .arg(&root)
            .args(patches)
            .run()?;
        Command::new(root.join("bin/ze"))
            .args(["selftest", "--device", "cpu"])
            .run()
    }

    /// A cargo that sees none of the checkout's settings.
    fn cargo(&self, arguments: &[&str]) -> Command {
        let mut command = cargo::command(arguments);
        command
            .current_dir(self.folder)
            .env("CARGO_TARGET_DIR", &self.target)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        command
    }
}

fn first_program() -> Result<String> {
    let readme = fs::read_to_string(workspace_root().join("README.md"))?;
    let block = readme.split("```").find(|block| block.starts_with("rust"));
    let (_, program) = block
        .and_then(|it| it.split_once('\n'))
        .context("the README has no Rust program")?;
    Ok(program.into())
}

/// A TOML string, whose escapes are those of JSON.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
