//! Sends each request to its context, or to a thread of its own if it is slow.

use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::Native;
use super::context::Context;
use super::driver::{self, Device, Module, SpirvInput};
use super::threads::Threads;
use crate::seam::{Activity, Compile, Id, Pace, Reply, Request, Responder};
use crate::{Error, Result};

impl Native {
    #[inline]
    pub(super) fn route(&self, request: &Request<'_>, pace: Pace, responder: Responder) {
        let activity = request.activity();
        match *request {
            Request::Wait { point, inherit } => match self.owner(point.timeline) {
                Ok(context) => context.wait(point, inherit, (pace, activity), responder),
                Err(error) => responder(Err(error)),
            },
            Request::Download {
                at,
                housekeeping,
                from,
            } => match self.owner(at.timeline) {
                Ok(it) => it.download((at, housekeeping), from, (pace, activity), responder),
                Err(error) => responder(Err(error)),
            },
            Request::Compile(ref compile) => {
                let job = self.compile(compile, activity);
                self.in_background(activity, responder, job, |(binary, log)| Reply::Binary {
                    binary,
                    log,
                });
            }
            Request::LoadModule {
                id,
                context,
                device,
                binary,
            } => {
                let job = self.create(id, context, |context| {
                    let device = Arc::clone(self.device(device)?);
                    Arc::clone(context).load_module(id, device, binary.to_vec())
                });
                self.in_background(activity, responder, job, |names| {
                    Reply::KernelNames(names.clone())
                });
            }
            Request::Telemetry(device) => {
                let job = self.device(device).cloned().map(|device| {
                    move || {
                        device
                            .telemetry()
                            .map_err(|it| device.explain(it, activity, None))
                    }
                });
                self.in_background(activity, responder, job, |telemetry| {
                    Reply::Telemetry(Box::new(telemetry.clone()))
                });
            }
            Request::Finish => {
                let closing = self.owners.contexts().filter(|it| !it.is_open());
                let closing: Vec<_> = closing.cloned().collect();
                let health = Arc::clone(&self.health);
                let devices = self.devices.clone();
                let job = move || {
                    let is_busy = || {
                        closing.iter().any(|it| !it.is_over())
                            || devices.iter().any(|it| it.driver.is_destroying())
                    };
                    while is_busy() && !health.has_failed() {
                        thread::sleep(Duration::from_millis(1));
                    }
                    Ok(())
                };
                // The contexts' own threads show the progress, so this one has nothing to report.
                self.in_background(Activity::default(), responder, Ok(job), |()| Reply::Done);
            }
            _ => responder(
                self.health
                    .check()
                    .and_then(|()| self.answer(request, activity)),
            ),
        }
    }

    /// Answers a request that is quick.
    fn answer(&self, request: &Request<'_>, activity: Activity) -> Result<Reply<'static>> {
        let done = |()| Reply::Done;
        match *request {
            Request::Inventory => Ok(Reply::Inventory(Box::new(self.inventory.clone()))),
            Request::CreateContext { id, device } => {
                let device = self.device(device)?;
                let raw = driver::Context::new(device);
                let raw = raw.map_err(|error| device.explain(error, activity, None))?;
                let shell = || Context::shell(&self.options, &self.health);
                self.owners.add_context(id, shell, |it| it.open(id, raw));
                Ok(Reply::Done)
            }
            Request::CreateTimeline {
                id,
                context,
                device,
                engine,
                kind,
            } => self.create(id, context, |context| {
                let device = self.device(device)?;
                context.create_timeline(id, device, engine, kind).map(done)
            }),
            Request::Allocate {
                id,
                context,
                device,
                memory,
                len,
            } => self.create(id, context, |context| {
                let device = self.device(device)?;
                context.allocate(id, device, memory, len).map(done)
            }),
            Request::Residency {
                span,
                device,
                resident,
            } => {
                let (context, device) = (self.owner(span.memory)?, self.device(device)?);
                context.set_resident(span, device, resident).map(done)
            }
            Request::CreateKernel { id, module, name } => self.create(id, module, |context| {
                context.create_kernel(id, module, name).map(Reply::Kernel)
            }),
            Request::SuggestGroupSize { kernel, global } => {
                let size = self.owner(kernel)?.suggest_group_size(kernel, global);
                size.map(Reply::GroupSize)
            }
            Request::CreateList {
                id,
                context,
                device,
                engine,
                ref steps,
                ref accesses,
            } => self.create(id, context, |context| {
                let device = self.device(device)?;
                let created = context.create_list(id, device, engine, steps, accesses);
                created.map(done)
            }),
            Request::ReserveEvents { context, count } => {
                self.owner(context)?.reserve_events(count).map(done)
            }
            Request::Poll(point) => {
                let reached = self.owner(point.timeline)?.poll(point, activity)?;
                self.health.check().map(|()| Reply::Reached(reached))
            }
            Request::Elapsed(timer) => self.owner(timer)?.elapsed(timer).map(Reply::Elapsed),
            Request::Wait { .. }
            | Request::Download { .. }
            | Request::Compile(_)
            | Request::LoadModule { .. }
            | Request::Finish
            | Request::Telemetry(_) => Err(super::table::bug("a slow request was taken for quick")),
        }
    }

    /// Creates an object in the context that has `relative`.
    fn create<T>(
        &self,
        id: Id,
        relative: Id,
        create: impl FnOnce(&Arc<Context>) -> Result<T>,
    ) -> Result<T> {
        let created = create(self.owner(relative)?)?;
        self.owners.add(id, relative);
        Ok(created)
    }

    /// The job of building a binary and its log.
    fn compile(
        &self,
        compile: &Compile<'_>,
        activity: Activity,
    ) -> Result<impl FnOnce() -> Result<(Vec<u8>, String)> + use<>> {
        let device = Arc::clone(self.device(compile.device)?);
        let flags = CString::new(compile.flags)
            .map_err(|_| Error::invalid("the build's flags hold a NUL", "remove it"))?;
        let sources = compile.sources.iter();
        let inputs: Vec<_> = sources
            .map(|source| SpirvInput::new(source.spirv, &source.constants))
            .collect();
        let build = move |device: &Arc<Device>| {
            // A context of its own, so that a backend with none can build.
            let context = driver::Context::new(device)?;
            let (module, log) = Module::build(&context, device, &inputs, &flags)?;
            Ok((module.binary()?, log))
        };
        Ok(move || build(&device).map_err(|error| device.explain(error, activity, None)))
    }

    /// Runs a job on a new thread, and replies from there once the job has let go of the driver.
    fn in_background<T: 'static>(
        &self,
        activity: Activity,
        responder: Responder,
        job: Result<impl FnOnce() -> Result<T> + Send + 'static>,
        reply: fn(&T) -> Reply<'_>,
    ) {
        let (threads, health) = (Threads(self.options.observer), Arc::clone(&self.health));
        // The responder follows the thread, so that it can still answer if none can be started.
        let (sender, receiver) = mpsc::channel::<Responder>();
        let started = job.and_then(|job| {
            threads.spawn("ze-job", move || {
                threads.activity(activity);
                let outcome = job();
                let outcome = health.check().and(outcome);
                if let Ok(responder) = receiver.recv() {
                    responder(outcome.as_ref().map(reply).map_err(Error::clone));
                }
            })
        });
        match started {
            Ok(_) => drop(sender.send(responder)),
            Err(error) => responder(Err(error)),
        }
    }
}
