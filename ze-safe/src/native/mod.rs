//! The native backend: the only code that calls a driver. It is the same for Intel's and for the CPU
//! device, in the application and in a worker.
//!
//! | module | job |
//! |---|---|
//! | `requests` | sends a request to its context, or to a thread |
//! | `owners` | which context has an object |
//! | `context` | one lock over a context's objects: work, waits and deferred destruction |
//! | `timeline` | how far a stream or queue has come, and what holds it back |
//! | `commands` | launches, copies and fills, as commands of a list |
//! | `supplies`, `failures` | recycled events and staging; where errors stick |
//! | `driver` | thin wrappers over the C API, and the `unsafe` code |

mod clock;
mod commands;
mod context;
mod driver;
mod failures;
mod options;
mod owners;
mod requests;
mod supplies;
mod table;
#[cfg(all(test, feature = "cpu"))]
mod tests;
mod threads;
mod timeline;

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};

use context::Context;
use driver::Device;
pub use options::{NativeOptions, Observer};
use owners::Owners;
use table::unknown;
use ze_sys::Api;

use crate::diagnosis::{Evidence, Machine};
use crate::seam::{
    Backend, Command, DeviceId, Health, Id, Inventory, Launch, Op, Pace, Point, Request, Responder,
    Span,
};
use crate::{DriverChoice, Error, Result};

/// A driver in this process. There may be several at once.
pub struct Native {
    owners: Owners,
    devices: Vec<Arc<Device>>,
    inventory: Inventory,
    options: NativeOptions,
    health: Arc<Health>,
}

impl Native {
    /// Loads the driver and lists its devices.
    ///
    /// # Errors
    /// [`Error::NoDevice`](crate::Error::NoDevice) if there is no loader, driver or device, and
    /// [`Error::Invalid`](crate::Error::Invalid) for a mistyped setting of the CPU device.
    pub fn open(options: NativeOptions, health: Arc<Health>) -> Result<Self> {
        let choice = options.driver;
        let mut opened = driver::open(choice).and_then(|api| Self::start(api, options, health));
        if let (DriverChoice::System, Err(Error::NoDevice { detail, diagnoses })) =
            (choice, &mut opened)
        {
            *diagnoses = Evidence::no_device(&Machine::this(), detail).diagnose();
        }
        opened
    }

    fn start(api: &'static Api, options: NativeOptions, health: Arc<Health>) -> Result<Self> {
        let (devices, inventory) = driver::load(api, &options, &health)?;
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
        match self.owners.remove(id) {
            // An object whose creation failed has nothing to destroy.
            None => Ok(()),
            Some(context) if context.id() == id => context.close(),
            Some(owner) => owner.destroy(id),
        }
    }
}

#[allow(unsafe_code, reason = "the seam is unsafe to implement")]
// SAFETY: a wait is answered `Done` only once the driver has reported that point of its timeline
// passed, and a failed backend frees nothing.
unsafe impl Backend for Native {
    #[inline]
    unsafe fn post(&self, command: &Command<'_>) -> Result<()> {
        match *command {
            Command::Work(ref work) => {
                let context = self.owner(work.at.timeline)?;
                if let Op::Timed { timer, .. } = work.op {
                    self.owners.add(timer, work.at.timeline);
                }
                context.work(work)
            }
            Command::Destroy(id) => self.destroy(id),
            Command::Renew(id) => self.owner(id)?.renew(id),
        }
    }

    #[inline]
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.owner(at.timeline)?.launch(at, launch)
    }

    #[inline]
    unsafe fn request(&self, request: &Request<'_>, pace: Pace, responder: Responder) {
        self.route(request, pace, responder);
    }

    #[inline]
    unsafe fn try_wait(&self, point: Point, inherit: bool, pace: Pace) -> Option<Result<()>> {
        self.owner(point.timeline)
            .ok()?
            .try_wait(point, inherit, pace)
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

impl Drop for Native {
    fn drop(&mut self) {
        for context in self.owners.contexts() {
            if !self.health.has_failed() && context.is_open() {
                // What can't be destroyed is leaked, and nobody is left to tell.
                let _ = context.close();
            }
        }
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Native")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
