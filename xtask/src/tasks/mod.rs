//! The subcommands, each in its own file.

mod api;
mod bench;
mod bindings;
mod chaos;
mod conformance;
mod cubecl;
mod dist_test;
mod exec;
mod kernels;
mod layers;
mod setup;
mod sycl;
mod test;
mod with_card;
mod with_driver;

use crate::generated::Mode;

/// Development tasks of the workspace.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// List the public API of each library in api/
    Api(api::Args),
    /// Measure speed
    Bench(bench::Args),
    /// Regenerate ze-sys from the current Level Zero headers
    Bindings(Mode),
    /// Run a threaded workload under injected faults, kills and stops
    Chaos(chaos::Args),
    /// Run piglit's OpenCL program tests on the CPU device, or with `sycl`, dpnp's operations
    Conformance(conformance::Args),
    /// Test the CubeCL runtime and the Burn examples, which is what `test --all` adds
    Cubecl,
    /// Build and run programs outside the checkout, from the packages and from git
    DistTest(dist_test::Args),
    /// Check `ze exec` on a Python program that uses SYCL, which takes 3 GB to install
    ExecPython,
    /// Rebuild the SPIR-V of every kernel under kernels/
    Kernels(Mode),
    /// Check that no import points to a higher layer or forms a cycle
    Layers,
    /// Install the tools and unpack the drivers that the tests need
    Setup,
    /// Set up, then run every test, on the CPU device and on Intel's drivers
    Test(test::Args),
    /// Run a command on a virtual Arc card, where Intel's driver executes with no GPU
    WithCard(with_card::Args),
    /// Run a command on one of Intel's drivers, with nothing executing
    WithDriver(with_driver::Args),
}

impl Task {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Api(args) => api::run(args),
            Self::Bench(args) => args.run(),
            Self::Bindings(mode) => bindings::run(mode),
            Self::Chaos(args) => args.run(),
            Self::Conformance(args) => args.run(),
            Self::Cubecl => cubecl::run(),
            Self::DistTest(args) => args.run(),
            Self::ExecPython => exec::check_python(),
            Self::Kernels(mode) => kernels::run(mode),
            Self::Layers => layers::run(),
            Self::Setup => setup::run(),
            Self::Test(args) => args.run(),
            Self::WithCard(args) => args.run(),
            Self::WithDriver(args) => args.run(),
        }
    }
}
