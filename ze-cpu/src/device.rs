//! The devices that the driver reports. They are the same on every machine, so that tests are
//! reproducible.

use std::ptr;
use std::sync::OnceLock;

use ze_sys::*;

use crate::error::{Error, Result, require};
use crate::settings::settings;

/// The largest allocation that needs no relaxed-limits descriptor. An Arc A770 has the same limit.
const MAX_ALLOCATION: u64 = (4 << 30) - (8 << 10);

/// For each root device, why it was lost for good. Only the quirk `device_stays_lost` sets these.
static PERMANENT_LOSSES: [OnceLock<Error>; Device::ROOTS.len()] = [const { OnceLock::new() }; _];

/// A root device or a sub-device. A sub-device shares its root's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Device {
    pub root: u8,
    pub sub: Option<u8>,
}

impl Device {
    pub const ROOTS: [Self; 2] = [Self::new(0, None), Self::new(1, None)];
    const SUBS: [Self; 2] = [Self::new(1, Some(0)), Self::new(1, Some(1))];

    const fn new(root: u8, sub: Option<u8>) -> Self {
        Self { root, sub }
    }

    pub fn get(handle: ze_device_handle_t) -> Result<Self> {
        let mut all = Self::ROOTS.into_iter().chain(Self::SUBS);
        all.find(|it| it.handle() == handle).ok_or_else(|| {
            let message = format!("{handle:p} is not a device handle");
            Error::misuse(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, message)
        })
    }

    pub fn handle(self) -> ze_device_handle_t {
        ptr::without_provenance_mut(0x2000 + 0x10 * usize::from(self.number()))
    }

    fn number(self) -> u8 {
        self.root << 4 | self.sub.map_or(0, |sub| sub + 1)
    }

    pub fn root_device(self) -> Self {
        Self::new(self.root, None)
    }

    pub fn sub_devices(self) -> impl Iterator<Item = Self> + Clone {
        (Self::SUBS.into_iter()).filter(move |sub| sub.root_device() == self)
    }

    pub fn permanent_loss(self) -> Option<&'static Error> {
        PERMANENT_LOSSES[usize::from(self.root)].get()
    }

    pub fn lose_permanently(self, cause: &Error) {
        PERMANENT_LOSSES[usize::from(self.root)].get_or_init(|| cause.clone());
    }

    pub fn name(self) -> String {
        match self.sub {
            Some(sub) => format!("ze-cpu {}.{sub}", self.root),
            None => format!("ze-cpu {}", self.root),
        }
    }

    pub fn uuid(self) -> [u8; 16] {
        let mut uuid = *b"ze-cpu device \0\0";
        uuid[15] = self.number();
        uuid
    }

    /// No real device is in this PCI domain, so a program won't mistake a device in sysfs for this
    /// one.
    pub fn pci_address(self) -> ze_pci_address_ext_t {
        ze_pci_address_ext_t {
            domain: 0xffff,
            bus: self.root.into(),
            device: 0,
            function: 0,
        }
    }
}

pub(crate) fn max_allocation() -> u64 {
    MAX_ALLOCATION.min(settings().memory)
}

/// A command queue group. Casting it to an integer gives its ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueGroup {
    Compute,
    Copy,
}

impl QueueGroup {
    pub const ALL: [Self; 2] = [Self::Compute, Self::Copy];
    pub const QUEUES: u32 = 4;

    pub fn get(ordinal: u32) -> Result<Self> {
        require!(
            (ordinal as usize) < Self::ALL.len(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "there is no queue group with ordinal {ordinal}"
        );
        Ok(Self::ALL[ordinal as usize])
    }

    pub fn max_fill_pattern(self) -> usize {
        match self {
            Self::Compute => 128,
            Self::Copy => 1,
        }
    }
}
