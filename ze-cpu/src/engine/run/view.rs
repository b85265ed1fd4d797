//! One access to one object: its bounds and alignment, and the report when either is wrong.

use std::fmt;

use crate::engine::fault::Cause;
use crate::engine::memory::reaches;
use crate::engine::{Fault, Lookup, Region};
use crate::engine_config::MAX_CHECKED_ALIGNMENT;

/// An address below this is taken for a null pointer with an offset.
pub const NULL_PAGES: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Read,
    Write,
    Update,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub verb: Verb,
    size: u64,
    align: u64,
}

impl Access {
    #[inline(always)]
    pub fn new(verb: Verb, size: u64, align: u64) -> Self {
        // An atomic operation is carried out by the host's own, which needs its full alignment.
        let align = match verb {
            Verb::Read | Verb::Write => align.min(MAX_CHECKED_ALIGNMENT),
            Verb::Update => align,
        };
        Self { verb, size, align }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Read => "read",
            Verb::Write => "write",
            Verb::Update => "atomic update",
        };
        let unit = if self.size == 1 { "byte" } else { "bytes" };
        write!(f, "{verb} of {} {unit}", self.size)
    }
}

/// The part of an allocation that a pointer may touch.
#[derive(Clone)]
pub struct Window {
    pub memory: Lookup,
    pub address: u64,
    pub size: usize,
}

impl Window {
    /// All of the `memory` that was found at `pointer`.
    pub fn new(memory: Lookup, pointer: u64) -> Self {
        let (address, size) = match memory {
            Lookup::Live(ref region) => (region.address(), region.size()),
            Lookup::Freed { address, size } => (address, size),
            Lookup::Unknown => (pointer, 0),
        };
        Self {
            memory,
            address,
            size,
        }
    }

    /// The `size` bytes from an address within it, unless they overrun a live allocation.
    pub fn narrow(self, address: u64, size: usize) -> Option<Self> {
        let room = self.size - (address - self.address) as usize;
        let fits = size <= room || !matches!(self.memory, Lookup::Live(_));
        fits.then_some(Self {
            address,
            size,
            ..self
        })
    }
}

/// An object, as it is at this moment.
pub struct View<'a> {
    pub label: &'a str,
    pub address: u64,
    pub size: u64,
    pub place: Place<'a>,
    pub constant: bool,
    pub allowed: bool,
}

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Private(usize),
    Local(usize),
    Global(&'a Region),
    Freed,
    Nowhere,
}

impl<'a> View<'a> {
    #[inline]
    pub fn new(
        label: &'a str,
        address: u64,
        size: usize,
        place: Place<'a>,
        constant: bool,
    ) -> Self {
        Self {
            label,
            address,
            size: size as u64,
            place,
            constant,
            allowed: true,
        }
    }

    #[inline]
    pub fn global(label: &'a str, window: &'a Window, constant: bool) -> Self {
        let place = match &window.memory {
            Lookup::Live(region) if !region.is_freed() => Place::Global(region),
            Lookup::Live(_) | Lookup::Freed { .. } => Place::Freed,
            Lookup::Unknown => Place::Nowhere,
        };
        Self::new(label, window.address, window.size, place, constant)
    }

    pub fn reaches(&self, address: u64) -> bool {
        reaches(self.address, self.size, address)
    }

    #[inline(always)]
    pub fn offset(&self, address: u64, access: Access) -> Result<usize, Cause> {
        let offset = address.wrapping_sub(self.address);
        if access.size > self.size || offset > self.size.wrapping_sub(access.size) {
            return Err(Cause::OutOfBounds);
        }
        if address & access.align.wrapping_sub(1) != 0 {
            return Err(Cause::Misaligned);
        }
        Ok(offset as usize)
    }

    #[cold]
    pub fn report(&self, cause: Cause, address: u64, access: Access) -> Fault {
        let Self { label, size, .. } = self;
        let memory = match self.place {
            Place::Private(_) => "private".to_owned(),
            Place::Local(_) => "local".to_owned(),
            Place::Global(_) if self.constant => "constant".to_owned(),
            Place::Global(region) => region.kind().to_string(),
            Place::Freed => "freed".to_owned(),
            Place::Nowhere => {
                let base = if label.is_empty() {
                    address
                } else {
                    self.address
                };
                let fault = Fault::new(if base < NULL_PAGES {
                    Cause::Null
                } else {
                    cause
                })
                .note("access", &format_args!("{access} at address {address:#x}"));
                return if label.is_empty() {
                    fault
                } else {
                    fault.note("buffer", label)
                };
            }
        };
        let offset = address.wrapping_sub(self.address) as i64;
        let alignment = match cause {
            Cause::Misaligned => format!(", which needs an alignment of {}", access.align),
            _ => String::new(),
        };
        Fault::new(cause)
            .note(
                "access",
                &format_args!("{access} at offset {offset}{alignment}"),
            )
            .note(
                "buffer",
                &format_args!("{label}, {size} bytes of {memory} memory"),
            )
    }
}
