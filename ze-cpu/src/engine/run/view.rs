//! Checks the bounds and alignment of an access to an object, and writes the error report if the
//! check fails.

use std::fmt;

use crate::engine::fault::Cause;
use crate::engine::memory::reaches;
use crate::engine::{Fault, Lookup, Region};
use crate::engine_config::MAX_CHECKED_ALIGNMENT;

/// An address below this is reported as a null pointer plus an offset.
pub const NULL_PAGES: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Update,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub kind: AccessKind,
    size: u64,
    align: u64,
}

impl Access {
    #[inline(always)]
    pub fn new(kind: AccessKind, size: u64, align: u64) -> Self {
        // An atomic access uses the CPU's atomic instructions, which always need the full
        // alignment.
        let align = match kind {
            AccessKind::Read | AccessKind::Write => align.min(MAX_CHECKED_ALIGNMENT),
            AccessKind::Update => align,
        };
        Self { kind, size, align }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            AccessKind::Read => "read",
            AccessKind::Write => "write",
            AccessKind::Update => "atomic update",
        };
        let unit = if self.size == 1 { "byte" } else { "bytes" };
        write!(f, "{kind} of {} {unit}", self.size)
    }
}

/// The part of an allocation that a pointer may touch.
#[derive(Clone)]
pub struct Bounds {
    pub memory: Lookup,
    pub address: u64,
    pub size: usize,
}

impl Bounds {
    /// The range that covers all of `memory`, which is the result of looking up `pointer`.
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

    /// Narrows the range to the `size` bytes at `address`. Returns `None` if they exceed a live
    /// allocation.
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

/// The current address, size and location of an object that a pointer refers to.
pub struct View<'a> {
    pub label: &'a str,
    pub address: u64,
    pub size: u64,
    pub location: Location<'a>,
    pub constant: bool,
    /// Whether the kernel may access the object. That can depend on its indirect-access flags.
    pub allowed: bool,
}

/// Where an object's bytes are. Private and local objects have an offset into their memory.
#[derive(Clone, Copy)]
pub enum Location<'a> {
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
        location: Location<'a>,
        constant: bool,
    ) -> Self {
        Self {
            label,
            address,
            size: size as u64,
            location,
            constant,
            allowed: true,
        }
    }

    #[inline]
    pub fn global(label: &'a str, bounds: &'a Bounds, constant: bool) -> Self {
        let location = match &bounds.memory {
            Lookup::Live(region) if !region.is_freed() => Location::Global(region),
            Lookup::Live(_) | Lookup::Freed { .. } => Location::Freed,
            Lookup::Unknown => Location::Nowhere,
        };
        Self::new(label, bounds.address, bounds.size, location, constant)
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

    /// The object's name, size and kind of memory.
    pub fn describe(&self) -> String {
        let Self { label, size, .. } = self;
        let memory = match self.location {
            Location::Private(_) => "private".to_owned(),
            Location::Local(_) => "local".to_owned(),
            Location::Global(_) if self.constant => "constant".to_owned(),
            Location::Global(region) => region.kind().to_string(),
            Location::Freed => "freed".to_owned(),
            Location::Nowhere => "unallocated".to_owned(),
        };
        format!("{label}, {size} bytes of {memory} memory")
    }

    #[cold]
    pub fn report(&self, cause: Cause, address: u64, access: Access) -> Fault {
        if let Location::Nowhere = self.location {
            return self.report_wild_pointer(cause, address, access);
        }
        let offset = address.wrapping_sub(self.address) as i64;
        let alignment = match cause {
            Cause::Misaligned => format!(", which needs an alignment of {}", access.align),
            _ => String::new(),
        };
        let access = format!("{access} at offset {offset}{alignment}");
        let fault = Fault::new(cause).note("access", &access);
        fault.note("buffer", &self.describe())
    }

    /// A pointer that came from an argument has a label, and is null if that argument was.
    fn report_wild_pointer(&self, cause: Cause, address: u64, access: Access) -> Fault {
        let argument = (!self.label.is_empty()).then_some(self.label);
        let is_null = argument.map_or(address, |_| self.address) < NULL_PAGES;
        let fault = Fault::new(if is_null { Cause::Null } else { cause });
        let fault = fault.note("access", &format_args!("{access} at address {address:#x}"));
        match argument {
            Some(label) => fault.note("buffer", &label),
            None => fault,
        }
    }
}
