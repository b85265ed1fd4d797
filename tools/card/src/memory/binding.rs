//! A part of an object that is bound in an address space, and how the interpreter sees it.

use std::sync::Arc;

use rustix::io::Errno;

use super::backing::backing;
use super::{Object, PAGE_SIZE};
use crate::engine::{MemoryKind, Region};

/// Adjacent bindings are joined if their sizes are multiples of this, which is the driver's page
/// size for virtual memory. Smaller ones stay apart, so that a kernel that overruns one faults.
const JOINED_PAGE_SIZE: u64 = 2 << 20;

#[derive(Clone, Debug)]
pub(super) struct Binding {
    pub object: Arc<Object>,
    pub offset: u64,
    pub size: u64,
}

impl Binding {
    /// Checks a binding for `address`, and gets its object ready for the GPU.
    pub fn new(address: u64, object: Arc<Object>, offset: u64, size: u64) -> Result<Self, Errno> {
        let end = offset.checked_add(size);
        let fits = end.is_some_and(|end| end <= object.size());
        if !fits || size == 0 || !(address | offset | size).is_multiple_of(PAGE_SIZE) {
            return Err(Errno::INVAL);
        }
        object.place()?;
        Ok(Self {
            object,
            offset,
            size,
        })
    }

    pub fn part(&self, offset: u64, size: u64) -> Self {
        assert!(offset + size <= self.size);
        Self {
            object: self.object.clone(),
            offset: self.offset + offset,
            size,
        }
    }

    pub fn can_join(&self) -> bool {
        self.size.is_multiple_of(JOINED_PAGE_SIZE) && self.object.file_offset().is_some()
    }

    pub fn region(&self, address: u64) -> Arc<Region> {
        let (size, object) = (self.size as usize, self.object.clone());
        // SAFETY: the range is inside the object, which the region keeps alive. The card makes no
        // reference to an object's bytes.
        unsafe {
            let start = object.start().add(self.offset as usize);
            Region::new(address, size, self.kind(), start, object)
        }
    }

    fn kind(&self) -> MemoryKind {
        match self.object.device_size() {
            0 => MemoryKind::Host,
            _ => MemoryKind::Device,
        }
    }
}

/// One region for adjacent bindings, all of which [can be joined](Binding::can_join).
pub(super) fn joined_region(address: u64, run: &[&Binding]) -> Arc<Region> {
    let part = |it: &&Binding| Some((it.object.file_offset()? + it.offset, it.size));
    let parts = Vec::from_iter(run.iter().filter_map(part));
    let mut cached = run[0].object.joined.lock();
    cached.take_if(|view| view.parts != parts);
    let view = cached.get_or_insert_with(|| match backing().join(parts) {
        Ok(view) => Arc::new(view),
        Err(error) => stop!("cannot join adjacent objects: {error}"),
    });
    // SAFETY: the region keeps the view mapped. The card makes no reference to its bytes.
    unsafe { Region::new(address, view.size, run[0].kind(), view.start, view.clone()) }
}
