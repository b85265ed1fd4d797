//! Intel's GPUs, as sysfs shows them.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use super::{Machine, list, read_line};

pub(super) const INTEL: u64 = 0x8086;
const DISPLAY_CLASS: u64 = 0x03;
/// The BAR that maps a card's memory: `GEN12_LMEM_BAR` in `i915`, and `LMEM_BAR` in `xe`.
const MEMORY_BAR: usize = 2;
/// No discrete card has less memory than this, so a smaller BAR can't cover all of it.
const MIN_CARD_MEMORY: u64 = 4 << 30;

/// Device ids, as listed in `shared/source/dll/devices/devices_base.inl` of
/// `intel/compute-runtime`, and in Linux's `include/drm/intel/pciids.h`.
const BATTLEMAGE: RangeInclusive<u16> = 0xe200..=0xe2ff;
const DISCRETE: [RangeInclusive<u16>; 9] = [
    0x4905..=0x4909, // DG1
    0x4f80..=0x4f88, // Alchemist
    0x5690..=0x56cf,
    0x0b69..=0x0b6e, // Ponte Vecchio
    0x0bd0..=0x0bdb,
    0x0be0..=0x0be1,
    0x0be5..=0x0be5,
    BATTLEMAGE,
    0x674c..=0x6750, // Crescent Island
];
/// The high bytes of the device ids of Skylake, Kaby Lake, Coffee Lake (two values) and Ice Lake,
/// as listed in release 24.31 of that file. Only Intel's legacy packages support Level Zero on
/// them.
const LEGACY: [u16; 5] = [0x19, 0x59, 0x3e, 0x9b, 0x8a];
/// The high bytes of the device ids of Broadwell, Apollo Lake, Gemini Lake and Elkhart Lake (two
/// values). Even the legacy packages support only OpenCL on them.
const ONLY_OPENCL: [u16; 5] = [0x16, 0x5a, 0x31, 0x45, 0x4e];
/// GPUs that Linux drives, and that no release of Intel's driver lists.
const UNSUPPORTED: [RangeInclusive<u16>; 8] = [
    0x0042..=0x016a, // Ironlake, Sandy Bridge and Ivy Bridge
    0x0402..=0x042e, // Haswell
    0x0a02..=0x0a2e,
    0x0c02..=0x0c2e,
    0x0d02..=0x0d2e,
    0x0f30..=0x0f33, // Bay Trail
    0x22b0..=0x22b3, // Cherry Trail
    0x87c0..=0x87ca, // Amber Lake, except for 0x591c, which is listed as a Kaby Lake
];

/// An Intel GPU on the PCI bus.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// Such as `0000:03:00.0`.
    pub address: String,
    /// Its PCI device id.
    pub device_id: u16,
    /// The kernel module that drives it.
    pub module: Option<String>,
    /// The size in bytes of the PCI BAR through which the host accesses its memory. It is `None`
    /// for an integrated GPU, which has no memory of its own, and for an SR-IOV virtual function,
    /// which has only a share of it.
    pub bar: Option<u64>,
    /// Whether it has memory of its own.
    pub discrete: bool,
}

impl Gpu {
    /// Whether the host can see only part of its memory.
    pub fn has_small_bar(&self) -> bool {
        self.bar.is_some_and(|size| size < MIN_CARD_MEMORY)
    }

    /// Whether its kernel module is one that Intel's driver works with.
    pub(crate) fn is_driven(&self) -> bool {
        matches!(self.module.as_deref(), Some("i915" | "xe"))
    }

    pub(crate) fn is_battlemage(&self) -> bool {
        BATTLEMAGE.contains(&self.device_id)
    }

    pub(crate) fn is_legacy(&self) -> bool {
        LEGACY.contains(&(self.device_id >> 8))
    }

    pub(crate) fn has_only_opencl(&self) -> bool {
        ONLY_OPENCL.contains(&(self.device_id >> 8))
    }

    pub(crate) fn is_unsupported(&self) -> bool {
        UNSUPPORTED.iter().any(|ids| ids.contains(&self.device_id))
    }
}

pub(super) fn gpus(machine: &Machine) -> Option<Vec<Gpu>> {
    let bus = machine.path("/sys/bus/pci/devices");
    let addresses = list(&bus);
    let gpu = |address: String| read(&bus.join(&address), address);
    (!addresses.is_empty()).then(|| addresses.into_iter().filter_map(gpu).collect())
}

fn read(folder: &Path, address: String) -> Option<Gpu> {
    if number(&folder.join("class"))? >> 16 != DISPLAY_CLASS
        || number(&folder.join("vendor"))? != INTEL
    {
        return None;
    }
    let device_id = number(&folder.join("device"))?.try_into().ok()?;
    let module = fs::read_link(folder.join("driver")).ok();
    let module = module.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
    // Ponte Vecchio reuses some ids of an Atom's integrated GPU, which `gma500` drives.
    let discrete =
        DISCRETE.iter().any(|ids| ids.contains(&device_id)) && module.as_deref() != Some("gma500");
    let is_physical_card = discrete && !folder.join("physfn").exists();
    Some(Gpu {
        address,
        device_id,
        module,
        bar: is_physical_card.then(|| memory_bar(folder)).flatten(),
        discrete,
    })
}

/// The size of the memory BAR. The file `resource` has a line for each BAR, with its first address,
/// its last address and its flags.
fn memory_bar(folder: &Path) -> Option<u64> {
    let table = fs::read_to_string(folder.join("resource")).ok()?;
    let mut fields = table.lines().nth(MEMORY_BAR)?.split_whitespace().map(hex);
    let (first, last) = (fields.next()??, fields.next()??);
    (last > first).then(|| (last - first).saturating_add(1))
}

/// Reads a sysfs file that holds one hexadecimal number.
pub(super) fn number(file: &Path) -> Option<u64> {
    hex(&read_line(file)?)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
