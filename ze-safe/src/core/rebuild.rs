//! Rebuilds one context in a new session, as part of a [recovery](super::recovery).
//!
//! 1. The pool's unused blocks are freed, since they are not worth recreating.
//! 2. The old session's state is invalidated: every buffer's contents are marked as lost, and
//!    every timeline's unfinished work is discarded. That work is not run again.
//! 3. Every object is created in the new backend under its old id, so the user's handles stay
//!    valid.
//! 4. Each span that has a [restore source](super::restore) is uploaded again. Other bytes stay
//!    lost until the user overwrites them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::block::{Block, LastUses, Origin, span_of};
use super::file_or_function::ChunkCache;
use super::progress::RecoveryCause;
use super::transfer::chunks;
use super::{
    CallState, ContextShared, LockedContext, LossReason, ReplyFuture, RestoreSource, Session,
    TrackedObject, block_on,
};
use crate::protocol::{Request, WaitMode, request};
use crate::types::{DeviceId, Error, Id, RangeMap, Result, Span};

/// The most modules that a recovery loads at once. The backend starts a thread for each.
const MAX_CONCURRENT_LOADS: usize = 4;

/// A span to restore, and the source of its bytes.
struct Restoration {
    device: DeviceId,
    to: Span,
    /// The offset in the source of the span's first byte.
    source_offset: usize,
    source: RestoreSource,
}

impl ContextShared {
    /// Rebuilds the context in `new`, which no other operation can see yet. `failure` is what ended
    /// `old`. If this fails, it can be called again with another new session.
    pub(super) fn rebuild(
        &self,
        old: &Session,
        failure: &RecoveryCause,
        new: &Arc<Session>,
    ) -> Result<()> {
        let restorations = {
            let mut locked = LockedContext {
                context: self,
                session: old,
                tracker: self.lock_for_recovery(),
            };
            // `process_drops` has to come after `detach_guards`. A guard that another thread drops
            // now is only put in the drop queue, so `detach_guards` still records it in
            // `outdated_guards`. Processing the drop deletes that record. In the other order the
            // record could stay, and the guard's range would be lost for no reason.
            locked.detach_guards();
            locked.process_drops();
            locked.free_shared_pages();
            locked.shrink_pool_to(0);
            locked.discard_staging();
            let restorations = locked.invalidate(failure);
            (locked.session, locked.generation) = (new, new.generation);
            locked.recreate()?;
            locked.reset_growable_capacities();
            restorations
        };
        // The context is unlocked now, because each upload locks it and may call the user's code.
        let mut call = self.begin_call(WaitMode::Blocking(None));
        call.session = Arc::clone(new);
        call.recovering = true;
        block_on(|_| call.restore_all(&restorations))
    }

    /// Locks the context once in the new session. As a side effect, `CallState::lock` caches that
    /// session for the fast path, and processes the drops that were queued during the recovery.
    pub(crate) fn finish_recovery(&self, new: &Arc<Session>) {
        // If the new session has failed already, the next operation returns that error.
        let mut call = self.begin_call(WaitMode::Blocking(None));
        call.session = Arc::clone(new);
        let Ok(locked) = call.lock() else { return };
        // If `Stream::set_label` was called while the contents were being restored, only the old
        // session's journal got the label. Give each timeline's label to the new journal, so that
        // crash reports show it.
        for &id in &locked.timelines {
            if let Some(TrackedObject::Timeline(timeline)) = locked.get(id)
                && let Some(label) = &timeline.label
            {
                call.session.health.journal.set_label(id, label.clone());
            }
        }
    }
}

impl CallState<'_> {
    /// Uploads each span from its source, and waits for the uploads. If a file or function fails,
    /// its bytes stay lost and the recovery continues.
    async fn restore_all(&self, restorations: &[Restoration]) -> Result<()> {
        let (mut last_points, mut failures) = (HashMap::new(), Vec::<(Span, String)>::new());
        // A function that has failed is not called again, because each call might be slow to fail.
        let mut failed_functions = HashMap::new();
        let mut chunk_cache = ChunkCache::default();
        for restoration in restorations {
            let stream = self.internal_stream(restoration.device).await?;
            let function = match &restoration.source {
                // A `write_with` function is dropped with its buffer, which another thread may do
                // during the recovery.
                RestoreSource::FileOrFunction(it) if it.is_buffer_dropped() => continue,
                RestoreSource::FileOrFunction(it) if it.is_function() => Some(Arc::as_ptr(it)),
                _ => None,
            };
            let pieces = match restoration.source {
                // A fill needs no staging memory, so it can have any length.
                RestoreSource::Zeros => vec![(0, restoration.to)],
                // This splits only checkpoints and pointer tables. A restoration from a file or
                // function already lies within one 256 KiB chunk of its source, as `restore`
                // requires, because each chunk was saved separately.
                _ => chunks(restoration.to).collect(),
            };
            for (offset, to) in pieces {
                let reason = match failed_functions.get(&function) {
                    Some(reason) => String::clone(reason),
                    None => {
                        let (start, source) =
                            (restoration.source_offset + offset, &restoration.source);
                        match self
                            .restore(stream, to, start, source, &mut chunk_cache)
                            .await
                        {
                            Ok(point) => {
                                last_points.insert(stream, point);
                                continue;
                            }
                            // This error means that the user's function failed, or gave different
                            // bytes.
                            Err(Error::ContentsLost { reason, .. }) => reason,
                            Err(error @ Error::File { .. }) => error.to_string(),
                            Err(error) => return Err(error),
                        }
                    }
                };
                if function.is_some() {
                    failed_functions.insert(function, reason.clone());
                }
                match failures.last_mut() {
                    Some((last_span, last_reason))
                        if *last_reason == reason && is_followed_by(*last_span, to) =>
                    {
                        last_span.len += to.len;
                    }
                    _ => failures.push((to, reason)),
                }
            }
        }
        for point in last_points.into_values() {
            let wait = request::Wait {
                point,
                fails_if_timeline_failed: true,
            };
            self.session.request(wait, self.wait_mode).await?;
            (self.lock()?.timeline(point.timeline).progress).note_synchronized(point);
        }
        let mut locked = self.lock()?;
        for (span, reason) in failures {
            let contents = &mut locked.block(span.allocation).contents;
            let reason = LossReason::RestoreFailed(reason);
            let error = reason.error(&span.range(), contents);
            self.session.failed_reloads.lock().push(error);
            contents.lost.insert(span.range(), reason);
        }
        Ok(())
    }
}

fn is_followed_by(first: Span, second: Span) -> bool {
    first.allocation == second.allocation && first.range().end == second.offset
}

impl LockedContext<'_> {
    fn detach_guards(&mut self) {
        for (_, object) in self.objects.iter_mut() {
            if let TrackedObject::Block(block) = object {
                block.contents.detach_guards();
            }
        }
    }

    /// Frees the host memory that the dead worker shared with the application, except where a guard
    /// still uses it. Otherwise the old worker's host buffers and the new worker's would take up
    /// memory at the same time.
    fn free_shared_pages(&mut self) {
        for (_, object) in self.objects.iter_mut() {
            if let TrackedObject::Block(block) = object
                && let Some(pages) = block.pages.take().and_then(Arc::into_inner)
            {
                pages.free();
            }
        }
    }

    /// Drops all unfinished work, marks all contents as lost, and returns the spans that can be
    /// restored.
    fn invalidate(&mut self, failure: &RecoveryCause) -> Vec<Restoration> {
        let (generation, mut restorations) = (self.session.generation, Vec::new());
        for (id, object) in self.objects.iter_mut() {
            match object {
                TrackedObject::Block(block) => block.invalidate(id, &mut restorations),
                TrackedObject::Timeline(timeline) => {
                    let last = std::mem::take(&mut timeline.last_seq_to_report);
                    timeline.progress.end_session(generation, last, failure)
                }
                _ => {}
            }
        }
        restorations
    }

    /// Creates the context and all its objects in the new session.
    ///
    /// Kernels need their modules, and recorded lists need their kernels and blocks, so there are
    /// three stages. Within a stage, most requests are sent without waiting for the earlier replies.
    fn recreate(&mut self) -> Result<()> {
        let (session, context, seq) = (self.session, self.context.id, self.seq);
        let send = |request: Request<'_>| {
            session.request_with(&request, WaitMode::NO_SPIN, |it| it.map(drop))
        };
        let await_all =
            |replies: Vec<ReplyFuture<()>>| replies.into_iter().try_for_each(|it| block_on(|_| it));
        let device = self.context.device;
        session.request_blocking(request::CreateContext {
            id: context,
            device,
        })?;

        let (mut objects, mut kernels, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        let (mut blocks, mut loads) = (Vec::new(), VecDeque::new());
        for (id, object) in self.objects.iter_mut() {
            match object {
                TrackedObject::Block(block) => match &mut block.origin {
                    Origin::Pool => {
                        let request = block.class.allocate_request(id, context);
                        blocks.push((block, session.request(request, WaitMode::NO_SPIN)));
                    }
                    // The requests for exportable and imported blocks each wait for their reply.
                    // Each passes a dma-buf descriptor through a socket, which can queue only a
                    // limited number of them.
                    Origin::Exportable(file) => {
                        *file =
                            session.request_blocking(block.class.export_request(id, context))?;
                    }
                    Origin::Imported(file) => {
                        session.request_blocking(block.class.import_request(id, context, file))?;
                    }
                    Origin::Growable(it) => {
                        let (device, len) = (block.class.device, block.contents.len);
                        objects.push(send(it.request(id, context, device, len).into()));
                    }
                },
                TrackedObject::Timeline(timeline) => {
                    timeline.attach_to_session(session, id, seq);
                    objects.push(send(timeline.request(id, context).into()));
                }
                TrackedObject::Module(module) => {
                    let (device, binary) = (module.device, &*module.binary);
                    let load = request::LoadModule {
                        id,
                        context,
                        device,
                        prints: module.prints,
                        binary,
                    };
                    if let (Some(capture), Some(origin)) = (&session.capture, &module.origin) {
                        capture.note_module(id, context, origin);
                    }
                    if loads.len() == MAX_CONCURRENT_LOADS {
                        await_all(loads.drain(..1).collect())?;
                    }
                    loads.push_back(send(load.into()));
                    for (kernel, name) in &module.kernels {
                        kernels.push((*kernel, id, name));
                    }
                }
                TrackedObject::List { list, .. } => lists.push((id, &**list)),
            }
        }
        for (block, reply) in blocks {
            block.pages = session.map_shared(block_on(|_| reply)?, block.class.capacity);
        }
        await_all(objects)?;
        await_all(loads.into())?;

        let journal = &session.health.journal;
        let kernels = kernels.into_iter().map(|(id, module, name)| {
            journal.name_kernels(id, vec![name.clone()]);
            send(request::CreateKernel { id, module, name }.into())
        });
        await_all(kernels.collect())?;
        let lists = lists.into_iter().map(|(id, list)| {
            journal.name_kernels(id, list.kernels.names.clone());
            // Don't give the steps to the driver until the list is next replayed.
            // `CommandList::update` may have added steps that the driver has never seen.
            // If one of those crashed the driver here, every recovery would fail.
            let record_now = false;
            send(list.request(id, context, record_now).into())
        });
        await_all(lists.collect())
    }
}

impl Block {
    /// Marks the block's contents as lost, and adds its restorable spans to `restorations`.
    fn invalidate(&mut self, allocation: Id, restorations: &mut Vec<Restoration>) {
        let contents = &mut self.contents;
        // The ranges whose saved contents are not restored, because a write guard still covers
        // them.
        let mut guarded = RangeMap::default();
        for guard in contents
            .outdated_guards
            .values()
            .filter(|it| !it.may_restore_range)
        {
            guarded.add(guard.range.clone());
        }
        self.uses = LastUses::default();
        contents.needs_zeroing = false;
        if contents.len == 0 {
            return;
        }
        contents.lost.insert(0..contents.len, LossReason::Restart);
        for (range, ()) in guarded.parts(0..contents.len) {
            contents.lost.insert(range, LossReason::OutdatedGuard);
        }
        for (range, placed) in contents.saved.restorable(&guarded) {
            // Scratch ranges can reach beyond the end of a growable buffer.
            let range = range.start..range.end.min(contents.len);
            if range.is_empty() {
                continue;
            }
            restorations.push(Restoration {
                device: self.class.device,
                source_offset: (range.start - placed.base) as usize,
                to: span_of(allocation, range),
                source: placed.source,
            });
        }
    }
}
