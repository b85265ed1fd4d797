//! Resolves a kernel's pointers to bytes of memory, and checks every access.

use std::collections::BTreeMap;

use super::LANES;
use super::lanes::{Lanes, Mask};
use super::plan::{Binding, Plan};
use super::view::{Access, AccessKind, Bounds, Location, NULL_PAGES, View};
use crate::engine::code::{Storage, UNTAGGED};
use crate::engine::fault::{Cause, Trap};
use crate::engine::memory::{Bytes, Space, reaches};
use crate::engine::{Fault, Lookup};

/// The memory that one thread's groups can reach.
pub struct Memory<'a> {
    pub plan: &'a Plan<'a>,
    pub local: Bytes,
    /// The objects that were reached through pointers loaded from memory. Their tags continue after
    /// those of the kernel's own objects.
    indirect: Vec<IndirectObject>,
    /// The size and tag of each of those objects, by its address.
    indirect_by_address: BTreeMap<u64, (u64, u64)>,
}

struct IndirectObject {
    label: String,
    bounds: Bounds,
    constant: bool,
    /// Whether the kernel may access it although it is not an argument.
    allowed: bool,
}

impl<'a> Memory<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            local: Bytes::zeroed(plan.local_size.next_multiple_of(8)),
            indirect: Vec::new(),
            indirect_by_address: BTreeMap::new(),
        }
    }

    /// Returns the tag of a pointer that is about to be dereferenced, and looks it up if it has
    /// none.
    pub fn tag(&mut self, address: u64, tag: u64) -> u64 {
        if tag != UNTAGGED {
            return tag;
        }
        // If several arguments cover this address, take the one that allows the most.
        let room = |view: &View<'_>| view.size - (address - view.address);
        let best = self
            .arguments_at(address)
            .max_by_key(|(_, view)| (room(view) > 0, !view.constant, room(view)));
        best.map(|(tag, _)| tag)
            .unwrap_or_else(|| self.identify(address, true))
    }

    /// The tag of a pointer that was loaded, or made from an integer.
    ///
    /// An address in memory that the kernel may not access gets no tag. The pointer may only be out
    /// of bounds for now, and a later offset may bring it back into its own buffer.
    pub fn find_tag(&mut self, address: u64) -> u64 {
        self.identify(address, false)
    }

    /// The pointer arguments whose range contains `address` or ends at it. Arguments are the first
    /// objects of a kernel.
    fn arguments_at(&self, address: u64) -> impl Iterator<Item = (u64, View<'_>)> {
        let objects = (1..)
            .zip(&self.plan.kernel.code.objects)
            .take(self.plan.bindings.len());
        let arguments =
            objects.filter(|(_, object)| matches!(object.storage, Storage::Argument(_)));
        let views = arguments.map(|(tag, _)| (tag, self.view(tag)));
        views.filter(move |(_, view)| view.reaches(address))
    }

    /// The tag of the object whose range contains `address` or ends at it, or `UNTAGGED` if there
    /// is not exactly one.
    fn identify(&mut self, address: u64, is_used: bool) -> u64 {
        if Space::of(address) != Space::Global {
            let tag = Space::nearest_tag(address);
            let objects = self.plan.kernel.code.objects.len() as u64;
            return if tag <= objects { tag } else { UNTAGGED };
        }
        if address < NULL_PAGES {
            return UNTAGGED;
        }
        let argument = self
            .arguments_at(address)
            .map(|(tag, _)| tag)
            .reduce(|_, _| UNTAGGED);
        if let Some(tag) = argument {
            return tag;
        }
        match self.indirect_by_address.range(..=address).next_back() {
            Some((start, &(size, tag))) if reaches(*start, size, address) => tag,
            _ => self.discover(address, is_used),
        }
    }

    fn discover(&mut self, address: u64, is_used: bool) -> u64 {
        let Plan { kernel, launch, .. } = self.plan;
        let mut variables = kernel.variables.iter();
        let found = match variables.find(|variable| variable.region.reaches(address)) {
            Some(variable) => IndirectObject {
                label: match &variable.name {
                    Some(name) => format!("variable `{name}`"),
                    None => "a program-scope variable".to_owned(),
                },
                bounds: Bounds::new(Lookup::Live(variable.region.clone()), address),
                constant: variable.constant,
                allowed: true,
            },
            None => {
                let memory = launch.memory.find_pointee(address);
                let allowed = match &memory {
                    Lookup::Live(region) => launch.indirect_access.allows(region.kind()),
                    Lookup::Freed { .. } => false,
                    Lookup::Unknown => return UNTAGGED,
                };
                if !allowed && !is_used {
                    return UNTAGGED;
                }
                let bounds = Bounds::new(memory, address);
                IndirectObject {
                    label: format!("the allocation at {:#x}", bounds.address),
                    bounds,
                    constant: false,
                    allowed,
                }
            }
        };
        // A newer allocation may overlap a freed range, so the entry for a freed range covers only
        // this address.
        let (start, size) = match &found.bounds.memory {
            Lookup::Live(region) => (region.address(), region.size() as u64),
            _ => (address, 0),
        };
        self.indirect.push(found);
        let tag = (kernel.code.objects.len() + self.indirect.len()) as u64;
        self.indirect_by_address.insert(start, (size, tag));
        tag
    }

    /// Any number is accepted as a tag, since an ill-typed module can make one up.
    #[inline]
    pub fn view(&self, tag: u64) -> View<'_> {
        let objects = &self.plan.kernel.code.objects;
        let index = (tag as usize).wrapping_sub(1);
        let Some(object) = objects.get(index) else {
            return match self.indirect.get(index - objects.len()) {
                Some(found) => View {
                    allowed: found.allowed,
                    ..View::global(&found.label, &found.bounds, found.constant)
                },
                None => View::new("", 0, 0, Location::Nowhere, false),
            };
        };
        let view = |address, size: usize, location| {
            View::new(&object.label, address, size, location, object.constant)
        };
        let local = |offset, size| view(Space::Local.address(tag), size, Location::Local(offset));
        match object.storage {
            Storage::Private { offset, size } => {
                view(Space::Private.address(tag), size, Location::Private(offset))
            }
            Storage::Local { offset, size } => local(offset, size),
            Storage::Program(ref region) => {
                view(region.address(), region.size(), Location::Global(region))
            }
            Storage::Argument(index) => match self.plan.bindings[index] {
                Binding::Local { offset, size } => local(offset, size),
                Binding::Global(ref bounds) => View::global(&object.label, bounds, object.constant),
                Binding::Value => view(0, 0, Location::Nowhere),
            },
        }
    }

    /// Returns the memory that holds an object, the offset of lane 0's copy of the object in it,
    /// and the distance between the copies of neighbouring lanes. Only private objects have a copy
    /// per lane.
    #[inline]
    fn backing<'b>(
        &'b self,
        view: &View<'b>,
        private: &'b Bytes,
        access: Access,
    ) -> Result<(&'b Bytes, usize, usize), Cause> {
        match view.location {
            Location::Nowhere => Err(Cause::Unallocated),
            Location::Freed => Err(Cause::Freed),
            _ if !view.allowed => Err(Cause::Indirect),
            _ if view.constant && access.kind != AccessKind::Read => Err(Cause::ConstantWrite),
            Location::Private(start) => Ok((private, start, self.plan.kernel.code.private_size)),
            Location::Local(start) => Ok((&self.local, start, 0)),
            Location::Global(region) => Ok((
                region.bytes(),
                (view.address - region.address()) as usize,
                0,
            )),
        }
    }

    /// Checks an access for the first of `lanes`, and for every other lane that points into the
    /// same object. Returns the object's memory and the lanes that were checked, and stores their
    /// offsets into that memory in `offsets`.
    #[inline]
    pub fn locate<'b>(
        &'b mut self,
        private: &'b Bytes,
        (addresses, tags): (&Lanes, &Lanes),
        lanes: Mask,
        access: Access,
        offsets: &mut [usize; LANES],
    ) -> Result<(&'b Bytes, Mask), Trap> {
        let (tag, lanes) = self.select(addresses, tags, lanes);
        let bytes = self.locate_in(tag, private, addresses, lanes, access, offsets)?;
        Ok((bytes, lanes))
    }

    /// The tag of the object that the first of `lanes` points into, and the lanes that are known to
    /// point into it.
    #[inline(always)]
    pub fn select(&mut self, addresses: &Lanes, tags: &Lanes, lanes: Mask) -> (u64, Mask) {
        let first = lanes.first();
        let lanes = match tags[first] {
            UNTAGGED => Mask::range(first..first + 1),
            tag => lanes.where_equal(tags, tag),
        };
        (self.tag(addresses[first], tags[first]), lanes)
    }

    /// The rest of [`Self::locate`], for the lanes that [`Self::select`] returned.
    #[inline(always)]
    pub fn locate_in<'b>(
        &'b self,
        tag: u64,
        private: &'b Bytes,
        addresses: &Lanes,
        lanes: Mask,
        access: Access,
        offsets: &mut [usize; LANES],
    ) -> Result<&'b Bytes, Trap> {
        let view = self.view(tag);
        let trap = |lane: usize, cause| Trap {
            lane,
            fault: view.report(cause, addresses[lane], access),
        };
        let (bytes, start, stride) = self
            .backing(&view, private, access)
            .map_err(|cause| trap(lanes.first(), cause))?;
        for lane in lanes {
            match view.offset(addresses[lane], access) {
                Ok(offset) => {
                    offsets[lane] = start
                        .wrapping_add(lane.wrapping_mul(stride))
                        .wrapping_add(offset)
                }
                Err(cause) => return Err(trap(lane, cause)),
            }
        }
        Ok(bytes)
    }

    /// Checks the access of one lane. Returns the memory and the offset into it.
    pub fn locate_one<'b>(
        &'b self,
        private: &'b Bytes,
        address: u64,
        tag: u64,
        lane: usize,
        access: Access,
    ) -> Result<(&'b Bytes, usize), Fault> {
        let view = self.view(tag);
        let location = self
            .backing(&view, private, access)
            .and_then(|(bytes, start, stride)| {
                Ok((bytes, start + lane * stride + view.offset(address, access)?))
            });
        location.map_err(|cause| view.report(cause, address, access))
    }
}
