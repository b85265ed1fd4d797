//! Turns a launch's payload back into arguments, and runs the kernel on the interpreter.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::binary::{Field, FieldKind, NativeKernel, VariableAddress};
use super::little_endian;
use super::printf::PrintfBuffer;
use super::variables::Mirror;
use crate::engine::{
    self, Argument, BuildError, EntryPoint, IndirectAccess, Launch, ParameterKind, Program,
};
use crate::memory::{AddressSpace, PageFault, canonical};

/// The hardware lets a kernel reach whatever is bound.
const ALL_MEMORY: IndirectAccess = IndirectAccess {
    host: true,
    device: true,
    shared: true,
};

/// What a `COMPUTE_WALKER` asks for.
pub struct Dispatch<'a> {
    pub space: &'a AddressSpace,
    pub payload: &'a [u8],
    pub group_size: Option<[u32; 3]>,
    /// The number of work items in a group.
    pub group_items: u32,
    pub group_count: [u32; 3],
    /// Bytes of local memory that a group has in all.
    pub local_memory: usize,
    pub cancel: &'a AtomicBool,
}

impl Dispatch<'_> {
    fn bytes(&self, offset: usize, size: usize) -> &[u8] {
        let bytes = self.payload.get(offset..offset + size);
        bytes.unwrap_or_else(|| stop!("a launch's payload ends before offset {}", offset + size))
    }

    fn word(&self, offset: usize) -> u32 {
        little_endian(self.bytes(offset, 4)) as u32
    }

    fn address(&self, offset: usize) -> u64 {
        canonical(little_endian(self.bytes(offset, 8)))
    }
}

/// A kernel that the driver has loaded.
pub struct Kernel {
    native: NativeKernel,
    /// The address of its machine code.
    start: u64,
    program: Arc<Program>,
    code: Arc<engine::Kernel>,
    /// Whether it is one of the driver's own.
    pub is_built_in: bool,
}

impl Kernel {
    /// Gives `None` if the program has no kernel of that name, and an error if the interpreter
    /// can't run the kernel.
    pub(super) fn new(
        native: NativeKernel,
        start: u64,
        program: Arc<Program>,
    ) -> Option<Result<Self, BuildError>> {
        let mut entry_points = program.entry_points().iter();
        let entry_point: &EntryPoint = entry_points.find(|it| it.name == native.name)?;
        let code = entry_point.kernel.clone();
        Some(code.map(|code| Self {
            is_built_in: false,
            code,
            native,
            start,
            program,
        }))
    }

    pub fn name(&self) -> &str {
        &self.native.name
    }

    /// Whether its machine code is still where it was found.
    pub(super) fn is_in(&self, space: &AddressSpace) -> bool {
        self.native.is_at(space, self.start)
    }

    /// Whether the binary and the SPIR-V agree on the size of each value that is passed.
    pub(super) fn has_matching_sizes(&self) -> bool {
        let mut parameters = self.code.parameters().iter().enumerate();
        parameters.all(|(index, parameter)| {
            let ends = self.fields(index).filter_map(|field| match field.kind {
                FieldKind::Value { position, size } => Some(position + size),
                _ => None,
            });
            ends.max()
                .is_none_or(|size| *parameter == ParameterKind::Value { size })
        })
    }

    /// Runs it to its end. An error describes what it did wrong.
    pub fn run(&self, dispatch: &Dispatch<'_>) -> Result<(), String> {
        let (layout, space) = (&self.native.layout, dispatch.space);
        let dimensions = |offsets: [Option<usize>; 3], otherwise: [u32; 3]| {
            [0, 1, 2].map(|it| offsets[it].map_or(otherwise[it], |offset| dispatch.word(offset)))
        };
        let describe = |fault: PageFault| format!("a variable of `{}`: {fault}", self.name());

        let mirrors = self.mirror_variables(dispatch).map_err(describe)?;
        let parameters = self.code.parameters().iter().enumerate();
        let arguments = parameters.map(|(index, &kind)| self.argument(index, kind, dispatch));
        let printf_buffer = layout.printf_buffer.map(|offset| dispatch.address(offset));
        // Neither the payload nor the command has the dimensions if the kernel never asks for them.
        let group_size = (dispatch.group_size.or(self.code.required_group_size())).unwrap_or([
            dispatch.group_items,
            1,
            1,
        ]);
        let outcome = self.code.run(&Launch {
            arguments: &arguments.collect::<Vec<_>>(),
            group_size: dimensions(layout.group_size, group_size),
            group_count: dispatch.group_count,
            global_offset: dimensions(layout.global_offset, [0; 3]),
            memory: space.regions(),
            indirect_access: ALL_MEMORY,
            cancel: dispatch.cancel,
            seed: None,
            printer: &PrintfBuffer::new(space, printf_buffer),
        });
        mirrors
            .iter()
            .try_for_each(|it| it.write_back(space))
            .map_err(describe)?;
        outcome.map_err(|fault| fault.to_string())
    }

    fn fields(&self, argument: usize) -> impl Iterator<Item = &Field> {
        let fields = self.native.layout.fields.iter();
        fields.filter(move |field| field.argument == argument)
    }

    /// Reads one argument from the payload. A part for which the binary has no field is set to
    /// zero, because the machine code doesn't use it.
    fn argument(&self, index: usize, kind: ParameterKind, dispatch: &Dispatch<'_>) -> Argument {
        let offset_of = |kind| {
            self.fields(index)
                .find(|it| it.kind == kind)
                .map(|it| it.offset)
        };
        match kind {
            ParameterKind::Pointer => Argument::Pointer {
                address: offset_of(FieldKind::Pointer).map_or(0, |it| dispatch.address(it)),
                length: None,
            },
            ParameterKind::Local => {
                let start = offset_of(FieldKind::Local).map(|it| dispatch.word(it));
                Argument::Local(start.map_or(0, |start| self.local_size(start, dispatch)))
            }
            ParameterKind::Value { size } => {
                let mut value = vec![0; size];
                for field in self.fields(index) {
                    // A field may be wider than a small value.
                    if let FieldKind::Value { position, size } = field.kind
                        && let Some(rest) = value.get_mut(position..)
                    {
                        let size = size.min(rest.len());
                        rest[..size].copy_from_slice(dispatch.bytes(field.offset, size));
                    }
                }
                Argument::Value(value.into())
            }
        }
    }

    /// Returns the size of a local argument. The payload gives only its offset, so it is taken to
    /// extend to the next local argument, or to the end of local memory.
    fn local_size(&self, start: u32, dispatch: &Dispatch<'_>) -> usize {
        let locals = self
            .native
            .layout
            .fields
            .iter()
            .filter(|it| it.kind == FieldKind::Local);
        let starts = locals.map(|field| dispatch.word(field.offset));
        let next = starts.filter(|&other| other > start).min();
        next.map_or(dispatch.local_memory, |it| it as usize)
            .saturating_sub(start as usize)
    }

    fn mirror_variables(&self, dispatch: &Dispatch<'_>) -> Result<Vec<Mirror>, PageFault> {
        let mut mirrors = Vec::new();
        for variable in &self.native.variables {
            let Some(region) = self.program.global(&variable.name) else {
                continue;
            };
            let address = match variable.address {
                VariableAddress::InPayload { base, offset } => dispatch.address(base) + offset,
                VariableAddress::InCode { low, high } => {
                    let mut bytes = [0; 8];
                    dispatch
                        .space
                        .read(self.start + low as u64, &mut bytes[..4])?;
                    dispatch
                        .space
                        .read(self.start + high as u64, &mut bytes[4..])?;
                    u64::from_le_bytes(bytes)
                }
            };
            mirrors.push(Mirror::read(dispatch.space, address, region)?);
        }
        Ok(mirrors)
    }
}
