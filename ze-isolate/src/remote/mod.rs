//! The backend that forwards every command and request to a driver in a worker.

#![allow(unsafe_code, reason = "the `Backend` trait is unsafe to implement")]

mod builds;
mod connector;
mod spare;

use std::borrow::Cow;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use builds::Builds;
use ze_safe::__private::{
    Backend, Command, Id, Launch, Point, RawFunction, Request, Responder, SharedFile, Span,
    WaitMode,
};
use ze_safe::Result;

use crate::channel::{ApplicationMessage, FlatLaunch, Replay};
use crate::supervisor::{WorkerHandle, WorkerSpawner};

/// The backend for one worker process. A recovery replaces it with a new one.
#[derive(Debug)]
struct Remote {
    worker: WorkerHandle,
    builds: Builds,
    spawner: Arc<WorkerSpawner>,
}

// SAFETY: each command and request reaches a local backend, in order. `map` never returns a pointer
// to the driver's memory. The core copies bytes into and out of the shared file, and gives safe
// code no reference to it unless the user has called the `unsafe` `Buffer::lend_pages`. So nothing
// that the worker does or reports can change memory that safe code borrows.
unsafe impl Backend for Remote {
    #[inline]
    unsafe fn post(&self, command: &Command<'_>) -> Result<()> {
        self.worker
            .post(&ApplicationMessage::Command(Cow::Borrowed(command)))
    }

    fn prepare_raw_function(&self, function: RawFunction) -> Result<()> {
        self.spawner.function_offset(function.address())?;
        // The user's function may print, so the worker's output has to be forwarded from now on.
        self.spawner.note_may_print();
        Ok(())
    }

    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        // The message owns nothing, so it needs no destructor. Skipping that call saves time on the
        // fast path.
        let message = ManuallyDrop::new(ApplicationMessage::Launch(FlatLaunch::new(at, launch)));
        self.worker.post(&message)
    }

    unsafe fn replay(&self, at: Point, list: Id) -> Result<()> {
        self.worker
            .post(&ApplicationMessage::Replay(Replay { at, list }))
    }

    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder) {
        if let Request::Compile(_) = request {
            return self.builds.submit(request, responder);
        }
        let message = |tag| {
            if let Some(Ok(file)) = request.descriptor().map(|it| it.get()) {
                self.worker.descriptors.send(tag, file);
            }
            ApplicationMessage::request(tag, request, wait_mode)
        };
        let expected = request.reply_kind();
        self.worker.request(message, expected, wait_mode, responder);
    }

    #[inline]
    unsafe fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        let may_spin = matches!(wait_mode, WaitMode::Blocking(_));
        (may_spin && self.worker.spin_wait(point, fails_if_timeline_failed)).then_some(Ok(()))
    }

    fn receive_during_backlog(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        self.worker.receive_during_backlog(deadline, has_reply);
    }

    fn sleep_until_reply(&self, deadline: Option<Instant>, has_reply: &mut dyn FnMut() -> bool) {
        self.worker.sleep_until_reply(deadline, has_reply);
    }

    #[inline]
    fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        self.worker.poll_room(waker)
    }

    fn is_in_process(&self) -> bool {
        false
    }

    unsafe fn map(&self, _: Span) -> Result<Option<NonNull<u8>>> {
        Ok(None)
    }

    fn shared_file(&self) -> Option<&Arc<SharedFile>> {
        Some(&self.worker.host_memory)
    }

    fn process_id(&self) -> Option<u32> {
        Some(self.worker.id)
    }
}
