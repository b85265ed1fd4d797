//! The state that all the handles of one runtime share.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex, RwLock};

use super::active_profile::{ActiveProfile, ProfileToFile};
use super::attempt::{RuntimeKey, is_in_retry, session_of_attempt};
use super::profiler::Profiles;
use super::progress::Progress;
use super::reply::ReplySender;
use super::{Attempt, ContextShared, Ids, Session, block_on, oneshot};
use crate::protocol::{Connector, Inventory, request};
use crate::report::capture::CaptureFolder;
use crate::types::{Error, Result, push_weak};

/// A runtime's current session, and all that a recovery needs to replace it.
#[derive(Debug)]
pub(crate) struct RuntimeShared {
    pub(crate) connector: Box<dyn Connector>,
    pub(super) session: RwLock<Arc<Session>>,
    /// The drivers and devices, which are the same in every session.
    pub(crate) inventory: Inventory,
    pub(super) ids: Arc<Ids>,
    pub(super) contexts: Mutex<Vec<Weak<ContextShared>>>,
    /// Locked for the whole of a recovery, and `true` during it.
    pub(super) recovering: ReentrantMutex<Cell<bool>>,
    /// The futures that are waiting for the recovery thread, or `None` if it isn't running.
    pub(super) recovery_waiters: Mutex<Option<Vec<ReplySender<()>>>>,
    /// The number of recoveries that have failed, and the error of the last one.
    pub(super) failed_recoveries: Mutex<(u64, Result<()>)>,
    /// The id of the process that started the runtime. A different current id means that this is a
    /// forked child.
    pub(super) process_id: u32,
    /// Counts the attempts to start a session, including those that failed.
    pub(super) session_count: AtomicU64,
    pub(super) profiles: Arc<Profiles>,
    /// The folder for captures, if they are enabled.
    pub(crate) captures: Option<CaptureFolder>,
    _profile_to_file: Option<ProfileToFile>,
}

impl RuntimeShared {
    /// Starts the first session.
    pub(crate) fn new(
        connector: Box<dyn Connector>,
        captures: Option<CaptureFolder>,
    ) -> Result<Arc<Self>> {
        let (session, inventory) = Session::start(&*connector, captures.as_ref(), 1, None)?;
        let (session, profiles) = (RwLock::new(session), Arc::default());
        Ok(Arc::new(Self {
            _profile_to_file: ProfileToFile::from_env(&profiles, &session, &inventory)?,
            profiles,
            connector,
            captures,
            session,
            inventory,
            ids: Arc::default(),
            contexts: Mutex::default(),
            recovering: ReentrantMutex::default(),
            recovery_waiters: Mutex::default(),
            failed_recoveries: Mutex::new((0, Ok(()))),
            process_id: std::process::id(),
            session_count: 1.into(),
        }))
    }

    /// The session for an API call on this thread. That is the current one, unless the thread is
    /// running an [attempt](super::attempt) that began in an earlier one.
    #[inline]
    pub(crate) fn session(&self) -> Arc<Session> {
        session_of_attempt(self.key()).unwrap_or_else(|| self.current_session())
    }

    /// The session that the runtime's objects exist in.
    #[inline]
    pub(crate) fn current_session(&self) -> Arc<Session> {
        Arc::clone(&self.session.read())
    }

    pub(crate) fn start_profile(&self) -> Result<ActiveProfile> {
        ActiveProfile::start(&self.profiles, &self.session, &self.inventory, || ())
    }

    /// Begins an attempt in the current session.
    pub(crate) fn begin_attempt(&self) -> Attempt {
        Attempt::new(self.key(), self.current_session())
    }

    /// Whether this thread is running an attempt on this runtime.
    #[inline(always)]
    pub(crate) fn is_in_retry(&self) -> bool {
        is_in_retry(self.key())
    }

    /// Call this with each error that a timeline returns. If it is a crash, a hang or a lost
    /// device, this records that the timeline has reported it, so that the timeline doesn't return
    /// it again after the recovery. Inside a `retry` closure nothing is recorded, because `retry`
    /// might handle the error without its caller ever seeing it.
    #[cold]
    pub(super) fn note_error_returned(
        &self,
        timeline: &Progress,
        error: &Error,
        session: &Session,
    ) {
        if error.is_crash_hang_or_device_loss() && !self.is_in_retry() {
            timeline.mark_reported(session.generation);
        }
    }

    #[inline(always)]
    pub(super) fn key(&self) -> RuntimeKey {
        std::ptr::from_ref(self).addr()
    }

    /// Waits until all work has finished and the driver has destroyed all its objects.
    pub(crate) fn shutdown(self) -> Result<()> {
        let session = self.session.into_inner();
        let (sender, released) = oneshot();
        session.after_release(session.last_held_points(), || sender.send(Ok(())));
        block_on(|_| released)?;
        session.request_blocking(request::AwaitClosedContexts {})
    }

    /// Registers a context that has just been created in `session`, so that recoveries rebuild it.
    pub(super) fn register(&self, context: &Arc<ContextShared>, session: &Session) -> Result<()> {
        *session.health.newest_device.lock() = Some(context.device);
        let mut contexts = self.contexts.lock();
        // If a recovery has already read the list without this context, then `session` has failed,
        // and this check makes the context's creation fail.
        session.check()?;
        push_weak(&mut contexts, Arc::downgrade(context));
        Ok(())
    }
}
