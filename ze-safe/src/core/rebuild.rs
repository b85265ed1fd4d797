//! Rebuilding a context in a new session, under the same ids.

use std::sync::Arc;

use super::block::{Block, Uses};
use super::call::TrackerLock;
use super::{CallState, ContextShared, LockedContext, Loss, RestoreSource, TrackedObject};
use crate::core::{ReplyFuture, Session, block_on};
use crate::protocol::{Op, Request, WaitMode, request};
use crate::types::{DeviceId, Error, Id, Result, Span};

/// A span that has a source to be restored from.
struct Restoration {
    device: DeviceId,
    to: Span,
    skip: usize,
    saved: RestoreSource,
}

impl ContextShared {
    /// Moves the context from `old`, which `error` ended, to `new`, which nobody else can see yet.
    /// If this fails, it can be tried again with another session.
    pub(crate) fn rebuild(&self, old: &Session, error: &Error, new: &Arc<Session>) -> Result<()> {
        let restorations = {
            let mut locked = LockedContext {
                shared: self,
                session: old,
                tracker: TrackerLock::Guard(self.tracker.lock()),
            };
            locked.current = None;
            locked.collect();
            locked.evict_down_to(0);
            let restorations = locked.write_off(error);
            (locked.session, locked.generation) = (new, new.generation);
            locked.recreate()?;
            restorations
        };
        let mut call = CallState::new(self, Arc::clone(new), WaitMode::Blocking(None));
        call.recovering = true;
        restorations
            .iter()
            .try_for_each(|it| block_on(|_| call.restore_one(it)))
    }

    /// Takes up the session that is now the runtime's, and deals with what was dropped meanwhile.
    pub(crate) fn resume(&self) {
        // If it has failed already, the next operation says so.
        let _ = self.call(WaitMode::Blocking(None)).lock();
    }
}

impl CallState<'_> {
    async fn restore_one(
        &self,
        Restoration {
            device,
            to,
            skip,
            saved,
        }: &Restoration,
    ) -> Result<()> {
        let stream = self.internal_stream(*device).await?;
        let mut result = self.restore(stream, *to, *skip, saved).await;
        if result.is_ok() {
            let last = self.lock()?.timeline(stream).progress.last(stream);
            if let Some(point) = last {
                let wait = request::Wait {
                    point,
                    inherit_failure: true,
                };
                result = self.session.request(wait, self.wait_mode).await;
            }
        }
        match result {
            // The source is at fault, so another attempt at recovery would do no better.
            Err(error @ (Error::File { .. } | Error::ContentsLost { .. })) => {
                let why = match error {
                    Error::ContentsLost { reason, .. } => reason,
                    other => other.to_string(),
                };
                let mut locked = self.lock()?;
                locked
                    .block(to.memory)
                    .contents
                    .lost
                    .insert(to.range(), Loss::Reload(why));
                locked.housekeep(stream, Op::ClearError);
                Ok(())
            }
            result => result,
        }
    }
}

impl LockedContext<'_> {
    /// Forgets all work and contents, and lists what can be brought back.
    fn write_off(&mut self, error: &Error) -> Vec<Restoration> {
        let (generation, mut restorations) = (self.session.generation, Vec::new());
        for (id, object) in self.objects.iter_mut() {
            match object {
                TrackedObject::Block(block) => block.write_off(id, &mut restorations),
                TrackedObject::Timeline(timeline) => timeline.progress.interrupt(generation, error),
                _ => {}
            }
        }
        restorations
    }

    /// Creates every object. The requests of each stage are all sent before the first is waited for.
    fn recreate(&mut self) -> Result<()> {
        let (session, context, seq) = (self.session, self.shared.id, self.seq);
        let send = |request: Request<'_>| {
            session.request_with(&request, WaitMode::Async, |it| it.map(drop))
        };
        let finish =
            |answers: Vec<ReplyFuture<()>>| answers.into_iter().try_for_each(|it| block_on(|_| it));
        let device = self.shared.device;
        session.request_blocking(request::CreateContext {
            id: context,
            device,
        })?;

        let (mut objects, mut kernels, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        for (id, object) in self.objects.iter_mut() {
            match object {
                TrackedObject::Block(block) => {
                    objects.push(send(block.class.request(id, context).into()))
                }
                TrackedObject::Timeline(timeline) => {
                    timeline.start(session, id, seq);
                    objects.push(send(timeline.request(id, context).into()));
                }
                TrackedObject::Module(module) => {
                    let (device, binary) = (module.device, &*module.binary);
                    let load = request::LoadModule {
                        id,
                        context,
                        device,
                        binary,
                    };
                    objects.push(send(load.into()));
                    kernels.extend(
                        module
                            .kernels
                            .iter()
                            .map(|(kernel, name)| (*kernel, id, name)),
                    );
                }
                TrackedObject::List { list, .. } => lists.push((id, &**list)),
            }
        }
        finish(objects)?;

        let name = |id, names| session.health.journal.name_kernels(id, names);
        let kernels = kernels.into_iter().map(|(id, module, kernel)| {
            name(id, vec![kernel.clone()]);
            send(
                request::CreateKernel {
                    id,
                    module,
                    name: kernel,
                }
                .into(),
            )
        });
        finish(kernels.collect())?;
        let lists = lists.into_iter().map(|(id, list)| {
            name(id, list.kernel_names.clone());
            send(list.request(id, context).into())
        });
        finish(lists.collect())
    }
}

impl Block {
    fn write_off(&mut self, memory: Id, restorations: &mut Vec<Restoration>) {
        let contents = &mut self.contents;
        // A guard that is still alive writes to memory that the new session doesn't have.
        for range in contents.host.take().iter().flat_map(|host| host.writable()) {
            contents.saves.remove(range);
        }
        self.uses = Uses::default();
        contents.needs_zeroing = false;
        contents.lost.insert(0..contents.len, Loss::Restart);
        restorations.extend(
            contents
                .saves
                .parts()
                .map(|(range, (base, saved))| Restoration {
                    device: self.class.device,
                    to: Span {
                        memory,
                        offset: range.start,
                        len: range.end - range.start,
                    },
                    skip: (range.start - base) as usize,
                    saved: saved.clone(),
                }),
        );
    }
}
