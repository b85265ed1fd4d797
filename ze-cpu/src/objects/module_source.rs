//! The inputs that a module is built from. Serialised, they are also the module's native binary.
//!
//! The binary holds no machine code, because compiling the SPIR-V again is quick, and a damaged
//! binary can then do no more harm than damaged SPIR-V. It starts with `MAGIC`, followed by these
//! little-endian 64-bit fields:
//!
//! ```text
//! version, checksum of the rest, large buffers (0 or 1), inputs
//! for each input: constants, (id, value) for each, bytes of SPIR-V, the SPIR-V
//! ```

use ze_sys::ZE_RESULT_ERROR_INVALID_NATIVE_BINARY;

use crate::error::{Error, Result};

const MAGIC: &[u8; 8] = b"ZECPUBIN";
const VERSION: u64 = 1;

#[derive(Clone, Debug, Default)]
pub(crate) struct ModuleSource {
    pub inputs: Vec<SpirvInput>,
    /// Whether the build options allow buffers above 4 GiB.
    pub large_buffers: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct SpirvInput {
    pub spirv: Vec<u8>,
    /// The ids and values of specialisation constants.
    pub constants: Vec<(u32, u64)>,
}

impl ModuleSource {
    pub fn extend(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.large_buffers |= other.large_buffers;
    }

    pub fn to_binary(&self) -> Vec<u8> {
        fn put(bytes: &mut Vec<u8>, fields: &[u64]) {
            bytes.extend(fields.iter().flat_map(|field| field.to_le_bytes()));
        }
        let mut body = Vec::new();
        put(&mut body, &[self.large_buffers.into()]);
        put(&mut body, &[self.inputs.len() as u64]);
        for input in &self.inputs {
            put(&mut body, &[input.constants.len() as u64]);
            for &(id, value) in &input.constants {
                put(&mut body, &[id.into(), value]);
            }
            put(&mut body, &[input.spirv.len() as u64]);
            body.extend(&input.spirv);
        }
        let mut binary = MAGIC.to_vec();
        put(&mut binary, &[VERSION, checksum(&body)]);
        binary.extend(body);
        binary
    }

    pub fn from_binary(binary: &[u8]) -> Result<Self> {
        let refuse = |problem: &str| {
            let message = format!("the native binary {problem}\n  help:   build from SPIR-V again");
            Error::new(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, message)
        };
        let fields = binary.strip_prefix(MAGIC);
        let mut reader = Reader(fields.ok_or_else(|| refuse("was not built by ze-cpu"))?);
        if let Some(version) = reader.field().filter(|&version| version != VERSION) {
            return Err(refuse(&format!(
                "has format version {version}, not {VERSION}"
            )));
        }
        let source = reader.source();
        source.ok_or_else(|| refuse("is damaged or cut off"))
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn field(&mut self) -> Option<u64> {
        let bytes = self.0.split_off(..8)?;
        bytes.try_into().ok().map(u64::from_le_bytes)
    }

    /// Reads a count, then that many items. Every item consumes input, so a corrupt count ends in
    /// `None` before it can exhaust memory.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.field()?).map(|_| item(self)).collect()
    }

    fn source(&mut self) -> Option<ModuleSource> {
        self.field().filter(|&sum| sum == checksum(self.0))?;
        Some(ModuleSource {
            large_buffers: self.field()? != 0,
            inputs: self.list(Self::input)?,
        })
    }

    fn input(&mut self) -> Option<SpirvInput> {
        let constants = self.list(|it| Some((it.field()?.try_into().ok()?, it.field()?)))?;
        let size: usize = self.field()?.try_into().ok()?;
        let spirv = self.0.split_off(..size)?.to_vec();
        Some(SpirvInput { spirv, constants })
    }
}

fn checksum(bytes: &[u8]) -> u64 {
    crc32fast::hash(bytes).into()
}
