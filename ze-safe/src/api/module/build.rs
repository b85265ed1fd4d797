//! Compiles SPIR-V to a native binary, and loads that binary as a module.
//!
//! The two steps are always separate. With a worker, that lets the compiler run in a second worker,
//! where its crashes do no harm, and lets a recovery reload modules without compiling them again.

use std::sync::Arc;

use ze_sys::{ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, ze_result_t};

use super::cached::CacheLookup;
use super::capture::BuildCapture;
use super::{BuildInputs, GlobalVariables, Inner, Module};
use crate::api::{Buffer, Context, NativeBinary};
use crate::core::{CallState, LoadedModule, TrackedObject};
use crate::protocol::{WaitMode, request};
use crate::report::diagnosis::{Evidence, notify};
use crate::report::modules::without_repetitions;
use crate::toolchain::cache::Entry;
use crate::types::{CrashReport, Error, Result};

impl Module {
    /// Loads the module from the disk cache, or else compiles it and adds it to the cache.
    pub(super) async fn build(
        context: &Context,
        inputs: BuildInputs,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let call = context.shared.begin_call(wait_mode);
        let in_process = call.session.is_in_process();
        inputs.check(in_process)?;
        let load = |Entry { binary, log }| {
            let inputs = inputs.clone();
            Self::load(&call, context, NativeBinary { inputs, binary }, Some(log))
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
        let capture = BuildCapture::new(context, &call.session, &inputs);
        let _unfinished = capture.as_ref().map(BuildCapture::in_case_the_process_dies);
        let save = |mut error| {
            capture.iter().for_each(|it| it.save(&mut error, None));
            error
        };
        let entry = compile(&call, context, &inputs).await.map_err(save)?;
        let module = load(entry.clone()).await.map_err(save)?;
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
        let call = context.shared.begin_call(wait_mode);
        binary.inputs.check(call.session.is_in_process())?;
        Self::load(&call, context, binary.clone(), None).await
    }

    /// `log` is that of the build, and `None` if the user has supplied the binary.
    async fn load(
        call: &CallState<'_>,
        context: &Context,
        built: NativeBinary,
        log: Option<String>,
    ) -> Result<Self> {
        let prints = built.inputs.prints();
        if prints {
            context.shared.runtime.connector.note_may_print();
        }
        let (device, binary) = (context.device.id, &*built.binary);
        let capture = BuildCapture::new(context, &call.session, &built.inputs);
        let origin = capture.map(|it| it.origin(log.is_none()));
        let request = |id| {
            let context = context.shared.id;
            if let (Some(capture), Some(origin)) = (&call.session.capture, &origin) {
                capture.note_module(id, context, origin);
            }
            request::LoadModule {
                id,
                context,
                device,
                prints,
                binary,
            }
        };
        let span = call.profile("load", || built.inputs.describe(context.device.name()));
        let created = call.create(request).await;
        drop(span);
        let (id_guard, mut names) = created.map_err(|error| match error {
            Error::Build { .. } => explain(error, call, context, &built.inputs),
            other => other,
        })?;
        warn_of_wrong_widths(&built.inputs);
        // Only a kernel whose signature is in the SPIR-V can be launched, so leave out the internal
        // kernels that Intel's compiler adds.
        let declared: std::collections::HashSet<_> =
            built.inputs.kernels().map(|kernel| &kernel.name).collect();
        names.retain(|name| declared.contains(name));
        let loaded = LoadedModule {
            device,
            binary: Arc::clone(&built.binary),
            prints,
            kernels: Vec::new(),
            origin,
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
            log: log.unwrap_or_default(),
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
    let _profile_timer = call.profile("build", || inputs.describe(device.name()));
    let built = session.compile(inputs.request(device.id), call.wait_mode);
    match built.await {
        Ok(request::BuildOutput { binary, log }) => Ok(Entry {
            binary: binary.into(),
            log,
        }),
        Err(error) => {
            call.check()?;
            Err(explain(error, call, context, inputs))
        }
    }
}

/// Adds the description of a build and a diagnosis to its error, and removes repetitions from its
/// log.
fn explain(error: Error, call: &CallState<'_>, context: &Context, inputs: &BuildInputs) -> Error {
    let (device, driver) = (&context.device, context.device.driver());
    let modules: Vec<_> = inputs.modules().collect();
    let what = format!("build of {}", inputs.describe(device.name()));
    let properties = Some((driver.properties(), device.properties()));
    let during = |report: &mut CrashReport| report.during = Some(what);
    let mut error = (call.session.health).explain(error, properties, &modules, during);
    if let Error::Build { what, log, .. } = &mut error {
        *what = inputs.describe(context.device.name());
        *log = without_repetitions(log);
    }
    error
}

/// Turns a driver's refusal to create a kernel into [`Error::Build`] if the kernel itself is the
/// reason, as when it needs more than the device has.
pub(super) fn explain_refused_kernel(error: Error, module: &Module, name: &str) -> Error {
    let (log, is_rejected) = match &error {
        Error::OutOfMemory { detail } => (detail.clone(), false),
        Error::Driver { code, detail, .. } if *code == ZE_RESULT_ERROR_MODULE_BUILD_FAILURE.0 => {
            (detail.clone(), true)
        }
        Error::Driver { call, code, .. } => (
            format!("{call} failed with {:?}", ze_result_t(*code)),
            false,
        ),
        _ => return error,
    };
    let (device, driver) = (&module.0.context.device, module.0.context.device.driver());
    let modules: Vec<_> = module.0.built.inputs.modules().collect();
    let subject = (driver.properties(), device.properties());
    let diagnoses = Evidence::diagnose_kernel(subject, &modules, name, &log);
    if diagnoses.is_empty() && !is_rejected {
        return error;
    }
    let what = format!("the kernel `{name}` for {}", device.name());
    let mut error = Error::Build {
        what,
        log,
        diagnoses,
        capture: None,
    };
    let (context, inputs) = (&module.0.context, &module.0.built.inputs);
    if let Some(capture) = BuildCapture::new(context, &context.session(), inputs) {
        capture.save(&mut error, Some(name));
    }
    error
}

/// Intel's compiler builds some such modules with no complaint, and to wrong code.
fn warn_of_wrong_widths(inputs: &BuildInputs) {
    for name in inputs
        .modules()
        .flat_map(|it| &it.requirements().wrong_width_built_ins)
    {
        notify(&format!(
            "a module's built-in {name} has integers of the wrong width, so its kernels may compute \
             wrong values"
        ));
    }
}
