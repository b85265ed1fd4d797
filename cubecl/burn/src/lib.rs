//! What the Burn examples share: a Burn device on Level Zero, and checkpoints of a model.
//!
//! Burn takes no runtime from outside CubeCL, so `cubecl-ze` poses as its ROCm backend. That is a
//! stop-gap, which `stand-in/src/lib.rs` explains.

use anyhow::{Context, Result};
use burn::backend::Cube;
use burn::module::{Module, ModuleVisitor, Param};
use burn::prelude::*;
#[cfg(feature = "fusion")]
use burn_cubecl::CubeBackend;
use cubecl_core::server::Handle;
use cubecl_ze::ZeRuntime;
use rustix::process::{Pid, Signal, kill_process};

/// Returns the default Level Zero device, as a device of Burn's.
pub fn device() -> Result<Device> {
    // Burn would panic where this returns an error.
    cubecl_ze::client()?;
    cubecl_hip::install::<ZeRuntime>();
    Ok(Device::rocm(0))
}

/// Saves a model's weights, so that they come back from [`cubecl_ze::recover`].
///
/// An optimiser makes new tensors at each step, so keep a clone of the model to go back to.
pub fn checkpoint(model: &impl Module) -> Result<()> {
    /// Holds `None` for a weight that is on no device of CubeCL's.
    struct Handles(Vec<Option<Handle>>);

    impl ModuleVisitor for Handles {
        fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
            let tensor = weight.val().try_into_primitive::<Cube>();
            // With fusion, a tensor stands for work that may not have been launched yet.
            #[cfg(feature = "fusion")]
            let tensor = tensor.map(|it| it.client.clone().resolve_tensor_float::<CubeBackend>(it));
            self.0.push(tensor.ok().map(|tensor| tensor.handle));
        }
    }

    let mut handles = Handles(Vec::new());
    model.valid().visit(&mut handles);
    let handles = Option::<Vec<_>>::from_iter(handles.0);
    let handles = handles.context("the model is on another device")?;
    Ok(cubecl_ze::checkpoint(&cubecl_ze::client()?, &handles)?)
}

/// Kills the process in which the driver runs, as a crash of the driver would.
pub fn kill_the_driver() -> Result<()> {
    let worker = cubecl_ze::runtime()?.worker_id();
    let worker = worker.and_then(|id| Pid::from_raw(id.try_into().ok()?));
    kill_process(worker.context("the driver has no worker")?, Signal::KILL)?;
    Ok(())
}

/// Restarts the driver if `error` came from its crash, and otherwise returns the error.
pub fn recover_from(error: anyhow::Error) -> Result<()> {
    let Err(crash) = cubecl_ze::runtime()?.health() else {
        return Err(error);
    };
    println!("{crash}");
    cubecl_ze::recover()?;
    println!("the driver has restarted");
    Ok(())
}
