//! Reads patch tokens, the format of driver 22.43.
//!
//! A program is a header and a list of tokens, followed by its kernels. A kernel is a header, a name,
//! four heaps and a list of tokens. A token is its kind, its size and some 32-bit fields.

use std::ffi::CStr;

use object::{Object, ObjectSection};

use super::binary::{Binary, Field, FieldKind, NativeKernel, Variable, VariableAddress};
use super::zebin::Elf;

pub const MAGIC: &[u8] = b"CTNI";

const DATA_PARAMETER: u32 = 17;
const THREAD_PAYLOAD: u32 = 22;
const GLOBAL_POINTER: u32 = 30;
const CONSTANT_POINTER: u32 = 31;
const GLOBAL_VARIABLES: u32 = 43;
const CONSTANT_VARIABLES: u32 = 44;
const SYMBOL_TABLE: u32 = 53;
const RELOCATION_TABLE: u32 = 54;

/// The kinds of `DATA_PARAMETER`.
const VALUE: usize = 1;
const LOCAL_SIZE: usize = 2;
const LOCAL_POINTER: usize = 8;
const GLOBAL_OFFSET: usize = 16;
const ENQUEUED_LOCAL_SIZE: usize = 28;

/// The kinds of symbol.
const GLOBAL_SYMBOL: usize = 3;
const CONSTANT_SYMBOL: usize = 4;

/// The field of `THREAD_PAYLOAD` that gives the second entry point.
const SKIP_PER_THREAD_DATA: usize = 12;

/// The fields of a symbol (kind, offset, size) or relocation (kind, offset) are followed by a name.
const NAME_SIZE: usize = 256;

/// Reads the ELF file that the driver wraps a program in.
pub fn parse_container(bytes: &[u8]) -> Option<Binary> {
    let elf = Elf::parse(bytes).ok()?;
    let contents = |name| elf.section_by_name(name)?.data().ok();
    Some(Binary {
        kernels: parse(contents("Intel(R) OpenCL Device Binary")?)?,
        spirv: contents("SPIRV Object").map(<[u8]>::to_vec),
    })
}

/// Reads the program that `bytes` start with.
pub fn parse(bytes: &[u8]) -> Option<Vec<NativeKernel>> {
    let mut reader = Reader(bytes.strip_prefix(MAGIC)?);
    let [
        _version,
        _device,
        _pointer_size,
        count,
        _stepping,
        token_bytes,
    ] = reader.fields()?;
    reader.take(token_bytes)?;
    let kernels: Vec<_> = (0..count)
        .map(|_| kernel(&mut reader))
        .collect::<Option<_>>()?;

    // One kernel holds the symbols of the whole program.
    let symbols: Vec<_> = kernels.iter().flat_map(|it| it.symbols.clone()).collect();
    let with_variables = |mut kernel: ParsedKernel| {
        for Symbol { kind, offset, name } in symbols.iter().cloned() {
            let base = match kind {
                GLOBAL_SYMBOL => kernel.globals,
                CONSTANT_SYMBOL => kernel.constants,
                _ => None,
            };
            let address = base.map(|base| VariableAddress::InPayload { base, offset });
            kernel
                .native
                .variables
                .extend(address.map(|address| Variable { name, address }));
        }
        kernel.native
    };
    Some(kernels.into_iter().map(with_variables).collect())
}

#[derive(Default)]
struct ParsedKernel {
    native: NativeKernel,
    symbols: Vec<Symbol>,
    /// Where the payload holds the addresses of the program's two segments of variables.
    globals: Option<usize>,
    constants: Option<usize>,
}

#[derive(Clone)]
struct Symbol {
    kind: usize,
    offset: u64,
    name: String,
}

fn kernel(reader: &mut Reader<'_>) -> Option<ParsedKernel> {
    let [_checksum, _, _, name_size, token_bytes] = reader.fields()?;
    let [
        code_heap,
        general_heap,
        dynamic_heap,
        surface_heap,
        code_size,
    ] = reader.fields()?;
    let mut kernel = ParsedKernel::default();
    kernel.native.name = reader.name(name_size)?;
    kernel.native.code = reader.take(code_heap)?.get(..code_size)?.to_vec();
    reader.take(general_heap + dynamic_heap + surface_heap)?;

    let mut tokens = Reader(reader.take(token_bytes)?);
    while let Some([kind, size]) = tokens.fields() {
        let token = Reader(tokens.take(size.checked_sub(8)?)?);
        kernel.read_token(kind as u32, token)?;
    }
    Some(kernel)
}

impl ParsedKernel {
    fn read_token(&mut self, kind: u32, mut token: Reader<'_>) -> Option<()> {
        let layout = &mut self.native.layout;
        match kind {
            DATA_PARAMETER => {
                let [kind, argument, offset, size, position] = token.fields()?;
                let field = |kind| Field {
                    argument,
                    offset,
                    kind,
                };
                match kind {
                    VALUE => layout
                        .fields
                        .push(field(FieldKind::Value { position, size })),
                    LOCAL_POINTER => layout.fields.push(field(FieldKind::Local)),
                    GLOBAL_OFFSET => *layout.global_offset.get_mut(position / 4)? = Some(offset),
                    LOCAL_SIZE | ENQUEUED_LOCAL_SIZE => {
                        *layout.group_size.get_mut(position / 4)? = Some(offset);
                    }
                    _ => {}
                }
            }
            GLOBAL_POINTER | CONSTANT_POINTER => {
                let ([argument, _surface, offset], kind) = (token.fields()?, FieldKind::Pointer);
                layout.fields.push(Field {
                    argument,
                    offset,
                    kind,
                });
            }
            THREAD_PAYLOAD => {
                let [.., skip] = token.fields::<{ SKIP_PER_THREAD_DATA + 1 }>()?;
                self.native.second_entry = skip as u64;
            }
            GLOBAL_VARIABLES | CONSTANT_VARIABLES => {
                let [_index, _surface, offset] = token.fields()?;
                match kind {
                    GLOBAL_VARIABLES => self.globals = Some(offset),
                    _ => self.constants = Some(offset),
                }
            }
            SYMBOL_TABLE => {
                let [count] = token.fields()?;
                for _ in 0..count {
                    let [kind, offset, _size] = token.fields()?;
                    let (offset, name) = (offset as u64, token.name(NAME_SIZE)?);
                    self.symbols.push(Symbol { kind, offset, name });
                }
            }
            RELOCATION_TABLE => {
                const WHOLE_ADDRESS: usize = 1;
                let [count] = token.fields()?;
                for _ in 0..count {
                    let [kind, offset] = token.fields()?;
                    let size = if kind == WHOLE_ADDRESS { 8 } else { 4 };
                    self.native.relocations.push(offset..offset + size);
                    token.take(NAME_SIZE)?;
                }
            }
            _ => {}
        }
        Some(())
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn fields<const N: usize>(&mut self) -> Option<[usize; N]> {
        let (words, _) = self.take(4 * N)?.as_chunks();
        Some(std::array::from_fn(|index| {
            u32::from_le_bytes(words[index]) as usize
        }))
    }

    fn name(&mut self, size: usize) -> Option<String> {
        let name = CStr::from_bytes_until_nul(self.take(size)?).ok()?;
        Some(name.to_str().ok()?.to_owned())
    }
}
