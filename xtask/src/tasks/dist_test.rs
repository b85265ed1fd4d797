//! `cargo xtask dist-test`: uses the crates as a user outside this repository would.
//!
//! It builds the README's first program and the examples `survive` and `build_script` in a crate
//! outside the checkout, once from the packages and once from a git URL, and installs `ze` from its
//! package. With `--all` it does the same for the README's CubeCL program.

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
const CUBECL_EXAMPLE: &str = "cubecl/cubecl-ze/examples/saxpy.rs";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Also build the first example of cubecl-ze, which takes minutes
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        tools::install(&[CLANG, LLVM_SPIRV])?;
        let mut report = Report::new();
        let scratch = tempfile::tempdir()?;
        let outside = Outside {
            folder: scratch.path(),
            target: cargo::target_folder()?.join("dist-test"),
        };
        let packaged = report.step("cargo package", || outside.unpack_packages(&PUBLISHED, &[]));
        if let Some(patches) = packaged {
            let source = format!("version = {VERSION:?}");
            report.step("a program built from the packages", || {
                outside.try_programs("packages", &source, &patches)
            });
            report.step("cargo install ze-cli", || outside.try_install(&patches));
            if self.all {
                report.step("a CubeCL program built from the packages", || {
                    // A package has no lock file then, which could not name the unpublished crates.
                    let options = ["--manifest-path=cubecl/Cargo.toml", "--exclude-lockfile"];
                    let own = outside.unpack_packages(&["cubecl-ze"], &options)?;
                    outside.try_cubecl("cubecl-packages", &source, &[patches, own].concat())
                });
            }
        }
        let source = format!(
            "git = {}",
            quoted(&format!("file://{}", workspace_root().display()))
        );
        report.step("a program built from git's HEAD", || {
            outside.try_programs("git", &source, &[])
        });
        if self.all {
            report.step("a CubeCL program built from git's HEAD", || {
                outside.try_cubecl("cubecl-git", &source, &[])
            });
        }
        report.finish()
    }
}

/// A temporary folder outside the checkout, and a target folder that is kept between runs.
struct Outside<'a> {
    folder: &'a Path,
    target: PathBuf,
}

impl Outside<'_> {
    /// Packages the crates, and returns the settings with which cargo finds them unpacked.
    fn unpack_packages(&self, names: &[&str], options: &[&str]) -> Result<Vec<String>> {
        // The steps that follow build every package, which is all that verifying would do.
        cargo::command(&["package", "--no-verify", "--allow-dirty"])
            .args(names.iter().map(|name| format!("--package={name}")))
            .args(options)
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
        names.iter().map(unpack).collect()
    }

    fn try_programs(&self, name: &str, source: &str, patches: &[String]) -> Result<()> {
        let (root, project) = (workspace_root(), self.folder.join(name));
        fs::create_dir(&project)?;
        Command::new("cp")
            .arg("-r")
            .args(["examples", "kernels", "examples/build_script/opencl"].map(|it| root.join(it)))
            .arg(&project)
            .run()?;
        fs::write(project.join("first.rs"), readme_block("rust", "ze_safe")?)?;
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

    /// Builds and runs the README's kernel in Rust, with the dependencies that the README gives.
    fn try_cubecl(&self, name: &str, source: &str, patches: &[String]) -> Result<()> {
        let project = self.folder.join(name);
        fs::create_dir_all(project.join("src"))?;
        let program = readme_block("rust", "cubecl_ze")?;
        let example = fs::read_to_string(workspace_root().join(CUBECL_EXAMPLE))?;
        ensure!(
            example.ends_with(&program),
            "the README differs from {CUBECL_EXAMPLE}"
        );
        fs::write(project.join("src/main.rs"), program)?;
        let dependencies = readme_block("toml", "cubecl-ze")?;
        let dependencies =
            dependencies.replace(r#"path = "PATH/TO/CHECKOUT/cubecl/cubecl-ze""#, source);
        let manifest = format!("[package]\nname = \"saxpy\"\nedition = \"2024\"\n\n{dependencies}");
        fs::write(project.join("Cargo.toml"), manifest)?;
        self.cargo(&["run"])
            .args(patches)
            .env("ZE_SAFE_DRIVER", "cpu")
            .current_dir(project)
            .run()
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
            .run()?;
        super::exec::check_installed(&root.join("bin/ze"))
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

/// The README's first block of code in a language that mentions `word`.
fn readme_block(language: &str, word: &str) -> Result<String> {
    let readme = fs::read_to_string(workspace_root().join("README.md"))?;
    let mut blocks = readme.split("```");
    let block = blocks.find(|block| block.starts_with(language) && block.contains(word));
    let (_, code) = block
        .and_then(|it| it.split_once('\n'))
        .with_context(|| format!("the README has no {language} block with `{word}`"))?;
    Ok(code.into())
}

/// A TOML string, whose escapes are those of JSON.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
