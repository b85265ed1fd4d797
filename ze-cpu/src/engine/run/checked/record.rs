//! Packs who made an access, when and where into one word.

use crate::engine::run::plan::Plan;

/// An access, packed as [`Format`] describes. Zero stands for none.
pub type Record = u64;

/// From its highest bits down, a [`Record`] has the group's turn plus one, the time, the site and
/// the work item. Each launch gives the time all the bits that the others don't need.
#[derive(Clone, Copy)]
pub struct Format {
    pub site_shift: u32,
    pub time_shift: u32,
    pub group_shift: u32,
}

impl Format {
    /// A launch with too many groups to leave this many bits reuses the groups' numbers.
    const MIN_TIME_BITS: u32 = 12;

    pub fn new(plan: &Plan<'_>) -> Self {
        let bits = |largest: u64| u64::BITS - largest.leading_zeros();
        // One more work item stands for the asynchronous copies.
        let site_shift = bits(plan.items as u64);
        let time_shift = site_shift + bits(plan.kernel.code.sites.len() as u64);
        let spare = (u64::BITS - time_shift).saturating_sub(bits(plan.groups));
        Self {
            site_shift,
            time_shift,
            group_shift: time_shift + spare.clamp(Self::MIN_TIME_BITS, u32::BITS - 1),
        }
    }

    #[inline(always)]
    pub fn item(self, record: Record) -> usize {
        (record & ((1 << self.site_shift) - 1)) as usize
    }

    pub fn site(self, record: Record) -> u32 {
        ((record & ((1 << self.time_shift) - 1)) >> self.site_shift) as u32
    }

    #[inline(always)]
    pub fn time(self, record: Record) -> u32 {
        ((record & ((1 << self.group_shift) - 1)) >> self.time_shift) as u32
    }

    pub fn turn(self, record: Record) -> u64 {
        (record >> self.group_shift) - 1
    }
}
