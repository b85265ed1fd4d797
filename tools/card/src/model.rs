//! The cards that can be imitated.

/// Where the card sits on the PCI bus. `xtask/src/drivers/card.sh` has the same address.
pub const PCI_ADDRESS: &str = "0000:03:00.0";

/// Linux's driver for a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelDriver {
    Xe,
    I915,
}

impl KernelDriver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xe => "xe",
            Self::I915 => "i915",
        }
    }
}

/// A generation of the hardware, which decides the layout of some commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Alchemist,
    Battlemage,
}

#[derive(Debug)]
pub struct Model {
    pub kernel_driver: KernelDriver,
    pub generation: Generation,
    pub device_id: u16,
    pub revision: u8,
    /// The architecture, release and revision of the graphics IP.
    pub ip_version: [u16; 3],
    pub memory: u64,
    pub slices: u32,
    pub subslices: u32,
    pub eus_per_subslice: u32,
    pub l3_banks: u32,
}

pub const B580: Model = Model {
    kernel_driver: KernelDriver::Xe,
    generation: Generation::Battlemage,
    device_id: 0xe20b,
    revision: 0,
    ip_version: [20, 1, 0],
    memory: 12 << 30,
    slices: 5,
    subslices: 20,
    eus_per_subslice: 8,
    l3_banks: 24,
};

pub const A770: Model = Model {
    kernel_driver: KernelDriver::I915,
    generation: Generation::Alchemist,
    device_id: 0x56a0,
    revision: 8,
    ip_version: [12, 55, 8],
    memory: 16 << 30,
    slices: 8,
    subslices: 32,
    eus_per_subslice: 16,
    l3_banks: 32,
};

impl Model {
    /// The firmware's description of the hardware, which both kernel drivers pass on.
    pub fn hardware_table(&self) -> Vec<u8> {
        const SLICES: u32 = 1;
        const SUBSLICES: u32 = 2;
        const EUS_PER_SUBSLICE: u32 = 3;
        const MEMORY_CHANNELS: u32 = 10;
        const MEMORY_TYPE: u32 = 11;
        const THREADS_PER_EU: u32 = 15;
        const RENDER_ENGINES: u32 = 23;
        const COMPUTE_ENGINES: u32 = 24;
        const SAVE_AREA_MIB: u32 = 62;
        const L3_BANK_KIB: u32 = 64;
        const LOCAL_MEMORY_KIB: u32 = 65;
        const GDDR6: u32 = 4;

        let entries = [
            (SLICES, self.slices),
            (SUBSLICES, self.subslices),
            (EUS_PER_SUBSLICE, self.eus_per_subslice),
            (MEMORY_CHANNELS, 8),
            (MEMORY_TYPE, GDDR6),
            (THREADS_PER_EU, 8),
            (RENDER_ENGINES, 1),
            (COMPUTE_ENGINES, 1),
            (SAVE_AREA_MIB, 8),
            (L3_BANK_KIB, 512),
            (LOCAL_MEMORY_KIB, 128),
        ];
        // An entry is a key, a number of values, and the values.
        let words = entries.into_iter().flat_map(|(key, value)| [key, 1, value]);
        words.flat_map(u32::to_le_bytes).collect()
    }
}
