//! Compiles SPIR-V to a native binary, and loads that binary as a module.
//!
//! The two steps are always separate. With a worker, that lets the compiler run in a second worker,
//! where its crashes do no harm, and lets a recovery reload modules without compiling them again.

use std::sync::Arc;

use super::cached::CacheLookup;
use super::{BuildInputs, GlobalVariables, Inner, Module};
use crate::api::{Buffer, Context, NativeBinary};
use crate::core::{CallState, LoadedModule, TrackedObject};
use crate::protocol::{WaitMode, request};
use crate::toolchain::cache::Entry;
use crate::types::{CrashReport, Error, Result};

impl Module {
    /// Loads the module from the disk cache, or else compiles it and adds it to the cache.
    pub(super) async fn build(
        context: &Context,
        inputs: BuildInputs,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let call = context.shared.call(wait_mode);
        let in_process = call.session.is_in_process();
        inputs.check(in_process)?;
        let load = |Entry { binary, log }| {
            let inputs = inputs.clone();
            Self::load(&call, context, NativeBinary { inputs, binary }, log)
        };
        call.check()?;
        let (lookup, cached) = CacheLookup::find(&context.device, &inputs, in_process, wait_mode)
            .await
            .unzip();
        if let (Some(lookup), Some(entry)) = (&lookup, cached.flatten()) {
            match load(entry).await {
                Ok(module) => return Ok(module),
                // These errors don't mean that the cached binary is bad, so it stays in the cache.
                Err(error @ (Error::OutOfMemory { .. } | Error::Worker { .. })) => {
                    return Err(error);
                }
                Err(_) => lookup.clone().remove().await,
            }
        }
        let entry = compile(&call, context, &inputs).await?;
        let module = load(entry.clone()).await?;
        // Cache the binary only after it has loaded, so that one which crashes the driver is never
        // cached.
        if let Some(lookup) = lookup {
            lookup.store(entry).await;
        }
        Ok(module)
    }

    pub(crate) async fn from_binary(
        context: &Context,
        binary: &NativeBinary,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let call = context.shared.call(wait_mode);
        binary.inputs.check(call.session.is_in_process())?;
        Self::load(&call, context, binary.clone(), String::new()).await
    }

    async fn load(
        call: &CallState<'_>,
        context: &Context,
        built: NativeBinary,
        log: String,
    ) -> Result<Self> {
        if built.inputs.modules().any(|it| it.requirements().printf) {
            context.shared.runtime.connector.expect_output();
        }
        let (device, binary) = (context.device.id, &*built.binary);
        let request = |id| request::LoadModule {
            id,
            context: context.shared.id,
            device,
            binary,
        };
        let (id_guard, mut names) = call
            .create(request)
            .await
            .map_err(|it| describe_build_error(it, context, &built.inputs))?;
        // Only a kernel whose signature is in the SPIR-V can be launched, so leave out the internal
        // kernels that Intel's compiler adds.
        let declared: std::collections::HashSet<_> =
            built.inputs.kernels().map(|kernel| &kernel.name).collect();
        names.retain(|name| declared.contains(name));
        let loaded = LoadedModule {
            device,
            binary: Arc::clone(&built.binary),
            kernels: Vec::new(),
        };
        let variables = match built.inputs.has_global_variables() {
            true => Some(GlobalVariables {
                generation: call.session.generation,
                proxy: Buffer::allocate(context, 1, true, call.wait_mode).await?,
            }),
            false => None,
        };
        let id = call
            .lock()?
            .adopt(id_guard, TrackedObject::Module(Box::new(loaded)));
        Ok(Self(Arc::new(Inner {
            context: context.clone(),
            id,
            variables,
            built,
            log,
            names,
            kernels: Default::default(),
            for_large_buffers: Default::default(),
        })))
    }
}

/// Compiles a native binary. If the compiler fails, the error gets a description of the build and a
/// diagnosis, unless the session itself has failed.
async fn compile(call: &CallState<'_>, context: &Context, inputs: &BuildInputs) -> Result<Entry> {
    call.check()?;
    let (session, device) = (&call.session, &context.device);
    let built = session.compile(inputs.request(device.id), call.wait_mode);
    match built.await {
        Ok(request::BuildOutput { binary, log }) => Ok(Entry {
            binary: binary.into(),
            log,
        }),
        Err(error) => {
            call.check()?;
            let modules: Vec<_> = inputs.modules().collect();
            let what = format!("build of {}", inputs.describe(device.name()));
            let driver = device.driver();
            let properties = Some((driver.properties(), device.properties()));
            let during = |report: &mut CrashReport| report.during = Some(what);
            let error = session.health.explain(error, properties, &modules, during);
            Err(describe_build_error(error, context, inputs))
        }
    }
}

/// Adds the module's description to an [`Error::Build`], and removes repetitions from its log.
fn describe_build_error(mut error: Error, context: &Context, inputs: &BuildInputs) -> Error {
    if let Error::Build { what, log, .. } = &mut error {
        *what = inputs.describe(context.device.name());
        // Intel's compiler repeats its message for each instruction at fault.
        let mut messages: Vec<_> = log.split("\n\n").map(|it| it.trim_matches('\n')).collect();
        messages.dedup();
        *log = messages.join("\n\n");
    }
    error
}
