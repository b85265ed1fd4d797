//! Native binaries, and the format in which they are stored.

#![allow(unsafe_code, reason = "`trusted` is an `unsafe fn`")]

use std::fmt;
use std::sync::Arc;

use super::BuildInputs;
use crate::toolchain::Spirv;
use crate::types::{Error, Result};

const MAGIC: &[u8; 8] = b"ZESAFEnb";
const VERSION: u32 = 1;

/// A module that one driver has built for one kind of device, together with the SPIR-V that it was
/// built from.
///
/// Launches are checked against that SPIR-V, because a driver's binary has no kernel signatures.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// use ze_safe::NativeBinary;
///
/// let stored: Vec<u8> = context.module(&spirv)?.native_binary().to_bytes();
///
/// // SAFETY: the bytes are an unchanged build of trusted SPIR-V. A worker needs no `trusted`.
/// let binary = unsafe { NativeBinary::parse(&stored)?.trusted() };
/// let module = context.native_module(&binary)?;
/// assert_eq!(module.kernel("saxpy")?.name(), "saxpy");
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
///
/// # Stored format
/// Numbers are little-endian, and a *field* is a `u64` length followed by that many bytes.
///
/// | part | holds |
/// |---|---|
/// | 8 bytes | `ZESAFEnb` |
/// | `u32` | the format's version, 1 |
/// | `u32` | the CRC-32 of all that follows |
/// | field | the driver's binary |
/// | field | the build flags, in UTF-8 |
/// | field | the specialisation constants, each a `u32` id and a `u64` value |
/// | fields | the SPIR-V modules, at least one |
#[derive(Clone)]
#[doc(alias = "ZE_MODULE_FORMAT_NATIVE")]
pub struct NativeBinary {
    pub(super) inputs: BuildInputs,
    pub(super) binary: Arc<[u8]>,
}

impl NativeBinary {
    /// Pairs a driver's own binary, such as one from `ocloc`, with the SPIR-V that it was built
    /// from. Nothing can check that they belong together, so the pair is not trusted.
    pub fn new(driver_binary: &[u8], spirv: &Spirv) -> Self {
        let spirv = Spirv {
            trusted: false,
            ..spirv.clone()
        };
        Self {
            inputs: BuildInputs::new(&spirv),
            binary: driver_binary.into(),
        }
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. The result is not trusted.
    ///
    /// # Errors
    /// [`Error::InvalidModule`] if the bytes are damaged. That is checked here because a damaged
    /// binary would make the driver abort.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let invalid = |problem: &str, help: &str| Error::InvalidModule {
            problem: format!("{problem}\n  help:   {help}"),
        };
        let damaged = || {
            invalid(
                "the stored native binary is damaged or cut off",
                "build the module again",
            )
        };
        let Some(mut rest) = bytes.strip_prefix(MAGIC) else {
            let help =
                "give SPIR-V to `Spirv::parse`, and a driver's own binary to `NativeBinary::new`";
            return Err(invalid(
                "these bytes did not come from `NativeBinary::to_bytes`",
                help,
            ));
        };
        let version = take(&mut rest)
            .map(u32::from_le_bytes)
            .ok_or_else(damaged)?;
        if version != VERSION {
            let problem = format!(
                "the stored native binary has format version {version}, and this library reads {VERSION}"
            );
            return Err(invalid(
                &problem,
                "update `ze-safe`, or build the module again",
            ));
        }
        let checksum = take(&mut rest).map(u32::from_le_bytes);
        Some(rest)
            .filter(|rest| checksum == Some(crc32fast::hash(rest)))
            .and_then(Self::parse_fields)
            .ok_or_else(damaged)
    }

    fn parse_fields(mut rest: &[u8]) -> Option<Self> {
        let binary = take_field(&mut rest)?.into();
        let flags = str::from_utf8(take_field(&mut rest)?).ok()?.into();
        let (mut packed, mut constants) = (take_field(&mut rest)?, Vec::new());
        while !packed.is_empty() {
            constants.push((
                u32::from_le_bytes(take(&mut packed)?),
                u64::from_le_bytes(take(&mut packed)?),
            ));
        }
        let mut sources = Vec::new();
        while sources.is_empty() || !rest.is_empty() {
            sources.push(Spirv::parse(take_field(&mut rest)?).ok()?);
        }
        Some(Self {
            inputs: BuildInputs {
                sources,
                constants,
                flags,
            },
            binary,
        })
    }

    /// Returns the binary and its SPIR-V in the [stored format](#stored-format).
    pub fn to_bytes(&self) -> Vec<u8> {
        let inputs = &self.inputs;
        let mut constants = Vec::new();
        for (id, value) in &inputs.constants {
            constants.extend(id.to_le_bytes());
            constants.extend(value.to_le_bytes());
        }
        let mut body = Vec::new();
        let fields = [&self.binary, inputs.flags.as_bytes(), &constants];
        let sources = inputs.sources.iter().map(Spirv::as_bytes);
        for field in fields.into_iter().chain(sources) {
            body.extend((field.len() as u64).to_le_bytes());
            body.extend_from_slice(field);
        }
        let checksum = crc32fast::hash(&body).to_le_bytes();
        [MAGIC.as_slice(), &VERSION.to_le_bytes(), &checksum, &body].concat()
    }

    /// Returns the driver's own binary, in the form that other Level Zero programs can load.
    pub fn driver_binary(&self) -> &[u8] {
        &self.binary
    }

    /// Allows the binary to be loaded with the driver in this process. A worker doesn't need this.
    ///
    /// # Safety
    /// The binary's SPIR-V must meet the requirements of [`Spirv::trusted`], and the driver's
    /// binary must be an intact build of that SPIR-V.
    #[must_use]
    pub unsafe fn trusted(mut self) -> Self {
        for source in &mut self.inputs.sources {
            source.trusted = true;
        }
        self
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(u64::from_le_bytes(take(rest)?)).ok()?;
    rest.split_off(..len)
}

impl fmt::Debug for NativeBinary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeBinary")
            .field("bytes", &self.binary.len())
            .field("sources", &self.inputs.sources)
            .finish_non_exhaustive()
    }
}
