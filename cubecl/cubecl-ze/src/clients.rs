//! Getting a client, and the operations that CubeCL's client lacks.

use std::collections::BTreeMap;

use cubecl_common::device::{Device, DeviceId, ServiceId};
use cubecl_common::device_handle::{CallResultExt, DeviceHandle};
use cubecl_core::ir::TargetProperties;
use cubecl_core::zspace::{Shape, Strides};
use cubecl_environment::backtrace::BackTrace;
use cubecl_server::client::Client;
use cubecl_server::runtime::Runtime;
use cubecl_server::server::{Handle, ServerError};
use parking_lot::Mutex;

use crate::device::ZeDevice;
use crate::driver::runtime;
use crate::server::{self, ZeServer};

static CLIENTS: Mutex<BTreeMap<DeviceId, Client>> = Mutex::new(BTreeMap::new());

/// Level Zero as a CubeCL [`Runtime`], for code that is generic over the runtime.
///
/// [`Runtime::client`] has no way to return an error, so it panics where [`client_on`] fails.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ZeRuntime;

impl Runtime for ZeRuntime {
    type Server = ZeServer;
    type Device = ZeDevice;

    fn client(device: &ZeDevice) -> Client {
        client_on(*device).unwrap_or_else(|error| panic!("{error}"))
    }

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        server::is_contiguous(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        TargetProperties::default()
    }

    fn enumerate_devices(type_id: u16) -> Vec<DeviceId> {
        let devices = runtime().map(|it| it.devices()).unwrap_or_default();
        let ids = (0..).map(|index| ZeDevice::nth(index).to_id());
        let ids = ids.take(devices.len());
        ids.filter(|id| id.type_id == type_id).collect()
    }
}

/// Returns a client on the default device.
///
/// # Errors
/// Those of [`runtime`], which this starts if need be.
pub fn client() -> ze_safe::Result<Client> {
    client_on(ZeDevice::default())
}

/// Returns a client on `device`. All the clients of a device share its tensors and kernels.
///
/// # Errors
/// Those of [`runtime`], or [`ze_safe::Error::NoDevice`] if there is no such device.
pub fn client_on(device: ZeDevice) -> ze_safe::Result<Client> {
    let id = device.to_id();
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&id) {
        return Ok(client.clone());
    }
    // This fails only if someone has called `Client::load` directly.
    let client = Client::try_init(id, ZeServer::new(device)?);
    let client = client.unwrap_or_else(|_| Client::load::<ZeServer>(id));
    Ok(clients.entry(id).or_insert(client).clone())
}

/// Restarts the driver after a crash, a hang or a lost device. On a healthy driver it does nothing.
///
/// Every client and compiled kernel then works again. A tensor has the contents of its last
/// [`checkpoint`]. Any other tensor from before the crash is an error to read or to launch with,
/// until [`Client::write`] has filled it.
///
/// Work that was queued before the call is dropped, so none of it runs on restored tensors. Other
/// threads must not queue more work meanwhile, if it would be wrong to run that on them.
///
/// # Errors
/// Those of [`ze_safe::Runtime::recover`].
pub fn recover() -> ze_safe::Result<()> {
    let runtime = runtime()?;
    if runtime.health().is_ok() {
        return Ok(());
    }
    let devices = Vec::from_iter(CLIENTS.lock().keys().copied());
    for device in devices {
        with_server(device, |_| ());
    }
    runtime.recover()
}

/// Copies tensors to the application's memory, so that [`recover`] brings them back as they are
/// now. It waits for the work that writes them, and saves either all of them or none.
///
/// A copy is kept until the tensor's next checkpoint, or until its last handle is dropped.
///
/// # Errors
/// Those that reading the tensors would give.
pub fn checkpoint<'a>(
    client: &Client,
    tensors: impl IntoIterator<Item = &'a Handle>,
) -> Result<(), ServerError> {
    let service = client.service_id();
    if service != ServiceId::of::<ZeServer>(service.device) {
        return Err(ServerError::ServiceMismatch {
            client: client.name().into(),
            requested: "cubecl-ze device".into(),
            backtrace: BackTrace::capture(),
        });
    }
    let tensors = Vec::from_iter(tensors);
    client.check(tensors.iter().copied())?;
    let tensors = Vec::from_iter(tensors.into_iter().map(|it| it.clone().binding()));
    with_server(service.device, |server| server.checkpoint(&tensors))
}

/// Runs `task` on a device's server, after all the work that its clients have queued.
fn with_server<T: Send>(device: DeviceId, task: impl FnOnce(&mut ZeServer) -> T + Send) -> T {
    let server = DeviceHandle::<ZeServer>::new(device);
    server.submit_blocking(task).unwrap_or_resume()
}
