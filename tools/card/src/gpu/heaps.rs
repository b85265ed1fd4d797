//! The heaps in which the driver puts the arguments of kernels.
//!
//! One fill or copy can be several kernels. If an immediate list's heap fills up between two of them,
//! the driver lists only the new heap in the batch (see `createAndAssignNewHeap` and
//! `handleHeapsAndResidencyForImmediateRegularTask`). That works under i915, where an object stays
//! bound until it is evicted. So a batch may read arguments, and nothing else, from an unlisted heap
//! that still exists, if an earlier kernel of its queue had its arguments there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::memory::{AddressSpace, Object, PageFault, canonical};
use crate::model::KernelDriver;
use crate::settings::settings;

/// The heaps that a queue has read from, by address.
#[derive(Default)]
pub struct ArgumentHeaps(BTreeMap<u64, Weak<Object>>);

impl ArgumentHeaps {
    pub fn read(
        &mut self,
        space: &AddressSpace,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), PageFault> {
        if settings().model.kernel_driver == KernelDriver::I915 {
            if let Some((start, heap)) = space.object_at(address) {
                self.0.insert(start, Arc::downgrade(&heap));
            } else if let Some(earlier) = self.earlier_heap(address) {
                return earlier.read(address, bytes);
            }
        }
        space.read(address, bytes)
    }

    /// An address space with only the heap that starts nearest below an address.
    fn earlier_heap(&self, address: u64) -> Option<AddressSpace> {
        let mut below = self.0.range(..=canonical(address)).rev();
        let (start, heap) = below.find_map(|(&start, heap)| Some((start, heap.upgrade()?)))?;
        let (space, size) = (AddressSpace::default(), heap.size());
        space.bind(start, heap, 0, size).ok().map(|()| space)
    }
}
