//! Turns a dead worker's addresses into libraries, offsets and symbols.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{NativeEndian, ReadCache};
use ze_safe::__private::make;
use ze_safe::Frame;

use crate::channel::{CrashRecord, ExitReason};
use crate::os::executable;
use crate::os::maps::MapsEntry;

/// The prefixes of the functions that run between a panic or `exit` and the writing of the crash
/// record. Their frames are removed from the top of a backtrace.
const RUNTIME_PREFIXES: [&str; 5] = ["ze_isolate::", "std::", "core::", "alloc::", "__rustc::"];

/// Symbolizes the backtrace in a crash record.
pub fn resolve(crash_record: &CrashRecord) -> Vec<Frame> {
    let addresses: Vec<u64> = crash_record.frames().collect();
    let unknown = |&address| make::frame("?".into(), address, None);
    let mut frames: Vec<Frame> = addresses.iter().map(unknown).collect();

    let maps = crash_record.maps.to_vec();
    let regions = maps
        .split(|&byte| byte == b'\n')
        .filter_map(MapsEntry::parse);
    for region in regions.filter(|region| !region.path.is_empty()) {
        let path = Path::new(OsStr::from_bytes(region.path));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut inside = Vec::new();
        for (frame, address) in frames.iter_mut().zip(&addresses) {
            if region.addresses.contains(address) {
                frame.library = name.trim_end_matches(" (deleted)").into();
                frame.offset = (address - region.addresses.start).wrapping_add(region.offset);
                inside.push(frame);
            }
        }
        if let Some(file) = open(path) {
            // If the file can't be parsed, the frames keep their file offsets, which usually equal
            // their ELF addresses.
            let _ = read_symbols(file, &mut inside);
        }
    }

    if let Some((ExitReason::Panic | ExitReason::Exit(_), _)) = crash_record.reason() {
        let first = frames.iter().position(|frame| !is_runtime_frame(frame));
        frames.drain(..first.unwrap_or(0));
    }
    frames
}

fn is_runtime_frame(frame: &Frame) -> bool {
    let name = frame.symbol.as_deref().unwrap_or_default();
    let name = name.trim_start_matches('<');
    RUNTIME_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Opens a library or this executable. The path comes from a worker that may be corrupt, so only
/// regular files are opened.
fn open(path: &Path) -> Option<File> {
    if fs::read_link(executable::PATH).is_ok_and(|own| own == path) {
        return File::open(executable::PATH).ok();
    }
    path.is_file().then(|| File::open(path).ok())?
}

/// Converts each frame's file offset to an ELF virtual address, and looks up its function's name.
fn read_symbols(file: File, frames: &mut [&mut Frame]) -> object::Result<()> {
    let (data, endian) = (&ReadCache::new(file), NativeEndian);
    let header = FileHeader64::<NativeEndian>::parse(data)?;
    let segments = header.program_headers(endian, data)?;
    for frame in frames.iter_mut() {
        let mut loaded = segments
            .iter()
            .filter(|it| it.p_type(endian) == elf::PT_LOAD);
        let address = loaded.find_map(|segment| {
            let within = frame.offset.checked_sub(segment.p_offset(endian))?;
            (within < segment.p_filesz(endian))
                .then(|| segment.p_vaddr(endian).wrapping_add(within))
        });
        frame.offset = address.unwrap_or(frame.offset);
    }

    frames.sort_by_key(|frame| frame.offset);
    let offsets: Vec<u64> = frames.iter().map(|frame| frame.offset).collect();
    let sections = header.sections(endian, data)?;
    let mut table = sections.symbols(endian, data, elf::SHT_SYMTAB)?;
    if table.is_empty() {
        table = sections.symbols(endian, data, elf::SHT_DYNSYM)?;
    }
    for symbol in table.iter().filter(|it| it.st_type() == elf::STT_FUNC) {
        let start = symbol.st_value(endian);
        let mut index = offsets.partition_point(|&offset| offset < start);
        while index < offsets.len() && offsets[index] - start < symbol.st_size(endian) {
            let name = String::from_utf8_lossy(symbol.name(endian, table.strings())?);
            frames[index].symbol = Some(format!("{:#}", rustc_demangle::demangle(&name)));
            index += 1;
        }
    }
    Ok(())
}
