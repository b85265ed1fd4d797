//! Program-scope variables.
//!
//! The interpreter has memory of its own for them, and the host reads and writes the driver's. So
//! the card copies them in before a launch, and out after it.

use std::ptr;
use std::sync::Arc;

use crate::engine::Region;
use crate::memory::{AddressSpace, PageFault};

/// The interpreter's copy of a variable, for the length of one launch.
pub struct Mirror {
    address: u64,
    region: Arc<Region>,
    before: Vec<u8>,
}

impl Mirror {
    pub fn read(
        space: &AddressSpace,
        address: u64,
        region: Arc<Region>,
    ) -> Result<Self, PageFault> {
        let mut before = vec![0; region.size()];
        space.read(address, &mut before)?;
        // SAFETY: the region has this size. The driver gives all kernels to one queue, so no other
        // launch is using the region.
        unsafe {
            ptr::copy_nonoverlapping(before.as_ptr(), region.backing().as_ptr(), before.len())
        };
        Ok(Self {
            address,
            region,
            before,
        })
    }

    /// Writes only the bytes that changed, since the copy engine may be writing others.
    pub fn write_back(&self, space: &AddressSpace) -> Result<(), PageFault> {
        let mut after = vec![0; self.before.len()];
        let source = self.region.backing().as_ptr();
        // SAFETY: as in `read`, and this launch has ended.
        unsafe { ptr::copy_nonoverlapping(source, after.as_mut_ptr(), after.len()) };
        let bytes = (self.address..).zip(self.before.iter().zip(after));
        let mut changed = bytes.filter(|(_, (before, after))| *before != after);
        changed.try_for_each(|(address, (_, byte))| space.write(address, &[byte]))
    }
}
