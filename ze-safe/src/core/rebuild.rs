//! Rebuilds one context in a new session, as part of a [recovery](super::recovery).
//!
//! 1. The pool's unused blocks are freed, since they are not worth recreating.
//! 2. The old session's state is invalidated: every buffer's contents are marked as lost, and
//!    every timeline's unfinished work is dropped. That work is not run again.
//! 3. Every object is created in the new backend under its old id, so the user's handles stay
//!    valid.
//! 4. Each span that has a [restore source](super::restore) is uploaded again. Other bytes stay
//!    lost until the user overwrites them.

use std::sync::Arc;

use super::block::{Block, LastUses, span_of};
use super::call::TrackerLock;
use super::{
    CallState, ContextShared, LockedContext, LossReason, ReplyFuture, RestoreSource, Session,
    TrackedObject, block_on,
};
use crate::protocol::{Op, Request, WaitMode, request};
use crate::types::{DeviceId, Error, Id, Result, Span};

/// A span to restore, and the source of its bytes.
struct Restoration {
    device: DeviceId,
    to: Span,
    /// The offset in the source of the span's first byte.
    skip: usize,
    source: RestoreSource,
}

impl ContextShared {
    /// Rebuilds the context in `new`, which no other operation can see yet. `error` is what ended
    /// `old`. If this fails, it can be called again with another new session.
    pub(crate) fn rebuild(&self, old: &Session, error: &Error, new: &Arc<Session>) -> Result<()> {
        let restorations = {
            let mut locked = LockedContext {
                shared: self,
                session: old,
                tracker: TrackerLock::Guard(self.tracker.lock()),
            };
            locked.cached_session = None;
            locked.process_drops();
            locked.evict_down_to(0);
            let restorations = locked.invalidate(error);
            (locked.session, locked.generation) = (new, new.generation);
            locked.recreate()?;
            restorations
        };
        // The context is unlocked now, because each upload locks it and may call the user's code.
        let mut call = self.call(WaitMode::Blocking(None));
        call.session = Arc::clone(new);
        call.recovering = true;
        restorations
            .iter()
            .try_for_each(|it| block_on(|_| call.restore_one(it)))
    }

    /// Starts using the runtime's new session, and processes the drops that were queued during the
    /// recovery. Taking the context's lock does both.
    pub(crate) fn finish_recovery(&self) {
        // If the new session has failed already, the next operation returns that error.
        let _ = self.call(WaitMode::Blocking(None)).lock();
    }
}

impl CallState<'_> {
    /// Uploads one span from its source, and waits for the upload. If the source fails, the span is
    /// marked as lost and the recovery continues.
    async fn restore_one(&self, restoration: &Restoration) -> Result<()> {
        let Restoration { to, skip, .. } = *restoration;
        let stream = self.internal_stream(restoration.device).await?;
        let mut result = self.restore(stream, to, skip, &restoration.source).await;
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
            // The file or the user's function failed, so another attempt at recovery would fail
            // too.
            Err(error @ (Error::File { .. } | Error::ContentsLost { .. })) => {
                let reason = match error {
                    Error::ContentsLost { reason, .. } => reason,
                    other => other.to_string(),
                };
                let mut locked = self.lock()?;
                let contents = &mut locked.block(to.memory).contents;
                contents
                    .lost
                    .insert(to.range(), LossReason::RestoreFailed(reason));
                // The failure must not stop the next restoration on this stream.
                locked.post_internal(stream, Op::ClearError);
                Ok(())
            }
            result => result,
        }
    }
}

impl LockedContext<'_> {
    /// Drops all unfinished work, marks all contents as lost, and returns the spans that can be
    /// restored.
    fn invalidate(&mut self, error: &Error) -> Vec<Restoration> {
        let (generation, mut restorations) = (self.session.generation, Vec::new());
        for (id, object) in self.objects.iter_mut() {
            match object {
                TrackedObject::Block(block) => block.invalidate(id, &mut restorations),
                TrackedObject::Timeline(timeline) => {
                    timeline.progress.end_session(generation, error)
                }
                _ => {}
            }
        }
        restorations
    }

    /// Creates the context and all its objects in the new session.
    ///
    /// Kernels need their modules, and recorded lists need their kernels and blocks, so there are
    /// three stages. Within a stage, all requests are sent before the first reply is awaited.
    fn recreate(&mut self) -> Result<()> {
        let (session, context, seq) = (self.session, self.shared.id, self.seq);
        let send = |request: Request<'_>| {
            session.request_with(&request, WaitMode::Async, |it| it.map(drop))
        };
        let await_all =
            |replies: Vec<ReplyFuture<()>>| replies.into_iter().try_for_each(|it| block_on(|_| it));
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
                    for (kernel, name) in &module.kernels {
                        kernels.push((*kernel, id, name));
                    }
                }
                TrackedObject::List { list, .. } => lists.push((id, &**list)),
            }
        }
        await_all(objects)?;

        let journal = &session.health.journal;
        let kernels = kernels.into_iter().map(|(id, module, name)| {
            journal.name_kernels(id, vec![name.clone()]);
            send(request::CreateKernel { id, module, name }.into())
        });
        await_all(kernels.collect())?;
        let lists = lists.into_iter().map(|(id, list)| {
            journal.name_kernels(id, list.kernel_names.clone());
            send(list.request(id, context).into())
        });
        await_all(lists.collect())
    }
}

impl Block {
    /// Marks the block's contents as lost, and adds its restorable spans to `restorations`.
    fn invalidate(&mut self, memory: Id, restorations: &mut Vec<Restoration>) {
        let contents = &mut self.contents;
        // A live write guard still points to the old session's memory, so its writes will never
        // reach the new block. Its range has to stay lost, and so is not restored.
        for range in contents.host.take().iter().flat_map(|host| host.writable()) {
            contents.sources.remove(range);
        }
        contents.sources.remove_replaced_checkpoints();
        self.uses = LastUses::default();
        contents.needs_zeroing = false;
        contents.lost.insert(0..contents.len, LossReason::Restart);
        for (range, (base, source)) in contents.sources.parts() {
            restorations.push(Restoration {
                device: self.class.device,
                skip: (range.start - base) as usize,
                to: span_of(memory, range),
                source: source.clone(),
            });
        }
    }
}
