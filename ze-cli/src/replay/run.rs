//! Runs a capture through the safe API, which checks every launch as it would for any program.

use std::collections::btree_map::{BTreeMap, Entry};

use ze_safe::__private::capture::{self, Action, Argument, Capture, Key, Launch, Memory, Span};
use ze_safe::__private::make;
use ze_safe::info::{ParamKind, Type};
use ze_safe::{
    AnyBuffer, Arg, Buffer, Context, Device, Engine, Enqueue, Grid, HostBuffer, Kernel, Module,
    PointerTable, Queue, Result, SharedBuffer, Spirv, Stream,
};

use crate::data::{Array, Element};

/// The most bytes in one transfer, which is the limit for a recorded write.
const CHUNK: usize = 1 << 20;

/// A buffer in any kind of memory.
enum Bytes {
    Device(Buffer<u8>),
    Host(HostBuffer<u8>),
    Shared(SharedBuffer<u8>),
}

/// Evaluates an expression for the buffer in a [`Bytes`].
macro_rules! with {
    ($bytes:expr, |$buffer:ident| $body:expr) => {
        match &$bytes {
            Bytes::Device($buffer) => $body,
            Bytes::Host($buffer) => $body,
            Bytes::Shared($buffer) => $body,
        }
    };
}

/// The objects of a capture.
struct Objects<'a> {
    capture: &'a Capture,
    kernels: BTreeMap<Key, Kernel>,
    buffers: BTreeMap<Key, Bytes>,
    tables: BTreeMap<Key, PointerTable>,
}

/// Does the captured work, waits for it, and drops all its objects.
pub fn run(capture: &Capture, device: Device) -> Result<()> {
    let context = device.context()?;
    let mut objects = Objects {
        capture,
        kernels: create_kernels(capture, &context)?,
        buffers: create_all(&capture.buffers, |it| allocate(&context, it))?,
        tables: BTreeMap::new(),
    };
    let compute = context.stream()?;
    objects.tables = create_all(&capture.tables, |it| objects.table(&compute, it))?;
    (capture.setup.iter()).try_for_each(|it| objects.submit(&compute, it))?;

    // These are by whether they are on the copy engine.
    let mut streams = BTreeMap::from([(false, compute)]);
    let (mut queues, mut lists) = (BTreeMap::new(), BTreeMap::new());
    for command in &capture.commands {
        let is_copy = command.on_copy_engine;
        let engine = if is_copy {
            Engine::Copy
        } else {
            Engine::Compute
        };
        if let Action::Replay(key) = command.action {
            let list = get_or_create(&mut lists, (key, is_copy), || {
                let (mut recorder, mut steps) =
                    (context.recorder_on(engine), capture.lists[&key].iter());
                steps.try_for_each(|it| objects.submit(&mut recorder, it))?;
                recorder.finish()
            })?;
            get_or_create(&mut queues, is_copy, || context.queue_on(engine))?.submit(list)?;
            continue;
        }
        let stream = get_or_create(&mut streams, is_copy, || context.stream_on(engine))?;
        match command.action {
            Action::Read(span) => chunks(span)
                .try_for_each(|it| with!(objects.slice(it)?, |it| stream.download(it).map(drop)))?,
            ref action => objects.submit(stream, action)?,
        }
    }
    queues.values().try_for_each(Queue::synchronize)?;
    streams.values().try_for_each(Stream::synchronize)
}

fn create_all<A, B>(
    captured: &BTreeMap<Key, A>,
    create: impl Fn(&A) -> Result<B>,
) -> Result<BTreeMap<Key, B>> {
    captured
        .iter()
        .map(|(&key, it)| Ok((key, create(it)?)))
        .collect()
}

fn get_or_create<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    key: K,
    create: impl FnOnce() -> Result<V>,
) -> Result<&V> {
    Ok(match map.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(create()?),
    })
}

fn create_kernels(capture: &Capture, context: &Context) -> Result<BTreeMap<Key, Kernel>> {
    let modules = create_all(&capture.modules, |it| build(context, it, &capture.data))?;
    create_all(&capture.kernels, |it| modules[&it.module].kernel(&it.name))
}

fn build(context: &Context, module: &capture::Module, data: &[u8]) -> Result<Module> {
    let parse = |source: &capture::Source<_>| Spirv::parse(&data[Clone::clone(&source.spirv)]);
    let mut builder = context.module_builder(&parse(&module.sources[0])?);
    for library in &module.sources[1..] {
        builder = builder.link(&parse(library)?);
    }
    for source in module.sources.iter().filter(|it| !it.constants.is_empty()) {
        let spirv = ze_spirv::Module::parse(&data[source.spirv.clone()]);
        let values = BTreeMap::from_iter(source.constants.iter().copied());
        // A driver ignores a value for a constant that the module doesn't declare.
        for constant in spirv.iter().flat_map(|it| it.constants()) {
            if let Some(bits) = values.get(&constant.id) {
                builder = builder.constant(constant.id, number(&constant.ty, &bits.to_le_bytes())?);
            }
        }
    }
    builder.flags(&module.flags).build()
}

fn allocate(context: &Context, buffer: &capture::Buffer) -> Result<Bytes> {
    let len = buffer.len as usize;
    match buffer.memory {
        Memory::Device => context.device_buffer(len).map(Bytes::Device),
        Memory::Host => context.host_buffer(len).map(Bytes::Host),
        Memory::Shared => context.shared_buffer(len).map(Bytes::Shared),
    }
}

/// The scalar or vector of a type that `bytes` start with.
fn number(ty: &Type, bytes: &[u8]) -> Result<Arg<'static>> {
    let (scalar, count) = match ty {
        Type::Vector { element, count } => (&**element, *count as usize),
        scalar => (scalar, 1),
    };
    let name = match scalar {
        Type::Bool => "u8".to_owned(),
        other => other.to_string(),
    };
    let value = Element::named(&name).and_then(|element| {
        let bytes = bytes.get(..count * element.size())?.to_vec();
        Array { element, bytes }.to_value()
    });
    value.ok_or_else(|| {
        let problem = format!("{} bytes can't be passed as `{ty}`", bytes.len());
        make::invalid(problem, "capture the failure again")
    })
}

fn chunks(span: Span) -> impl Iterator<Item = Span> {
    (0..span.len)
        .step_by(CHUNK)
        .map(move |offset| span.part(offset, CHUNK as u64))
}

impl Objects<'_> {
    fn slice(&self, span: Span) -> Result<Bytes> {
        let range = span.offset as usize..span.range().end as usize;
        match &self.buffers[&span.buffer] {
            Bytes::Device(it) => it.slice(range).map(Bytes::Device),
            Bytes::Host(it) => it.slice(range).map(Bytes::Host),
            Bytes::Shared(it) => it.slice(range).map(Bytes::Shared),
        }
    }

    fn table(&self, stream: &Stream, targets: &[Option<Span>]) -> Result<PointerTable> {
        let empty = || stream.context().device_buffer(0).map(Bytes::Device);
        let slices = targets
            .iter()
            .map(|it| it.map_or_else(empty, |it| self.slice(it)));
        let slices: Vec<_> = slices.collect::<Result<_>>()?;
        let buffers = slices
            .iter()
            .map(|it| with!(*it, |it| it as &dyn AnyBuffer));
        stream.pointer_table(&Vec::from_iter(buffers))
    }

    /// Submits or records an action. It ignores a read or a replay, which only a command can be.
    fn submit(&self, mut target: impl Enqueue, action: &Action) -> Result<()> {
        match *action {
            Action::Launch(ref launch) => self.launch(target, launch),
            Action::Copy { from, to } => {
                with!(self.slice(from)?, |from| with!(self.slice(to)?, |to| {
                    target.copy(from, to)
                }))
            }
            Action::CopyRegion {
                ref from,
                ref to,
                extent,
            } => {
                let extent = extent.map(|it| it as usize);
                let (from, from_shape, from_origin) = self.array(from, extent)?;
                let (to, to_shape, to_origin) = self.array(to, extent)?;
                let from = with!(from, |it| it.region(from_shape).at(from_origin));
                target.copy_region(
                    from,
                    with!(to, |it| it.region(to_shape).at(to_origin)),
                    extent,
                )
            }
            Action::Fill { to, pattern } => match pattern.unwrap_or_default() {
                all @ [first, ..] if all == [first; 4] => {
                    with!(self.slice(to)?, |to| target.fill(to, first))
                }
                all => with!(self.slice(to)?, |to| target.fill(&to.cast()?, all)),
            },
            Action::Write { to, ref data } => {
                static ZEROS: [u8; CHUNK] = [0; CHUNK];
                let mut rest = data.clone().map(|it| &self.capture.data[it]);
                chunks(to).try_for_each(|to| {
                    let len = to.len as usize;
                    let bytes = rest.as_mut().and_then(|it| it.split_off(..len));
                    with!(self.slice(to)?, |to| target
                        .write(to, bytes.unwrap_or(&ZEROS[..len])))
                })
            }
            Action::Read(_) | Action::Replay(_) => Ok(()),
        }
    }

    /// Returns a slice, its shape as an array, and the origin of a box in that array. The safe API
    /// takes only whole rows and slices, so near the end of a buffer the array starts before the box.
    fn array(
        &self,
        region: &capture::Region,
        extent: [usize; 3],
    ) -> Result<(Bytes, [usize; 3], [usize; 3])> {
        let (row, slice) = (region.row_pitch as usize, region.slice_pitch as usize);
        let (offset, len) = (region.span.offset as usize, slice * extent[2]);
        let buffer_len = self.capture.buffers[&region.span.buffer].len;
        let excess = (offset + len).saturating_sub(buffer_len as usize);
        let (x, y) = match (excess % row, excess / row) {
            (x, y) if x + extent[0] > row => (0, y + 1),
            fits => fits,
        };
        let start = offset.checked_sub(y * row + x).ok_or_else(|| {
            make::invalid(
                "a region doesn't fit in its buffer",
                "capture the failure again",
            )
        })?;
        let span = Span {
            offset: start as u64,
            len: len as u64,
            ..region.span
        };
        Ok((self.slice(span)?, [row, slice / row, extent[2]], [x, y, 0]))
    }

    fn launch(&self, mut target: impl Enqueue, launch: &Launch) -> Result<()> {
        let kernel = &self.kernels[&launch.kernel];
        let slices = launch.arguments.iter().map(|it| match *it {
            Argument::Buffer(span, _) => self.slice(span).map(Some),
            _ => Ok(None),
        });
        let slices: Vec<_> = slices.collect::<Result<_>>()?;
        let mut arguments = Vec::new();
        for (position, (argument, slice)) in launch.arguments.iter().zip(&slices).enumerate() {
            let parameter = kernel.signature().params.get(position).map(|it| &it.kind);
            arguments.push(match (argument, slice, parameter) {
                (_, Some(slice), _) => with!(*slice, |it| it.into()),
                (Argument::Table(key), ..) => (&self.tables[key]).into(),
                (&Argument::Local(bytes), ..) => Arg::local::<u8>(bytes as usize),
                (Argument::Value(bytes), _, Some(ParamKind::Value(ty)))
                    if !matches!(ty, Type::Aggregate { .. }) =>
                {
                    number(ty, bytes)?
                }
                (Argument::Value(bytes), ..) => Arg::bytes(bytes),
                (Argument::Null | Argument::Buffer(..), ..) => Arg::null(),
            });
        }
        let wide = |values: [u32; 3]| values.map(|it| it as usize);
        let grid = match launch.grid {
            capture::Grid::Global(size) | capture::Grid::Indirect { size, .. } => wide(size).into(),
            capture::Grid::Groups { count, size } => Grid::groups(wide(count), wide(size)),
        };
        let grid = grid.with_offset(wide(launch.offset));
        match launch.grid {
            capture::Grid::Indirect { counts, .. } => with!(self.slice(counts)?, |counts| {
                target.launch_indirect(kernel, &counts.cast()?, grid, arguments)
            }),
            _ => target.launch(kernel, grid, arguments),
        }
        .map(drop)
    }
}
