//! The name of a device.

use cubecl_common::device::{Device, DeviceId};

/// One of the devices of the [driver](crate::runtime).
///
/// Device 0 is the one that [`ze_safe::Runtime::default_device`] picks. The others follow in the
/// driver's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ZeDevice {
    index: u16,
}

impl ZeDevice {
    /// The device at this position, which need not exist. The default device comes first, so the numbers
    /// may differ from those of [`ze_safe::Runtime::device`] and `ze info`.
    pub const fn nth(index: u16) -> Self {
        Self { index }
    }

    pub(crate) fn find(self, runtime: &ze_safe::Runtime) -> ze_safe::Result<ze_safe::Device> {
        let default = runtime.default_device()?;
        let mut devices = runtime.devices();
        devices.sort_by_key(|device| *device != default);
        let index = usize::from(self.index);
        // Beyond the end of the list, the runtime's own error says which devices there are.
        (devices.get(index).cloned()).map_or_else(|| runtime.device(index), Ok)
    }
}

impl Device for ZeDevice {
    fn from_id(id: DeviceId) -> Self {
        Self::nth(id.index_id)
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(0, self.index)
    }
}
