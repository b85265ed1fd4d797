//! The native backend: the only code that calls a driver. It is the same for Intel's and for the CPU
//! device, in the application and in a worker.
//!
//! | module | job |
//! |---|---|
//! | `requests` | sends a request to its context, or to a thread |
//! | `owners` | which context has an object |
//! | `context` | one lock over a context's objects: work, waits and deferred destruction |
//! | `objects` | the table of a context's objects |
//! | `timeline` | how far a stream or queue has come, and what holds it back |
//! | `launch`, `groups` | a launch, from its message to the driver's calls |
//! | `commands` | copies and fills, as commands of a list |
//! | `pools`, `failures` | recycled events and staging; where errors stick |
//! | `ffi` | thin wrappers over the C API, and the `unsafe` code |

mod clock;
mod commands;
mod context;
mod failures;
mod ffi;
mod groups;
mod launch;
mod objects;
mod options;
mod owners;
mod pools;
mod requests;
#[cfg(all(test, feature = "cpu"))]
mod tests;
mod threads;
mod timeline;

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};

use context::Context;
use ffi::Device;
use objects::unknown;
pub use options::{LocalOptions, Observer};
use owners::Owners;
use ze_sys::Api;

use crate::protocol::{Backend, Command, Inventory, Launch, Op, Request, Responder, WaitMode};
use crate::report::Health;
use crate::report::diagnosis::{Evidence, Machine};
use crate::types::{DeviceId, DriverChoice, Error, Id, Point, Result, Span};

/// A driver in this process. There may be several at once.
pub struct LocalBackend {
    owners: Owners,
    devices: Vec<Arc<Device>>,
    inventory: Inventory,
    options: LocalOptions,
    health: Arc<Health>,
}

impl LocalBackend {
    /// Loads the driver and lists its devices.
    ///
    /// # Errors
    /// [`Error::NoDevice`](crate::Error::NoDevice) if there is no loader, driver or device, and
    /// [`Error::Invalid`](crate::Error::Invalid) for a mistyped setting of the CPU device.
    pub fn open(options: LocalOptions, health: Arc<Health>) -> Result<Self> {
        let choice = options.driver;
        let mut opened = ffi::open(choice).and_then(|api| Self::start(api, options, health));
        if let (DriverChoice::System, Err(Error::NoDevice { detail, diagnoses })) =
            (choice, &mut opened)
        {
            *diagnoses = Evidence::no_device(&Machine::this(), detail).diagnose();
        }
        opened
    }

    fn start(api: &'static Api, options: LocalOptions, health: Arc<Health>) -> Result<Self> {
        let (devices, inventory) = ffi::load(api, &options, &health)?;
        Ok(Self {
            owners: Owners::default(),
            devices,
            inventory,
            options,
            health,
        })
    }

    /// Whether the devices run work. After a GPU reset, Intel's driver still starts but can't.
    pub(crate) fn devices_run_work(&self) -> Result<bool> {
        for device in &self.devices {
            if !device.runs_work()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The context that has an object, unless the backend has failed.
    #[inline(always)]
    fn owner(&self, id: Id) -> Result<&Arc<Context>> {
        self.health.check()?;
        self.owners.get(id).ok_or_else(|| unknown("object", id))
    }

    fn device(&self, DeviceId(index): DeviceId) -> Result<&Arc<Device>> {
        self.health.check()?;
        let device = self.devices.get(index as usize);
        device.ok_or_else(|| unknown("device", Id(index)))
    }

    fn destroy(&self, id: Id) -> Result<()> {
        self.health.check()?;
        match self.owners.get(id) {
            // An object whose creation failed has nothing to destroy.
            None => Ok(()),
            Some(context) if context.id() == id => {
                self.owners.remove(id);
                context.close()
            }
            Some(owner) => owner.destroy(id).map(|()| self.owners.remove(id)),
        }
    }
}

#[allow(unsafe_code, reason = "the seam is unsafe to implement")]
// SAFETY: a wait is answered `Done` only once the driver has reported that point of its timeline
// passed, and a failed backend frees nothing.
unsafe impl Backend for LocalBackend {
    #[inline]
    unsafe fn post(&self, command: &Command<'_>) -> Result<()> {
        match *command {
            Command::Work(ref work) => {
                let context = self.owner(work.at.timeline)?;
                if let Op::Timed { timer, .. } = work.op {
                    self.owners.add(timer, work.at.timeline);
                }
                // SAFETY: the caller's promise.
                unsafe { context.work(work) }
            }
            Command::Destroy(id) => self.destroy(id),
            Command::ClearPoison(id) => self.owner(id)?.renew(id),
        }
    }

    #[inline]
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.owner(at.timeline)?.launch(at, launch)
    }

    #[inline]
    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder) {
        self.route(request, wait_mode, responder);
    }

    #[inline]
    unsafe fn try_wait(
        &self,
        point: Point,
        inherit_failure: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        self.owner(point.timeline)
            .ok()?
            .try_wait(point, inherit_failure, wait_mode)
    }

    fn poll_room(&self, _: Option<&Waker>) -> Poll<()> {
        Poll::Ready(())
    }

    fn is_in_process(&self) -> bool {
        true
    }

    unsafe fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        self.owner(span.memory)?.map(span)
    }

    fn process_id(&self) -> Option<u32> {
        None
    }
}

impl Drop for LocalBackend {
    fn drop(&mut self) {
        for context in self.owners.contexts() {
            if !self.health.has_failed() && context.is_open() {
                // What can't be destroyed is leaked, and nobody is left to tell.
                let _ = context.close();
            }
        }
    }
}

impl fmt::Debug for LocalBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalBackend")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
