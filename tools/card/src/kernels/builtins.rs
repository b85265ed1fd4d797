//! The driver's own kernels, for copies and fills. Their binaries and SPIR-V are in its library.

use std::fs::{self, File};
use std::sync::LazyLock;
use std::{io, ptr, slice};

use memchr::memmem;
use object::{Object, ObjectSection};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use spirv::Op;

use super::binary::NativeKernel;
use super::module::{self, Module};
use super::{Input, Kernel, patch_tokens, zebin};
use crate::memory::AddressSpace;

const DRIVER: &str = "libze_intel_gpu.so";

/// The start of a 64-bit little-endian ELF file.
const ELF_MAGIC: &[u8] = b"\x7fELF\x02\x01";

const SPIRV_HEADER_SIZE: usize = 20;

/// The places in the driver's file where a binary of each format may start. Each slice runs from
/// such a place to the end of the file.
struct Embedded {
    zebins: Vec<&'static [u8]>,
    patch_tokens: Vec<&'static [u8]>,
}

static EMBEDDED: LazyLock<Embedded> = LazyLock::new(|| {
    let zebins = occurrences(ELF_MAGIC);
    // The current driver has only zebins, and its file is large, so the search for patch tokens is
    // skipped if a zebin was found.
    let has_zebins = zebins.iter().any(|bytes| is_zebin(bytes));
    let patch_tokens = if has_zebins {
        Vec::new()
    } else {
        occurrences(patch_tokens::MAGIC)
    };
    Embedded {
        zebins,
        patch_tokens,
    }
});

pub fn kernel_at(space: &AddressSpace, entry: u64) -> Option<Kernel> {
    let from_zebin = |bytes: &&[u8]| {
        may_hold(bytes, space, entry)?;
        let binary = zebin::parse(bytes)?;
        let inputs = binary.embedded_inputs();
        Module::new(binary, inputs).kernel_at(space, entry)
    };
    EMBEDDED.zebins.iter().find_map(from_zebin).or_else(|| {
        let programs = EMBEDDED.patch_tokens.iter();
        let mut kernels = programs.filter_map(|it| patch_tokens::parse(it)).flatten();
        let (start, native) = kernels.find_map(|it| Some((it.start_for(space, entry)?, it)))?;
        Some(with_separate_spirv(native, start))
    })
}

fn is_zebin(bytes: &[u8]) -> bool {
    zebin::Elf::parse(bytes).is_ok_and(|elf| elf.section_by_name(".ze_info").is_some())
}

/// Tests quickly whether any of a binary's kernels is loaded at `entry`, through either of its
/// entry points. This avoids parsing the descriptions of about two thousand binaries.
fn may_hold(bytes: &[u8], space: &AddressSpace, entry: u64) -> Option<()> {
    /// An entry point is at a multiple of `STEP` bytes, within the first few hundred bytes of the
    /// code.
    const STEP: usize = 64;
    const LAST_ENTRY: usize = 512;
    let elf = zebin::Elf::parse(bytes).ok()?;
    let is_code = |name: &str| name.starts_with(zebin::CODE_PREFIX);
    let mut sections = elf.sections().filter(|it| it.name().is_ok_and(is_code));
    let is_loaded = sections.any(|section| {
        let kernel = NativeKernel {
            code: section.data().unwrap_or_default().to_vec(),
            relocations: zebin::relocations(&section).collect(),
            ..NativeKernel::default()
        };
        let mut skips = (0..=LAST_ENTRY).step_by(STEP);
        skips.any(|skip| kernel.is_at(space, entry.wrapping_sub(skip as u64)))
    });
    is_loaded.then_some(())
}

/// Driver 22.43 keeps the SPIR-V apart, in variants for 32-bit and 64-bit offsets whose kernels have
/// the same names. The sizes of the arguments tell which one a binary was built from.
fn with_separate_spirv(native: NativeKernel, start: u64) -> Kernel {
    static MODULES: LazyLock<Vec<&[u8]>> = LazyLock::new(|| {
        let starts = occurrences(&spirv::MAGIC_NUMBER.to_le_bytes());
        starts.into_iter().filter_map(spirv_module).collect()
    });
    let name = format!("{}\0", native.name);
    let candidates = MODULES
        .iter()
        .filter(|it| memmem::find(it, name.as_bytes()).is_some());
    let programs = candidates.filter_map(|spirv| module::build(&[Input::plain(spirv)]).ok());
    let mut kernels = programs.filter_map(|it| Kernel::new(native.clone(), start, it)?.ok());
    kernels.find(Kernel::has_matching_sizes).unwrap_or_else(|| {
        stop!(
            "the driver has no SPIR-V for its kernel `{}` that the interpreter accepts",
            native.name
        )
    })
}

/// The module that `bytes` start with. It states no length, but it ends with its last function.
fn spirv_module(bytes: &[u8]) -> Option<&[u8]> {
    let instruction_at = |offset: usize| {
        let word = u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?);
        let size = 4 * (word >> 16) as usize;
        Some((Op::from_u32(word & 0xffff).filter(|_| size > 0)?, size))
    };
    let mut end = SPIRV_HEADER_SIZE;
    loop {
        let (op, size) = instruction_at(end)?;
        end += size;
        if op == Op::FunctionEnd && !matches!(instruction_at(end), Some((Op::Function, _))) {
            return bytes.get(..end);
        }
    }
}

/// Returns a slice for each occurrence of `magic` in the driver's file, from there to the end of
/// the file.
fn occurrences(magic: &[u8]) -> Vec<&'static [u8]> {
    static FILE: LazyLock<&[u8]> = LazyLock::new(|| {
        map_driver().unwrap_or_else(|error| stop!("cannot read {DRIVER}: {error}"))
    });
    let file: &[u8] = *FILE;
    memmem::find_iter(file, magic)
        .map(|at| &file[at..])
        .collect()
}

/// Maps the file of the driver that this process has loaded.
fn map_driver() -> io::Result<&'static [u8]> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let mut paths = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let file = File::open(
        paths
            .find(|it| it.contains(DRIVER))
            .ok_or(io::ErrorKind::NotFound)?,
    )?;
    let size = file.metadata()?.len() as usize;
    // SAFETY: the mapping is never removed, and the file of a loaded library doesn't change.
    unsafe {
        let start = mmap(
            ptr::null_mut(),
            size,
            ProtFlags::READ,
            MapFlags::PRIVATE,
            &file,
            0,
        )?;
        Ok(slice::from_raw_parts(start.cast(), size))
    }
}
