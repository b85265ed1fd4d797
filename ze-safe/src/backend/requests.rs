//! Passes each request to its context. A slow request, such as a build, runs on a thread of its
//! own.

#![allow(unsafe_code, reason = "SPIR-V and native binaries have to be trusted")]

use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::LocalBackend;
use super::context::LocalContext;
use super::ffi::{self, Device, Module, SpirvInput};
use super::threads::ObserverHandle;
use crate::protocol::request::{BuildOutput, Compile};
use crate::protocol::{Reply, Request, Responder, WaitMode};
use crate::report::Activity;
use crate::types::{Error, Id, Result};

impl LocalBackend {
    /// Carries out a request, and replies either at once or later from another thread.
    ///
    /// # Safety
    /// As for [`Backend::request`](crate::protocol::Backend::request).
    #[inline]
    pub(super) unsafe fn route(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        let activity = request.activity();
        let reply = match request {
            Request::Wait(it) => match self.context_of(it.point.timeline) {
                Ok(context) => return context.wait(it, wait_mode, responder),
                Err(error) => Err(error),
            },
            Request::WaitForProgress(it) => match self.context_of(it.point.timeline) {
                Ok(context) => return context.wait_for_progress(it.point, wait_mode, responder),
                Err(error) => Err(error),
            },
            Request::Download(it) => match self.context_of(it.at.timeline) {
                Ok(context) => return context.download(it, wait_mode, activity, responder),
                Err(error) => Err(error),
            },
            Request::Compile(it) => {
                // SAFETY: the protocol allows only trusted kernels in this process.
                let job = unsafe { self.compile(it, activity) };
                return self.in_background(activity, responder, job, Reply::Compile);
            }
            Request::LoadModule(it) => {
                let job = self.create(it.id, it.context, |context| {
                    let device = Arc::clone(self.device(it.device)?);
                    context.lock()?.may_print |= it.prints;
                    // SAFETY: the protocol allows only trusted kernels in this process.
                    unsafe { Arc::clone(context).load_module(it.id, device, it.binary.to_vec()) }
                });
                return self.in_background(activity, responder, job, Reply::LoadModule);
            }
            Request::ReadTelemetry(it) => {
                let job = self.device(it.device).cloned().and_then(|device| {
                    let annotate_and_detect_device_loss = move |device: &Device, it| {
                        device.annotate_and_detect_device_loss(it, activity, None)
                    };
                    device
                        .start_sysman()
                        .map_err(|it| annotate_and_detect_device_loss(&device, it))?;
                    Ok(move || {
                        device
                            .telemetry()
                            .map_err(|it| annotate_and_detect_device_loss(&device, it))
                    })
                });
                let reply = |it| Reply::ReadTelemetry(Box::new(it));
                return self.in_background(activity, responder, job, reply);
            }
            // The threads that close the contexts report their own activity and progress to the
            // observer, so the thread that waits for them reports none.
            Request::AwaitClosedContexts(_) => {
                let job = Ok(self.await_closed_contexts());
                return self.in_background(
                    Activity::default(),
                    responder,
                    job,
                    Reply::AwaitClosedContexts,
                );
            }
            Request::ListDevices(_) => {
                let inventory = Box::new(self.inventory.clone());
                self.health.check().map(|()| Reply::ListDevices(inventory))
            }
            Request::CreateContext(it) => self.device(it.device).and_then(|device| {
                let raw = ffi::Context::new(device);
                let raw = raw.map_err(|error| {
                    device.annotate_and_detect_device_loss(error, activity, None)
                })?;
                let vacant =
                    || LocalContext::vacant(&self.options, &self.health, &self.watched_contexts);
                self.registry
                    .add_context(it.id, vacant, |context| context.open(it.id, raw));
                let is_on = self.is_profiling.lock();
                (self.context_of(it.id)?).set_profiling(*is_on, &self.uncollected_profile_times);
                Ok(Reply::CreateContext(()))
            }),
            Request::CreateTimeline(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                context
                    .create_timeline(it, device)
                    .map(Reply::CreateTimeline)
            }),
            Request::Allocate(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                context.allocate(it, device, activity).map(Reply::Allocate)
            }),
            Request::Reserve(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                context.reserve(it, device, activity).map(Reply::Reserve)
            }),
            Request::AllocateExportable(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                let allocate = |raw: &_| ffi::dma_buf::allocate_exportable(raw, device, it.len);
                (context.add_dma_buf(it.id, activity, allocate)).map(Reply::AllocateExportable)
            }),
            Request::Import(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                let import =
                    |raw: &_| Ok((ffi::dma_buf::import(raw, device, &it.file, it.len)?, ()));
                (context.add_dma_buf(it.id, activity, import)).map(Reply::Import)
            }),
            Request::MapMemory(it) => self.context_of(it.allocation).and_then(|context| {
                // SAFETY: the sender of a request guarantees what it documents.
                unsafe { context.map_memory(it, activity) }.map(Reply::MapMemory)
            }),
            Request::CreateKernel(it) => self.create(it.id, it.module, |context| {
                context.create_kernel(it).map(Reply::CreateKernel)
            }),
            Request::CreateList(it) => self.create(it.id, it.context, |context| {
                let device = self.device(it.device)?;
                context.create_list(it, device).map(Reply::CreateList)
            }),
            Request::SetResidency(it) => self.context_of(it.span.allocation).and_then(|context| {
                let device = self.device(it.device)?;
                context.set_residency(it, device).map(Reply::SetResidency)
            }),
            Request::SuggestGroupSize(it) => (self.context_of(it.kernel))
                .and_then(|context| context.suggest_group_size(it).map(Reply::SuggestGroupSize)),
            Request::ReserveEvents(it) => (self.context_of(it.context))
                .and_then(|context| context.reserve_events(it.count).map(Reply::ReserveEvents)),
            Request::Poll(it) => self.context_of(it.point.timeline).and_then(|context| {
                let reached = context.poll(it.point, activity)?;
                self.health.check().map(|()| Reply::Poll(reached))
            }),
            Request::CheckPoison(it) => (self.context_of(it.span.allocation))
                .and_then(|context| context.map(it.span).map(|_| Reply::CheckPoison(()))),
            Request::CheckProfiling(_) => self.check_profiling(activity).map(Reply::CheckProfiling),
            Request::SetProfiling(it) => {
                let mut is_on = self.is_profiling.lock();
                *is_on = it.is_on;
                let contexts = self.registry.contexts();
                contexts.for_each(|context| {
                    context.set_profiling(*is_on, &self.uncollected_profile_times)
                });
                // The next profile must not inherit what an earlier one has left uncollected.
                if !it.is_on {
                    self.uncollected_profile_times.take();
                }
                Ok(Reply::SetProfiling(()))
            }
            Request::LabelTimeline(it) => (self.context_of(it.id))
                .and_then(|context| context.label_timeline(it.id, it.label))
                .map(Reply::LabelTimeline),
            Request::CollectTimes(it) => {
                let unfinished = self
                    .registry
                    .contexts()
                    .map(|context| context.read_times(it.skips_busy_contexts) as u64)
                    .sum();
                let mut times = Box::new(self.uncollected_profile_times.take());
                times.unfinished = unfinished;
                Ok(Reply::CollectTimes(times))
            }
            Request::TakeRawOutput(it) => self.context_of(it.output).and_then(|context| {
                let bytes = context.lock()?.objects.raw_output(it.output)?.take();
                Ok(Reply::TakeRawOutput(bytes.into()))
            }),
            Request::ReadTimer(it) => (self.context_of(it.timer))
                .and_then(|context| context.elapsed(it.timer).map(Reply::ReadTimer)),
        };
        responder(reply);
    }

    fn check_profiling(&self, activity: Activity) -> Result<()> {
        self.health.check()?;
        let check = |device: &Arc<Device>| {
            let clocks = device.read_clocks().map(drop);
            clocks.map_err(|error| device.annotate_and_detect_device_loss(error, activity, None))
        };
        let checks = self.devices.iter().map(check);
        checks.reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Creates an object in the context that `existing` belongs to, and registers its id.
    fn create<T>(
        &self,
        id: Id,
        existing: Id,
        create: impl FnOnce(&Arc<LocalContext>) -> Result<T>,
    ) -> Result<T> {
        let created = create(self.context_of(existing)?)?;
        self.registry.add(id, existing);
        Ok(created)
    }

    /// Returns a job that builds a native binary.
    ///
    /// # Safety
    /// As for [`Module::build`].
    unsafe fn compile(
        &self,
        compile: &Compile<'_>,
        activity: Activity,
    ) -> Result<impl FnOnce() -> Result<BuildOutput> + use<>> {
        let device = Arc::clone(self.device(compile.device)?);
        let flags = CString::new(compile.flags)
            .map_err(|_| Error::invalid("the build flags contain a NUL character", "remove it"))?;
        let sources = compile.sources.iter();
        let inputs: Vec<_> = sources
            .map(|source| SpirvInput::new(source.spirv, &source.constants))
            .collect();
        let build = move |device: &Arc<Device>| {
            // The build uses a temporary context, so that it works in a backend that has no
            // context.
            let context = ffi::Context::new(device)?;
            // SAFETY: the caller of `compile` guarantees that the sources are trusted.
            let (module, log) = unsafe { Module::build(&context, device, &inputs, &flags) }?;
            module.binary().map(|binary| BuildOutput { binary, log })
        };
        Ok(move || {
            build(&device)
                .map_err(|error| device.annotate_and_detect_device_loss(error, activity, None))
        })
    }

    /// Returns a job that waits until the driver has destroyed every context that has been closed.
    fn await_closed_contexts(&self) -> impl FnOnce() -> Result<()> + use<> {
        let closing = self.registry.contexts().filter(|it| !it.is_open());
        let closing: Vec<_> = closing.cloned().collect();
        let (health, devices) = (Arc::clone(&self.health), self.devices.clone());
        move || {
            while closing.iter().any(|it| !it.is_destroyed())
                || devices.iter().any(|it| it.driver.is_destroying())
            {
                health.check()?;
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        }
    }

    /// Runs a job on a new thread, and replies from there once the job has dropped its driver objects.
    fn in_background<T: 'static>(
        &self,
        activity: Activity,
        responder: Responder,
        job: Result<impl FnOnce() -> Result<T> + Send + 'static>,
        reply: fn(T) -> Reply<'static>,
    ) {
        let observer = ObserverHandle(self.options.observer);
        let health = Arc::clone(&self.health);
        // The responder is sent to the thread only after that has started, so that it is still
        // available here to report a failure to start.
        let (sender, receiver) = mpsc::channel::<Responder>();
        let started = job.and_then(|job| {
            observer.spawn("ze-job", move || {
                observer.report_activity(activity);
                let outcome = job();
                if let Ok(responder) = receiver.recv() {
                    responder(health.check().and(outcome).map(reply));
                }
            })
        });
        match started {
            Ok(_) => drop(sender.send(responder)),
            Err(error) => responder(Err(error)),
        }
    }
}
