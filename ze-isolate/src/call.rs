//! Runs the user's own functions in a supervised worker.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ze_safe::__private::{Reply, ReplyKind};
use ze_safe::Result;

use crate::Builder;
use crate::channel::{ApplicationMessage, Invocation};
use crate::supervisor::{RestartLimiter, Role, WorkerHandle, WorkerSpawner};
use crate::worker::functions::{self, Trampoline, serialization_error};

/// Runs `function(argument)` in a new worker, and returns its value.
///
/// In the worker, `main` has not run, so statics have their initial values, or those that the
/// executable's constructors give them. The argument and the
/// result are serialized with postcard, whose format is not self-describing, so serde's `untagged`,
/// `flatten` and `skip_serializing_if` don't work. To make many calls in one process, or to change
/// the time-out, see [`Builder::spawn_worker`].
///
/// ```
/// let length = ze_isolate::call(|text: String| text.len(), "four".to_owned())?;
/// assert_eq!(length, 4);
///
/// let error = ze_isolate::call::<_, ()>(|()| std::process::abort(), ()).unwrap_err();
/// assert!(error.to_string().contains("SIGABRT"));
/// # Ok::<(), ze_safe::Error>(())
/// ```
///
/// # Errors
/// [`Crashed`](ze_safe::Error::Crashed) if the function crashes, panics or exits, and
/// [`Hung`](ze_safe::Error::Hung) if it takes over 30 seconds.
/// [`Unsupported`](ze_safe::Error::Unsupported) if the function is not part of this executable, and
/// [`Invalid`](ze_safe::Error::Invalid) if the argument or the result can't be serialized or
/// deserialized.
pub fn call<A, R>(function: fn(A) -> R, argument: A) -> Result<R>
where
    A: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    Builder::new().spawn_worker()?.call(function, argument)
}

/// A worker that runs functions of your own, and keeps its statics and libraries between them.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering};
///
/// static TOTAL: AtomicU32 = AtomicU32::new(0);
/// let add = |n| TOTAL.fetch_add(n, Ordering::Relaxed) + n;
///
/// let mut worker = ze_isolate::Builder::new().spawn_worker()?;
/// assert_eq!(worker.call(add, 2)?, 2);
/// assert_eq!(worker.call(add, 3)?, 5);
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct Worker {
    spawner: Arc<WorkerSpawner>,
    restarts: RestartLimiter,
    process: WorkerHandle,
    /// Whether the caller has been told that `process` has failed.
    reported: bool,
}

impl Builder {
    /// Starts a worker for functions of your own. It loads no driver.
    ///
    /// # Errors
    /// [`Unsupported`](ze_safe::Error::Unsupported) if the worker can't be this executable, and
    /// [`Worker`](ze_safe::Error::Worker) if no process can be started.
    pub fn spawn_worker(&self) -> Result<Worker> {
        let spawner = WorkerSpawner::new(self.clone(), None)?;
        // Fail now, and not at the first call, if the worker can't run this executable's functions.
        spawner.function_offset(Self::spawn_worker as *const () as usize)?;
        Ok(Worker {
            process: spawner.start(Role::Main, Arc::default())?,
            restarts: RestartLimiter::new(self.restart_limit),
            reported: false,
            spawner,
        })
    }
}

impl Worker {
    /// Runs `function(argument)` as [`call`] does, but in this worker.
    ///
    /// If the process crashes or hangs, exactly one call returns that error. The next call starts a
    /// new process, in which statics have their initial values again.
    ///
    /// # Errors
    /// The same as those of [`call`], and [`RestartLimit`](ze_safe::Error::RestartLimit).
    pub fn call<A, R>(&mut self, function: fn(A) -> R, argument: A) -> Result<R>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        let trampoline: Trampoline = functions::trampoline::<A, R>;
        let argument = postcard::to_stdvec(&argument).map_err(serialization_error::<A>)?;
        let result = self.invoke(Invocation {
            trampoline: self.spawner.function_offset(trampoline as usize)?,
            function: self.spawner.function_offset(function as usize)?,
            argument: &argument,
        })?;
        postcard::from_bytes(&result).map_err(serialization_error::<R>)
    }

    /// The id of the worker's current process.
    pub fn id(&self) -> u32 {
        self.process.id
    }

    /// Runs a function in the worker and returns its encoded result. If an earlier call has
    /// reported a failure, this first starts a new process.
    fn invoke(&mut self, invocation: Invocation<'_>) -> Result<Vec<u8>> {
        if let (true, Err(last)) = (self.reported, self.process.check()) {
            self.restarts.wait_for_restart(&last, 0)?;
            self.process = self.spawner.start(Role::Main, Arc::default())?;
        }
        let message = |tag| ApplicationMessage::Call { tag, invocation };
        let result = self
            .process
            .request_and_wait(message, ReplyKind::Bytes(None), |reply| match reply {
                Reply::Bytes(bytes) => bytes.to_vec(),
                _ => unreachable!("the link checks the kind of each reply"),
            });
        self.reported = result.is_err() && self.process.check().is_err();
        result
    }
}
