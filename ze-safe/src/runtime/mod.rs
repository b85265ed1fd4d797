//! The root of all handles.

mod builder;
mod recovery;

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};

pub use builder::RuntimeBuilder;
use parking_lot::{Mutex, ReentrantMutex, RwLock};

use crate::info::{DeviceKind, Uuid};
use crate::seam::{Cache, Connector, DeviceId, Inventory, Reply, Request};
use crate::session::{Ids, Session, block_on, done, oneshot};
use crate::track::Scope;
use crate::{Device, Driver, Error, Result};

/// A loaded Level Zero stack: in this process from [`Runtime::load`], or in a supervised worker
/// from `ze_isolate::spawn`. Everything else works the same in both.
///
/// Like every handle here it is cheap to clone, can be shared between threads, and is kept alive by
/// what was made from it. Runtimes are independent: a worker for each tenant keeps tenants apart.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    connector: Box<dyn Connector>,
    cache: Option<Arc<Cache>>,
    session: RwLock<Arc<Session>>,
    inventory: Inventory,
    ids: Arc<Ids>,
    contexts: Mutex<Vec<Weak<Scope>>>,
    /// Held through a recovery, and true meanwhile.
    recovering: ReentrantMutex<Cell<bool>>,
    /// Counts the sessions that have been started.
    sessions: std::sync::atomic::AtomicU64,
}

impl Runtime {
    /// Loads the driver into this process: the system's, unless `ZE_SAFE_DRIVER=cpu` asks for the
    /// built-in device.
    ///
    /// A crash of the driver is then a crash of the program, and modules load only once they are
    /// [trusted](crate::Spirv::trusted).
    ///
    /// # Errors
    /// [`Error::NoDevice`] if there is no loader, driver or device.
    #[doc(alias = "zeInit", alias = "zeInitDrivers")]
    pub fn load() -> Result<Self> {
        Self::builder().load()
    }

    /// Loads the driver into this process, with settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    pub(crate) fn connect(connector: Box<dyn Connector>) -> Result<Self> {
        let cache = connector.cache()?.map(Arc::new);
        let session = Session::start(&*connector, 1, None)?;
        let inventory = take_inventory(&session)?;
        Ok(Self(Arc::new(Inner {
            connector,
            cache,
            session: RwLock::new(session),
            inventory,
            ids: Arc::default(),
            contexts: Mutex::default(),
            recovering: ReentrantMutex::default(),
            sessions: 1.into(),
        })))
    }

    /// The drivers that the loader found.
    #[doc(alias = "zeDriverGet")]
    pub fn drivers(&self) -> Vec<Driver> {
        (0..self.0.inventory.drivers.len())
            .map(|index| Driver::new(self, index as u32))
            .collect()
    }

    /// The root devices of all drivers. There is at least one.
    #[doc(alias = "zeDeviceGet")]
    pub fn devices(&self) -> Vec<Device> {
        self.all_devices()
            .filter(|device| device.parent().is_none())
            .collect()
    }

    /// The first discrete GPU, or else the first integrated one, or else the first device.
    pub fn default_device(&self) -> Result<Device> {
        let rank = |device: &Device| match device.properties().kind {
            DeviceKind::DiscreteGpu => 0,
            DeviceKind::IntegratedGpu => 1,
            _ => 2,
        };
        self.devices()
            .into_iter()
            .min_by_key(rank)
            .ok_or_else(|| self.no_device("at all"))
    }

    /// The device at this place in [`devices`](Self::devices). `ZE_AFFINITY_MASK` and
    /// `ZE_FLAT_DEVICE_HIERARCHY` change the numbering, so store a UUID rather than an index.
    pub fn device(&self, index: usize) -> Result<Device> {
        self.devices()
            .into_iter()
            .nth(index)
            .ok_or_else(|| self.no_device(format_args!("number {index}")))
    }

    /// The first root device whose name contains `name`, in any case.
    pub fn device_by_name(&self, name: &str) -> Result<Device> {
        let part = name.to_lowercase();
        let found = self
            .devices()
            .into_iter()
            .find(|device| device.name().to_lowercase().contains(&part));
        found.ok_or_else(|| self.no_device(format_args!("named {name:?}")))
    }

    /// The device or sub-device with this identity.
    pub fn device_by_uuid(&self, uuid: Uuid) -> Result<Device> {
        let found = self
            .all_devices()
            .find(|device| device.properties().uuid == uuid);
        found.ok_or_else(|| self.no_device(format_args!("with the UUID {uuid}")))
    }

    /// The crash, hang or loss of a device that every call now returns, if there has been one since
    /// the last [recovery](Self::recover).
    pub fn health(&self) -> Result<()> {
        self.session().check()
    }

    /// The process id of the current worker, or `None` if the driver is in this process.
    pub fn worker_id(&self) -> Option<u32> {
        self.session().process_id()
    }

    /// Ends the runtime, and waits until its work has finished and the driver has destroyed all that
    /// it had. Dropping the last handle ends it too, but without waiting, so nobody gets the error.
    ///
    /// # Errors
    /// A crash, hang or loss of a device, now or since the last [recovery](Self::recover).
    /// [`Error::Invalid`] if another handle is left, through which the runtime then lives on.
    pub fn shutdown(self) -> Result<()> {
        let Some(runtime) = Arc::into_inner(self.0) else {
            return Err(Error::invalid(
                "can't shut down a runtime that is still in use",
                "first drop its clones, and every device, context, stream, buffer, module, kernel \
                 and event that was made from it",
            ));
        };
        let session = runtime.session.into_inner();
        let (sender, released) = oneshot();
        session.after_release(session.held_ends(), || sender.send(Ok(())));
        block_on(|_| released)?;
        session.ask(&Request::Finish, done)
    }

    fn all_devices(&self) -> impl Iterator<Item = Device> {
        (0..self.0.inventory.devices.len()).map(|index| Device::new(self, DeviceId(index as u32)))
    }

    fn no_device(&self, wanted: impl fmt::Display) -> Error {
        let devices = self.devices();
        let listing: Vec<_> = devices
            .iter()
            .enumerate()
            .map(|(index, it)| format!("{index}: {}", it.name()))
            .collect();
        let detail = format!(
            "there is none {wanted}\n  help:   the devices are {}",
            listing.join(", ")
        );
        Error::NoDevice {
            detail,
            diagnoses: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn session(&self) -> Arc<Session> {
        Arc::clone(&self.0.session.read())
    }

    #[inline]
    pub(crate) fn inventory(&self) -> &Inventory {
        &self.0.inventory
    }

    pub(crate) fn cache(&self) -> Option<&Arc<Cache>> {
        self.0.cache.as_ref()
    }

    pub(crate) fn expect_output(&self) {
        self.0.connector.expect_output();
    }

    pub(crate) fn ids(&self) -> &Arc<Ids> {
        &self.0.ids
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Has recoveries rebuild a context that was just made in `session`.
    pub(crate) fn register(&self, scope: &Arc<Scope>, session: &Session) -> Result<()> {
        self.name_subject(scope, session);
        let mut contexts = self.0.contexts.lock();
        // A recovery starts after a failure, so one that has missed this context is noticed here.
        session.check()?;
        contexts.retain(|scope| scope.strong_count() > 0);
        contexts.push(Arc::downgrade(scope));
        Ok(())
    }

    /// Has the session's reports name a context's driver and device.
    fn name_subject(&self, scope: &Scope, session: &Session) {
        let device = Device::new(self, scope.device());
        *session.health.subject.lock() = Some((
            device.driver().properties().clone(),
            device.properties().clone(),
        ));
    }
}

fn take_inventory(session: &Session) -> Result<Inventory> {
    let inventory = session.ask(&Request::Inventory, |reply| match reply {
        Reply::Inventory(inventory) => Some(*inventory),
        _ => None,
    })?;
    session.pace_devices(&inventory);
    Ok(inventory)
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("worker_id", &self.worker_id())
            .finish_non_exhaustive()
    }
}
