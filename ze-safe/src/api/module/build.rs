//! From SPIR-V to a native binary, and from there to a loaded module.
//!
//! The two steps are separate in every mode. With a worker, that lets another process take the
//! compiler's crashes, and lets a recovery skip the compiler.

use std::sync::Arc;

use super::cached::CacheLookup;
use super::{Inner, Module, Recipe, Variables};
use crate::api::{Buffer, Context, NativeBinary};
use crate::core::{CallState, LoadedModule, TrackedObject};
use crate::protocol::{WaitMode, request};
use crate::toolchain::cache::Entry;
use crate::types::{CrashReport, Error, Result};

impl Module {
    pub(super) async fn build(
        context: &Context,
        recipe: Recipe,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let call = context.shared.call(wait_mode);
        let in_process = call.session.is_in_process();
        recipe.check(in_process)?;
        let load = |Entry { binary, log }| {
            let recipe = recipe.clone();
            Self::load(&call, context, NativeBinary { recipe, binary }, log)
        };
        call.check()?;
        let (slot, cached) = CacheLookup::find(&context.device, &recipe, in_process, wait_mode)
            .await
            .unzip();
        if let (Some(slot), Some(entry)) = (&slot, cached.flatten()) {
            match load(entry).await {
                Ok(module) => return Ok(module),
                // These say nothing against the binary.
                Err(error @ (Error::OutOfMemory { .. } | Error::Worker { .. })) => {
                    return Err(error);
                }
                Err(_) => slot.clone().clear().await,
            }
        }
        let entry = compile(&call, context, &recipe).await?;
        let module = load(entry.clone()).await?;
        // Only now, so that a binary which crashes the driver is never kept.
        if let Some(slot) = slot {
            slot.fill(entry).await;
        }
        Ok(module)
    }

    pub(crate) async fn from_binary(
        context: &Context,
        binary: &NativeBinary,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let call = context.shared.call(wait_mode);
        binary.recipe.check(call.session.is_in_process())?;
        Self::load(&call, context, binary.clone(), String::new()).await
    }

    async fn load(
        call: &CallState<'_>,
        context: &Context,
        built: NativeBinary,
        log: String,
    ) -> Result<Self> {
        if built.recipe.modules().any(|it| it.requirements().printf) {
            context.shared.runtime.connector.expect_output();
        }
        let (device, binary) = (context.device.id, &*built.binary);
        let request = |id| request::LoadModule {
            id,
            context: context.shared.id,
            device,
            binary,
        };
        let (owned, mut names) = call
            .create(request)
            .await
            .map_err(|it| name_module(it, context, &built.recipe))?;
        // Only a kernel with a signature can be launched. Intel's compiler adds some of its own.
        let signed: std::collections::HashSet<_> =
            built.recipe.kernels().map(|kernel| &kernel.name).collect();
        names.retain(|name| signed.contains(name));
        let loaded = LoadedModule {
            device,
            binary: Arc::clone(&built.binary),
            kernels: Vec::new(),
        };
        let variables = match built.recipe.has_state() {
            true => Some(Variables {
                generation: call.session.generation,
                proxy: Buffer::allocate(context, 1, true, call.wait_mode).await?,
            }),
            false => None,
        };
        let id = call
            .lock()?
            .adopt(owned, TrackedObject::Module(Box::new(loaded)));
        Ok(Self(Arc::new(Inner {
            context: context.clone(),
            id,
            variables,
            built,
            log,
            names,
            kernels: Default::default(),
            wide: Default::default(),
        })))
    }
}

async fn compile(call: &CallState<'_>, context: &Context, recipe: &Recipe) -> Result<Entry> {
    call.check()?;
    let built = call
        .session
        .request(recipe.request(context.device.id), call.wait_mode)
        .await;
    let entry = built.map(|request::BuildOutput { binary, log }| Entry {
        binary: binary.into(),
        log,
    });
    entry.map_err(|error| match call.check() {
        Err(first) => first,
        Ok(()) => {
            let (device, modules) = (&context.device, recipe.modules().collect::<Vec<_>>());
            let what = format!("build of {}", recipe.describe(device.name()));
            let driver = device.driver();
            let subject = Some((driver.properties(), device.properties()));
            let during = |report: &mut CrashReport| report.during = Some(what);
            let error = call
                .session
                .health
                .explain(error, subject, &modules, during);
            name_module(error, context, recipe)
        }
    })
}

fn name_module(mut error: Error, context: &Context, recipe: &Recipe) -> Error {
    if let Error::Build { what, log, .. } = &mut error {
        *what = recipe.describe(context.device.name());
        // Intel's compiler repeats its message for each instruction at fault.
        let mut messages: Vec<_> = log.split("\n\n").map(|it| it.trim_matches('\n')).collect();
        messages.dedup();
        *log = messages.join("\n\n");
    }
    error
}
