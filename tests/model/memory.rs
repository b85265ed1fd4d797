//! The model of memory, and views that pair a real buffer with its bytes in the model.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use ze_safe::{AnyBuffer, Arg, Buffer, Context, HostBuffer, Result, SharedBuffer};
use ze_workspace::executes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

#[derive(Default)]
struct Memory {
    bytes: Vec<u8>,
    /// Live and forgotten guards.
    guards: Vec<(Range<usize>, Use)>,
    /// Whether a guard on any part of the allocation counts as covering all of it for work on the
    /// device. That is so for shared memory, unless the device allows concurrent access.
    indivisible: bool,
}

/// A range of bytes in the model. It doesn't keep the real buffer alive.
#[derive(Clone)]
pub struct Place {
    memory: Rc<RefCell<Memory>>,
    range: Range<usize>,
}

impl Place {
    /// All the bytes that an empty growable buffer can have.
    pub fn growable(capacity: usize) -> Self {
        Self {
            memory: Rc::default(),
            range: 0..capacity,
        }
    }

    pub fn resize(&self, len: usize) {
        self.memory.borrow_mut().bytes.resize(len, 0);
    }

    pub fn is_beyond_the_end(&self) -> bool {
        self.len() > 0 && self.range.end > self.memory.borrow().bytes.len()
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self {
            memory: self.memory.clone(),
            range: start + range.start..start + range.end,
        }
    }

    pub fn get(&self) -> Vec<u8> {
        self.memory.borrow().bytes[self.indices()].to_vec()
    }

    pub fn set(&self, bytes: &[u8]) {
        self.memory.borrow_mut().bytes[self.indices()].copy_from_slice(bytes);
    }

    /// An empty place can be used even if it lies beyond the end of a growable buffer.
    fn indices(&self) -> Range<usize> {
        if self.len() == 0 {
            0..0
        } else {
            self.range.clone()
        }
    }

    pub fn words(&self) -> Vec<u32> {
        let bytes = self.get();
        let words = bytes.as_chunks().0.iter();
        words.map(|&word| u32::from_ne_bytes(word)).collect()
    }

    pub fn map_words(&self, change: impl Fn(usize, u32) -> u32) {
        let words = self.words().into_iter().enumerate();
        let words: Vec<_> = words.map(|(at, word)| change(at, word)).collect();
        self.set(bytemuck::cast_slice(&words));
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.memory, &other.memory) && overlap(&self.range, &other.range)
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.memory, &other.memory) && self.range == other.range
    }

    pub fn refuses_work(&self, usage: Use) -> bool {
        let memory = self.memory.borrow();
        match memory.indivisible && self.len() > 0 {
            true => memory.is_guarded(&(0..memory.bytes.len()), usage),
            false => self.refuses_guard(usage),
        }
    }

    pub fn refuses_guard(&self, usage: Use) -> bool {
        self.memory.borrow().is_guarded(&self.range, usage)
    }

    pub fn add_guard(&self, usage: Use) {
        let guard = (self.range.clone(), usage);
        self.memory.borrow_mut().guards.push(guard);
    }

    pub fn remove_guard(&self, usage: Use) {
        let (guards, guard) = (
            &mut self.memory.borrow_mut().guards,
            (self.range.clone(), usage),
        );
        guards.remove(guards.iter().position(|it| *it == guard).unwrap());
    }

    #[track_caller]
    pub fn assert_holds(&self, bytes: &[u8]) {
        let (expected, range) = (self.get(), &self.range);
        assert_eq!(bytes.len(), expected.len());
        if executes() && bytes != expected {
            let at = (0..).find(|&at| bytes[at] != expected[at]).unwrap();
            let (found, expected) = (bytes[at], expected[at]);
            panic!("byte {at} of {range:?} is {found:#x}, and {expected:#x} in the model");
        }
    }
}

impl Memory {
    fn is_guarded(&self, range: &Range<usize>, usage: Use) -> bool {
        let mut near = self.guards.iter().filter(|it| overlap(&it.0, range));
        near.any(|it| it.1 == Use::Write || usage == Use::Write)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// A buffer in any kind of memory.
#[derive(Clone)]
pub enum Handle<T> {
    Device(Buffer<T>),
    Host(HostBuffer<T>),
    Shared(SharedBuffer<T>),
}

/// Evaluates an expression with the buffer in a [`Handle`]. With the prefix `map`, the result is
/// wrapped in a new `Handle` of the same kind.
macro_rules! with_buffer {
    (map $handle:expr, $buffer:ident => $body:expr) => {
        match $handle {
            $crate::memory::Handle::Device($buffer) => $crate::memory::Handle::Device($body),
            $crate::memory::Handle::Host($buffer) => $crate::memory::Handle::Host($body),
            $crate::memory::Handle::Shared($buffer) => $crate::memory::Handle::Shared($body),
        }
    };
    ($handle:expr, $buffer:ident => $body:expr) => {
        match $handle {
            $crate::memory::Handle::Device($buffer) => $body,
            $crate::memory::Handle::Host($buffer) => $body,
            $crate::memory::Handle::Shared($buffer) => $body,
        }
    };
}
pub(crate) use with_buffer;

impl<T> Handle<T> {
    pub fn argument(&self) -> Arg<'_> {
        with_buffer!(self, buffer => buffer.into())
    }

    pub fn any(&self) -> &dyn AnyBuffer {
        with_buffer!(self, buffer => buffer)
    }
}

/// A buffer, and what it should hold.
#[derive(Clone)]
pub struct View<T = u8> {
    pub handle: Handle<T>,
    pub place: Place,
}

impl View {
    /// Allocates a buffer of a random kind and size. A few are empty, and a few take several chunks
    /// to transfer. Most have similar sizes, so that the memory pool reuses their blocks.
    pub fn allocate(context: &Context, rng: &mut Rng) -> Result<Self> {
        let len = match rng.u8(..40) {
            0 => 0,
            1 => rng.usize(200_000..700_000),
            2..10 => rng.usize(1..64),
            _ => rng.usize(64..1500),
        };
        let handle = match rng.u8(..3) {
            0 if len > 0 && rng.u8(..4) == 0 => {
                Handle::Device(shared_by_dma_buf(context, len, rng)?)
            }
            0 => Handle::Device(context.device_buffer(len)?),
            1 => Handle::Host(context.host_buffer(len)?),
            _ => Handle::Shared(context.shared_buffer(len)?),
        };
        let concurrent = context.device().properties().concurrent_shared_access;
        let memory = Memory {
            bytes: vec![0; len],
            guards: Vec::new(),
            indivisible: matches!(handle, Handle::Shared(_)) && !concurrent,
        };
        let place = Place {
            memory: Rc::new(RefCell::new(memory)),
            range: 0..len,
        };
        Ok(Self { handle, place })
    }

    pub fn len(&self) -> usize {
        self.place.len()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            handle: with_buffer!(map &self.handle, it => it.slice(range.clone()).unwrap()),
            place: self.place.slice(range),
        }
    }

    /// Returns a slice of `len` bytes at a random offset.
    pub fn part(&self, len: usize, rng: &mut Rng) -> Self {
        let start = rng.usize(..=self.len() - len);
        self.slice(start..start + len)
    }

    /// Returns a view of up to `limit` elements of type `T`, from the first byte that is aligned
    /// for `T`.
    pub fn cast<T: bytemuck::Pod>(&self, limit: usize) -> Option<View<T>> {
        let start = self.place.range.start.wrapping_neg() % align_of::<T>();
        let len = limit.min(self.len().checked_sub(start)? / size_of::<T>());
        let Self { handle, place } = self.slice(start..start + len * size_of::<T>());
        let handle = with_buffer!(map handle, it => it.cast().unwrap());
        Some(View { handle, place })
    }
}

/// Returns a zeroed buffer that is exportable, or has been imported from one that no longer exists.
#[allow(unsafe_code, reason = "dma-bufs are unsafe to share")]
fn shared_by_dma_buf(context: &Context, len: usize, rng: &mut Rng) -> Result<Buffer<u8>> {
    if rng.bool() {
        return context.exportable_buffer(len);
    }
    // A context of its own frees the exported buffer however busy the program's streams are.
    let exporter = context.device().context()?;
    // SAFETY: the exported buffer is dropped at once, so only the imported one uses the memory.
    let file = unsafe { exporter.exportable_buffer::<u8>(len)?.export_dma_buf() }?;
    exporter.trim()?;
    // SAFETY: as above.
    unsafe { context.import_dma_buf(file, len) }
}
