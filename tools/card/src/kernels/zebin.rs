//! Reads zebin, the format of current drivers: an ELF file with a description in YAML.

use std::collections::BTreeMap;

use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
};
use yaml_rust2::{Yaml, YamlLoader};

use super::binary::{Binary, Field, FieldKind, Layout, NativeKernel, Variable, VariableAddress};

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub const CODE_PREFIX: &str = ".text.";

/// The kinds of relocation that write a whole address, its lower half and its upper half.
const ADDRESS: u32 = 1;
const ADDRESS_LOW: u32 = 2;
const ADDRESS_HIGH: u32 = 3;

const VARIABLE_SECTIONS: [&str; 4] = [".data.global", ".bss.global", ".data.const", ".bss.const"];

pub fn parse(bytes: &[u8]) -> Option<Binary> {
    let elf = Elf::parse(bytes).ok()?;
    let contents = |name| elf.section_by_name(name)?.data().ok();
    let text = str::from_utf8(contents(".ze_info")?).ok()?;
    let documents = YamlLoader::load_from_str(text.trim_end_matches('\0'))
        .unwrap_or_else(|error| stop!("cannot read a binary's .ze_info: {error}"));
    let kernels = list(&documents.first()?["kernels"]).iter();
    Some(Binary {
        kernels: kernels.filter_map(|info| kernel(&elf, info)).collect(),
        spirv: contents(".spv").map(<[u8]>::to_vec),
    })
}

fn kernel(elf: &Elf<'_>, info: &Yaml) -> Option<NativeKernel> {
    let name = info["name"].as_str()?;
    let section = elf.section_by_name(&format!("{CODE_PREFIX}{name}"))?;
    let skip = &info["execution_env"]["offset_to_skip_per_thread_data_load"];
    Some(NativeKernel {
        name: name.to_owned(),
        code: section.data().ok()?.to_vec(),
        relocations: relocations(&section).collect(),
        second_entry: number(skip).unwrap_or(0) as u64,
        layout: layout(list(&info["payload_arguments"])),
        variables: variables(elf, &section),
    })
}

/// The bytes of a section that the driver changes.
pub fn relocations(
    section: &ElfSection64<'_, '_, LittleEndian>,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    section.relocations().map(|(offset, relocation)| {
        let size = match relocation.flags() {
            RelocationFlags::Elf { r_type: ADDRESS } => 8,
            _ => 4,
        };
        offset as usize..offset as usize + size
    })
}

fn variables(elf: &Elf<'_>, code: &ElfSection64<'_, '_, LittleEndian>) -> Vec<Variable> {
    let variable_name = |target| {
        let RelocationTarget::Symbol(index) = target else {
            return None;
        };
        let symbol = elf.symbol_by_index(index).ok()?;
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        VARIABLE_SECTIONS
            .contains(&section.name().ok()?)
            .then_some(symbol.name().ok()?)
    };
    let mut halves = BTreeMap::<&str, [Option<usize>; 2]>::new();
    for (offset, relocation) in code.relocations() {
        let (Some(name), RelocationFlags::Elf { r_type }) =
            (variable_name(relocation.target()), relocation.flags())
        else {
            continue;
        };
        let ([low, high], offset) = (halves.entry(name).or_default(), offset as usize);
        match r_type {
            ADDRESS => (*low, *high) = (Some(offset), Some(offset + 4)),
            ADDRESS_LOW => *low = Some(offset),
            ADDRESS_HIGH => *high = Some(offset),
            _ => {}
        }
    }
    let variable = |(name, [low, high]): (&str, [Option<usize>; 2])| {
        Some(Variable {
            name: name.to_owned(),
            address: VariableAddress::InCode {
                low: low?,
                high: high?,
            },
        })
    };
    halves.into_iter().filter_map(variable).collect()
}

fn layout(arguments: &[Yaml]) -> Layout {
    let mut layout = Layout::default();
    for entry in arguments {
        let [offset, size, position] =
            ["offset", "size", "source_offset"].map(|key| number(&entry[key]).unwrap_or(0));
        let dimensions = [0, 4, 8].map(|at| (at < size).then_some(offset + at));
        let mut add = |kind| {
            let argument = number(&entry["arg_index"]);
            layout.fields.extend(argument.map(|argument| Field {
                argument,
                offset,
                kind,
            }));
        };
        match (entry["arg_type"].as_str(), entry["addrmode"].as_str()) {
            (Some("arg_bypointer"), Some("stateless")) | (Some("buffer_address"), _) => {
                add(FieldKind::Pointer);
            }
            (Some("arg_bypointer"), Some("slm")) => add(FieldKind::Local),
            (Some("arg_byvalue"), _) => add(FieldKind::Value { position, size }),
            (Some("global_id_offset"), _) => layout.global_offset = dimensions,
            (Some("local_size" | "enqueued_local_size"), _) => layout.group_size = dimensions,
            (Some("printf_buffer"), _) => layout.printf_buffer = Some(offset),
            // The interpreter works out the rest for itself.
            _ => {}
        }
    }
    layout
}

fn list(yaml: &Yaml) -> &[Yaml] {
    yaml.as_vec().map_or(&[], Vec::as_slice)
}

fn number(yaml: &Yaml) -> Option<usize> {
    yaml.as_i64()?.try_into().ok()
}
