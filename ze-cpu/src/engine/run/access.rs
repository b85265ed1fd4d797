//! From a pointer to the bytes that it stands for, through every check.

use std::collections::BTreeMap;

use super::LANES;
use super::batch::Trap;
use super::lanes::{Lanes, Mask};
use super::plan::{Binding, Plan};
use super::view::{Access, NULL_PAGES, Place, Verb, View, Window};
use crate::engine::code::{Home, UNTAGGED};
use crate::engine::fault::Cause;
use crate::engine::memory::{Bytes, Space, reaches};
use crate::engine::{Fault, Lookup};

/// The memory that one thread's groups can reach.
pub struct Memory<'a> {
    pub plan: &'a Plan<'a>,
    pub local: Bytes,
    /// Memory that stored pointers have led to. Its tags follow those of the kernel's objects.
    found: Vec<Found>,
    /// The size and tag of each of `found`, by address.
    found_at: BTreeMap<u64, (u64, u64)>,
}

struct Found {
    label: String,
    window: Window,
    constant: bool,
    /// Whether the kernel may reach it without being given it.
    allowed: bool,
}

impl<'a> Memory<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            local: Bytes::zeroed(plan.local_size.next_multiple_of(8)),
            found: Vec::new(),
            found_at: BTreeMap::new(),
        }
    }

    /// The tag of a pointer that is about to be used, looked up now if it had none.
    pub fn tag(&mut self, address: u64, tag: u64) -> u64 {
        if tag != UNTAGGED {
            return tag;
        }
        // Of several arguments over the same bytes, take the one that allows the most.
        let room = |view: &View<'_>| view.size - (address - view.address);
        let best = self
            .arguments_at(address)
            .max_by_key(|(_, view)| (room(view) > 0, !view.constant, room(view)));
        best.map(|(tag, _)| tag)
            .unwrap_or_else(|| self.identify(address, true))
    }

    /// The tag of a pointer that was loaded, or made from an integer.
    ///
    /// Memory that the kernel can't use gives none: the pointer may have strayed there from a buffer
    /// that its next offset leads back to.
    pub fn trace(&mut self, address: u64) -> u64 {
        self.identify(address, false)
    }

    /// The pointer arguments that an address is in, or just past. They are the first objects.
    fn arguments_at(&self, address: u64) -> impl Iterator<Item = (u64, View<'_>)> {
        let objects = (1..)
            .zip(&self.plan.kernel.code.objects)
            .take(self.plan.bindings.len());
        let arguments = objects.filter(|(_, object)| matches!(object.home, Home::Argument(_)));
        let views = arguments.map(|(tag, _)| (tag, self.view(tag)));
        views.filter(move |(_, view)| view.reaches(address))
    }

    /// The tag of the object that an address is in, or just past, if there is just one.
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
        match self.found_at.range(..=address).next_back() {
            Some((start, &(size, tag))) if reaches(*start, size, address) => tag,
            _ => self.discover(address, is_used),
        }
    }

    fn discover(&mut self, address: u64, is_used: bool) -> u64 {
        let Plan { kernel, launch, .. } = self.plan;
        let mut variables = kernel.variables.iter();
        let found = match variables.find(|variable| variable.region.reaches(address)) {
            Some(variable) => Found {
                label: match &variable.name {
                    Some(name) => format!("variable `{name}`"),
                    None => "a program-scope variable".to_owned(),
                },
                window: Window::new(Lookup::Live(variable.region.clone()), address),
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
                let window = Window::new(memory, address);
                Found {
                    label: format!("the allocation at {:#x}", window.address),
                    window,
                    constant: false,
                    allowed,
                }
            }
        };
        // A freed range may have live ones over it, so it stands for this address alone.
        let (start, size) = match &found.window.memory {
            Lookup::Live(region) => (region.address(), region.size() as u64),
            _ => (address, 0),
        };
        self.found.push(found);
        let tag = (kernel.code.objects.len() + self.found.len()) as u64;
        self.found_at.insert(start, (size, tag));
        tag
    }

    /// Any number is accepted as a tag, since an ill-typed module can make one up.
    #[inline]
    fn view(&self, tag: u64) -> View<'_> {
        let objects = &self.plan.kernel.code.objects;
        let index = (tag as usize).wrapping_sub(1);
        let Some(object) = objects.get(index) else {
            return match self.found.get(index - objects.len()) {
                Some(found) => View {
                    allowed: found.allowed,
                    ..View::global(&found.label, &found.window, found.constant)
                },
                None => View::new("", 0, 0, Place::Nowhere, false),
            };
        };
        let view = |address, size: usize, place| {
            View::new(&object.label, address, size, place, object.constant)
        };
        let local = |offset, size| view(Space::Local.address(tag), size, Place::Local(offset));
        match object.home {
            Home::Private { offset, size } => {
                view(Space::Private.address(tag), size, Place::Private(offset))
            }
            Home::Local { offset, size } => local(offset, size),
            Home::Program(ref region) => {
                view(region.address(), region.size(), Place::Global(region))
            }
            Home::Argument(index) => match self.plan.bindings[index] {
                Binding::Local { offset, size } => local(offset, size),
                Binding::Global(ref window) => View::global(&object.label, window, object.constant),
                Binding::Value => view(0, 0, Place::Nowhere),
            },
        }
    }

    /// The bytes behind a view, where lane 0's copy starts in them, and the distance to the next lane's.
    #[inline]
    fn backing<'b>(
        &'b self,
        view: &View<'b>,
        private: &'b Bytes,
        access: Access,
    ) -> Result<(&'b Bytes, usize, usize), Cause> {
        match view.place {
            Place::Nowhere => Err(Cause::Unallocated),
            Place::Freed => Err(Cause::Freed),
            _ if !view.allowed => Err(Cause::Indirect),
            _ if view.constant && access.verb != Verb::Read => Err(Cause::ConstantWrite),
            Place::Private(start) => Ok((private, start, self.plan.kernel.code.private_size)),
            Place::Local(start) => Ok((&self.local, start, 0)),
            Place::Global(region) => Ok((
                region.bytes(),
                (view.address - region.address()) as usize,
                0,
            )),
        }
    }

    /// Checks an access for the first of `lanes`, and for all others that point into the same object.
    /// Gives that object's bytes and those lanes, and sets their `offsets` into the bytes.
    #[inline]
    pub fn locate<'b>(
        &'b mut self,
        private: &'b Bytes,
        (addresses, tags): (&Lanes, &Lanes),
        lanes: Mask,
        access: Access,
        offsets: &mut [usize; LANES],
    ) -> Result<(&'b Bytes, Mask), Trap> {
        let first = lanes.first();
        let lanes = match tags[first] {
            UNTAGGED => Mask::range(first..first + 1),
            tag => lanes.where_equal(tags, tag),
        };
        let tag = self.tag(addresses[first], tags[first]);
        let view = self.view(tag);
        let trap = |lane: usize, cause| Trap {
            lane,
            fault: view.report(cause, addresses[lane], access),
        };
        let (bytes, start, stride) = self
            .backing(&view, private, access)
            .map_err(|cause| trap(first, cause))?;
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
        Ok((bytes, lanes))
    }

    /// Checks one lane's access, and gives the bytes and the offset in them.
    pub fn locate_one<'b>(
        &'b self,
        private: &'b Bytes,
        address: u64,
        tag: u64,
        lane: usize,
        access: Access,
    ) -> Result<(&'b Bytes, usize), Fault> {
        let view = self.view(tag);
        let place = self
            .backing(&view, private, access)
            .and_then(|(bytes, start, stride)| {
                Ok((bytes, start + lane * stride + view.offset(address, access)?))
            });
        place.map_err(|cause| view.report(cause, address, access))
    }
}
