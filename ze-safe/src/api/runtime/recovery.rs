//! Recovering from a crash, a hang or a lost device, and retrying the work that it interrupted.

use std::future::poll_fn;
use std::pin::pin;

use super::Runtime;
use crate::core::Attempt;
use crate::types::{Error, Result};

impl Runtime {
    /// Runs `work`. If a crash, a hang or a lost device interrupts it, this
    /// [recovers](Self::recover) and runs it again, up to `retries` more times. If the runtime has
    /// already failed, this recovers before the first attempt. If the last attempt fails too, the
    /// runtime is left in its failed state.
    ///
    /// Each attempt has to start from contents that a recovery restores, or write its own inputs. It
    /// has to end by waiting for its work, for example with a download or a checkpoint. If it returns
    /// with work still in flight, and a crash then loses that work, the work is neither retried nor
    /// reported.
    ///
    /// An attempt never continues across a recovery. If another thread recovers in the middle of
    /// one, the attempt's next call returns the failure, and `work` starts again. Calls from other
    /// threads or tasks that the closure starts don't get this protection. A nested `retry` runs
    /// its closure once, as a part of the outer attempt.
    ///
    /// # Errors
    /// The failure of the last attempt, or the error of `recover`. Any other error from `work` is
    /// returned at once, since a recovery would not help.
    ///
    /// A recovery may also [discard work](Self::recover) that was submitted before `retry` was
    /// called. The stream then returns the crash's error, and `retry` passes it on, because running
    /// the closure again would not resubmit what was discarded.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// # let stream = context.stream()?;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
    /// # let bytes = std::fs::read(path).unwrap();
    /// # // SAFETY: every launch in this example stays within its buffers.
    /// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
    /// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
    /// let weights = stream.upload(&[1.0f32; 4])?;
    /// stream.checkpoint(&[&weights])?;
    ///
    /// // Make the CPU device act like a GPU that is reset during the next launch.
    /// ze_cpu::set_faults("kernel:saxpy#1=device_lost".parse().unwrap());
    /// let result = runtime.retry(3, || {
    ///     let y = stream.upload(&[2.0f32; 4])?;
    ///     stream.launch(&saxpy, 4, (3.0f32, &weights, &y, 4u32))?;
    ///     stream.download(&y)
    /// })?;
    /// assert_eq!(result, [5.0; 4]);
    /// assert_eq!(runtime.restarts(), 1);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    pub fn retry<T>(&self, mut retries: u32, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        if self.shared().is_in_retry() {
            return work();
        }
        loop {
            self.shared().recover()?;
            let attempt = self.shared().begin_attempt();
            match attempt.finish(attempt.run(&mut work)) {
                Err(error) if retries > 0 && was_interrupted(&attempt, &error) => retries -= 1,
                result => return result,
            }
        }
    }

    /// [`retry`](Self::retry) as a future. `work` returns a new future for each attempt.
    pub async fn retry_async<T, F: Future<Output = Result<T>>>(
        &self,
        mut retries: u32,
        mut work: impl FnMut() -> F,
    ) -> Result<T> {
        if self.shared().is_in_retry() {
            return work().await;
        }
        loop {
            self.recover_async().await?;
            let attempt = self.shared().begin_attempt();
            let mut future = pin!(attempt.run(&mut work));
            let result = poll_fn(|task| attempt.run(|| future.as_mut().poll(task))).await;
            match attempt.finish(result) {
                Err(error) if retries > 0 && was_interrupted(&attempt, &error) => retries -= 1,
                result => return result,
            }
        }
    }

    /// Makes the runtime's handles work again after a crash, a hang or the loss of a device.
    ///
    /// With a worker, this starts a new worker and rebuilds the objects behind every handle. With
    /// the driver in this process, it creates new driver contexts and leaks the old ones. That
    /// works only if the driver can still use the device, which Intel's driver can't after a GPU
    /// reset. An in-process recovery therefore runs a test command on each engine of each device.
    /// The test may take 30 s, and is repeated once if it fails. After a second failure the device
    /// counts as lost, even if it is only busy.
    ///
    /// On a healthy runtime this does nothing. If several threads call it at once, there is one
    /// recovery, and they all get its result.
    ///
    /// [`retry`](Self::retry) recovers for you.
    ///
    /// # What comes back
    /// - A buffer gets back the contents of its last [checkpoint](crate::Stream::checkpoint),
    ///   unless `write_file`, `write_with` or `discard_saved` has replaced that.
    /// - Bytes that came from a [file](crate::Stream::write_file) or a
    ///   [function](crate::Stream::write_with) are loaded again, unless later work may have written
    ///   them. That includes any launch that reaches them through a
    ///   [`PointerTable`](crate::PointerTable).
    /// - A [`PointerTable`](crate::PointerTable) is filled again.
    /// - All other bytes give [`Error::ContentsLost`] until they are overwritten. In a [scratch
    ///   buffer](crate::Buffer::mark_as_scratch), they are zeroed instead.
    ///
    /// Mutable program-scope variables are not restored. The kernels of a module that has any give
    /// [`Error::ContentsLost`], and so do the recorded lists that use them. Load the module again,
    /// take new kernels from it, and record those lists again.
    ///
    /// # Write guards
    /// A guard from [`Buffer::write`](crate::Buffer::write) that is alive during a recovery is cut
    /// off from its buffer, and what you write through it is discarded. Drop it before you use that
    /// range of the buffer again. Two rules make the loss visible:
    /// - The recovery doesn't restore the guard's range, which therefore gives
    ///   [`Error::ContentsLost`].
    /// - Each later `deref_mut` of the guard marks the range as lost too, even if you have
    ///   overwritten it in the meantime.
    ///
    /// There are two exceptions. If the recovery happens while the `retry` closure that took the
    /// guard is running, the range gets its checkpoint back, and that run of the closure fails.
    /// Until it has ended, its writes through the guard are simply ignored. And scratch bytes with
    /// no saved contents are always zeroed, and never become lost.
    ///
    /// # Discarded work
    /// Work that was in flight is not run again. An event from before the recovery returns the
    /// failure, unless a wait has already seen it succeed.
    ///
    /// If a recovery discards work that was submitted outside `retry`, the stream's next call
    /// returns the crash's error, once. It doesn't if the caller already knows of the loss:
    /// - the stream has returned that error before, outside a `retry` closure;
    /// - or the thread that submitted the stream's last work also ran the recovery, by calling this
    ///   method. This doesn't apply to a stream that has had async calls, since tasks share
    ///   threads.
    ///
    /// Work doesn't count as discarded if the host has seen it finish, or has seen work finish that
    /// was ordered after it, such as a download of its results on another stream. The uploads of
    /// `write_file` and `write_with` never count, because the recovery repeats them.
    ///
    /// # Errors
    /// [`Error::RestartLimit`] if the worker has crashed too often in too short a time.
    /// [`Error::Unsupported`] if the device stays lost for this process, in which case only a
    /// worker could recover. [`Error::NoDevice`] if the machine's devices have changed, in which
    /// case you need a new runtime. An error from starting the worker or from creating an object
    /// again is passed on. After any error the runtime is still in its failed state, and this can
    /// be called again.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// # let stream = context.stream()?;
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
    /// # let bytes = std::fs::read(path).unwrap();
    /// # // SAFETY: every launch in this example stays within its buffers.
    /// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
    /// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
    /// use ze_safe::Error;
    ///
    /// let x = stream.upload(&[1.0f32; 4])?;
    /// let y = stream.upload(&[2.0f32; 4])?;
    /// stream.checkpoint(&[&y])?;
    ///
    /// // Make the CPU device act like a GPU that is reset during the next launch.
    /// ze_cpu::set_faults("kernel:saxpy#1=device_lost".parse().unwrap());
    /// let launched = stream.launch(&saxpy, 4, (3.0f32, &x, &y, 4u32));
    /// let finished = launched.and_then(|()| stream.synchronize());
    /// assert!(matches!(finished, Err(Error::DeviceLost(_))));
    ///
    /// runtime.recover()?;
    ///
    /// // `y` is back at its checkpoint. `x` had none, so it has to be written again.
    /// assert_eq!(stream.download(&y)?, [2.0; 4]);
    /// assert!(matches!(stream.download(&x), Err(Error::ContentsLost { .. })));
    /// stream.write(&x, &[1.0; 4])?;
    /// stream.launch(&saxpy, 4, (3.0f32, &x, &y, 4u32))?;
    /// assert_eq!(stream.download(&y)?, [5.0; 4]);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    pub fn recover(&self) -> Result<()> {
        self.shared().recover_for_user()
    }

    /// [`recover`](Self::recover) as a future. The recovery runs on a thread that all its callers
    /// share, and continues if the future is dropped. For the rules on discarded work, this doesn't
    /// count as a call of `recover`.
    pub async fn recover_async(&self) -> Result<()> {
        self.shared().recover_async().await
    }

    /// Returns an [`Error::ContentsLost`] for each range of a buffer that the last
    /// [recovery](Self::recover) should have restored from a file or function, but could not.
    ///
    /// Those bytes stay lost until they are overwritten, so a service should check this after a
    /// recovery. The list covers only files and functions that failed.
    pub fn failed_reloads(&self) -> Vec<Error> {
        self.shared()
            .current_session()
            .failed_reloads
            .lock()
            .clone()
    }

    /// Returns how many times the driver has been restarted. One recovery may take several
    /// restarts, which are counted once it has succeeded. If the number differs between two calls,
    /// buffers may have gone back to their checkpoints in between.
    pub fn restarts(&self) -> u64 {
        self.shared().session().generation - 1
    }
}

/// Whether `error` calls for a recovery, and the attempt's session has failed.
fn was_interrupted(attempt: &Attempt, error: &Error) -> bool {
    error.needs_recovery() && attempt.session().health.has_failed()
}
