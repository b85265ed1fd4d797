//! Turns a capture into a standalone C program.
//!
//! The program is `helpers.c`, followed by calls to its functions. Text from the capture appears only
//! in string literals, never in a name or a comment.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter, Write};

use ze_safe::__private::capture::{
    Action, Argument, Capture, Grid, Launch, Memory, Module, Region, Span,
};

use super::summary::{Summary, printable};
use crate::output::list;

/// The bytes in a row of the program's data. `decode` in `helpers.c` has the same number.
const ROW: usize = 64;
/// The most statements in a function, since compilers are slow with very long ones.
const STATEMENTS_PER_FUNCTION: usize = 256;

pub fn c_program(capture: &Capture, summary: &Summary<'_>) -> String {
    fmt::from_fn(|f| write_program(f, capture, summary)).to_string()
}

fn write_program(f: &mut Formatter<'_>, capture: &Capture, summary: &Summary<'_>) -> fmt::Result {
    f.write_str(include_str!("helpers.c"))?;
    writeln!(f, "\nconst char *const description[] = {{")?;
    let backtrace = capture.failure.backtrace.iter();
    let frames = backtrace.map(|it| format!("  backtrace      {}\n", printable(it)));
    let description = format!("captured\n{summary}{}", String::from_iter(frames));
    for line in description.lines() {
        writeln!(f, "    {},", literal(line.as_bytes()))?;
    }
    writeln!(f, "}};\n\nconst char hex_data[][{}] = {{", 2 * ROW + 1)?;
    for row in capture.data.chunks(ROW) {
        f.write_str("    \"")?;
        row.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        f.write_str("\",\n")?;
    }
    f.write_str("    \"\",\n};\n\n")?;

    let (declarations, statements) = translate(capture);
    declarations
        .iter()
        .try_for_each(|it| writeln!(f, "{it};"))?;
    let parts = statements.chunks(STATEMENTS_PER_FUNCTION);
    for (number, part) in parts.clone().enumerate() {
        writeln!(f, "\nvoid part_{number}(void) {{")?;
        for line in part.iter().flat_map(|it| it.lines()) {
            writeln!(f, "    {line}")?;
        }
        writeln!(f, "}}")?;
    }
    let (vendor, device) = (capture.platform.vendor_id, capture.platform.device_id);
    write!(
        f,
        "\nint main(void) {{\n    \
         for (size_t i = 0; i < sizeof description / sizeof *description; i++) {{\n        \
         fprintf(stderr, \"%s\\n\", description[i]);\n    \
         }}\n    \
         decode(hex_data, {});\n    \
         start({vendor:#x}, {device:#x});\n",
        capture.data.len()
    )?;
    (0..parts.len()).try_for_each(|number| writeln!(f, "    part_{number}();"))?;
    f.write_str("    fprintf(stderr, \"nothing failed\\n\");\n    return 0;\n}\n")
}

/// Returns the program's global variables, and the statements that do the work.
fn translate(capture: &Capture) -> (Vec<String>, Vec<String>) {
    let (mut declarations, mut statements) = (Vec::new(), Vec::new());
    let mut define = |ty: &str, name: String, value: String| {
        declarations.push(format!("{ty}{name}"));
        statements.push(format!("{name} = {value};"));
    };
    for (key, module) in &capture.modules {
        define(
            "ze_module_handle_t ",
            format!("module_{key}"),
            build(module),
        );
    }
    for (key, kernel) in &capture.kernels {
        let name = literal(kernel.name.as_bytes());
        let value = format!("create_kernel(module_{}, {name})", kernel.module);
        define("ze_kernel_handle_t ", format!("kernel_{key}"), value);
    }
    for (key, buffer) in &capture.buffers {
        let value = format!(
            "create_buffer(ZE_MEMORY_TYPE_{}, {})",
            kind(buffer.memory),
            buffer.len
        );
        define("uint8_t *", format!("buffer_{key}"), value);
    }
    for (key, targets) in &capture.tables {
        let pointers = list(targets.iter().map(|it| it.map_or("NULL".into(), pointer)));
        let value = format!(
            "create_table({}, (uint8_t *[]){{{pointers}}})",
            targets.len()
        );
        define("uint8_t *", format!("table_{key}"), value);
    }
    let flags = indirect_access(capture);
    statements.extend(capture.setup.iter().map(|it| action(it, &flags)));

    let mut recorded = BTreeSet::new();
    for (number, command) in capture.commands.iter().enumerate() {
        let engine = if command.on_copy_engine {
            "COPY"
        } else {
            "COMPUTE"
        };
        statements.push(format!("command({});", number + 1));
        let Action::Replay(key) = command.action else {
            statements.push(format!(
                "use({engine});\n{}",
                action(&command.action, &flags)
            ));
            continue;
        };
        let name = format!("{}_list_{key}", engine.to_lowercase());
        if recorded.insert((key, engine)) {
            declarations.push(format!("ze_command_list_handle_t {name}"));
            statements.push(format!("record({engine});"));
            statements.extend(capture.lists[&key].iter().map(|it| action(it, &flags)));
            statements.push(format!("{name} = close_list();"));
        }
        statements.push(format!("execute({engine}, {name});"));
    }
    (declarations, statements)
}

fn build(module: &Module) -> String {
    let sources = || module.sources.iter();
    let starts = list(sources().map(|it| format!("data + {}", it.spirv.start)));
    let sizes = list(sources().map(|it| it.spirv.len()));
    let constants = list(sources().map(|source| match source.constants.as_slice() {
        [] => "NULL".to_owned(),
        all => format!(
            "&(ze_module_constants_t){{{}, (uint32_t[]){{{}}}, (const void *[]){{{}}}}}",
            all.len(),
            list(all.iter().map(|it| it.0)),
            list(all.iter().map(|it| format!("&(uint64_t){{{:#x}}}", it.1))),
        ),
    }));
    format!(
        "build({}, (const uint8_t *[]){{{starts}}}, (size_t[]){{{sizes}}},\n    \
         (const ze_module_constants_t *[]){{{constants}}}, {})",
        sources().len(),
        literal(module.flags.as_bytes())
    )
}

/// The flags for a kernel that is given a pointer table: one for each kind of memory that any names.
fn indirect_access(capture: &Capture) -> String {
    let targets = capture.tables.values().flatten().flatten();
    let kinds = targets.map(|it| kind(capture.buffers[&it.buffer].memory));
    let kinds = BTreeSet::from_iter(kinds.chain([kind(Memory::Device)]));
    Vec::from_iter(
        kinds
            .iter()
            .map(|it| format!("ZE_KERNEL_INDIRECT_ACCESS_FLAG_{it}")),
    )
    .join(" | ")
}

/// The statements for any action but a replay, which only a command can be.
fn action(action: &Action, indirect_access: &str) -> String {
    const MISSING: &str = " /* The capture lacks these bytes. */";
    match *action {
        Action::Launch(ref it) => launch(it, indirect_access),
        Action::Copy { from, to } => {
            format!("copy({}, {}, {});", pointer(to), pointer(from), to.len)
        }
        Action::CopyRegion {
            ref from,
            ref to,
            extent,
        } => {
            let side = |&Region {
                            span,
                            row_pitch,
                            slice_pitch,
                        }| {
                format!(
                    "buffer_{}, {}, {row_pitch}, {slice_pitch}",
                    span.buffer, span.offset
                )
            };
            format!(
                "copy_region({}, {}, {});",
                side(to),
                side(from),
                list(extent)
            )
        }
        Action::Fill { to, pattern } => {
            let (word, note) = pattern.map_or((0, MISSING), |it| (u32::from_le_bytes(it), ""));
            format!("fill({}, {word:#x}, {});{note}", pointer(to), to.len)
        }
        Action::Write {
            to,
            data: Some(ref data),
        } => {
            format!(
                "upload({}, data + {}, {});",
                pointer(to),
                data.start,
                to.len
            )
        }
        Action::Write { to, data: None } => {
            format!("upload({}, NULL, {});{MISSING}", pointer(to), to.len)
        }
        Action::Read(from) => format!("download({}, {});", pointer(from), from.len),
        Action::Replay(_) => String::new(),
    }
}

fn launch(launch: &Launch, indirect_access: &str) -> String {
    let kernel = format!("kernel_{}", launch.kernel);
    let arguments = launch.arguments.iter().enumerate();
    let mut lines = Vec::from_iter(arguments.map(|(index, argument)| {
        let set_pointer = |value: &str| format!("set_pointer({kernel}, {index}, {value});");
        match *argument {
            Argument::Buffer(span, _) => set_pointer(&pointer(span)),
            Argument::Table(key) => format!(
                "CHECK(zeKernelSetIndirectAccess({kernel}, {indirect_access}));\n{}",
                set_pointer(&format!("table_{key}"))
            ),
            Argument::Null => set_pointer("NULL"),
            Argument::Local(bytes) => format!("set_value({kernel}, {index}, {bytes}, NULL);"),
            Argument::Value(ref bytes) => {
                // As words, because drivers read a value in place.
                let word =
                    |part: &[u8]| part.iter().rfold(0, |word, &it| word << 8 | u64::from(it));
                let words = list(bytes.chunks(8).map(|it| format!("{:#x}", word(it))));
                format!(
                    "set_value({kernel}, {index}, {}, (uint64_t[]){{{words}}});",
                    bytes.len()
                )
            }
        }
    }));
    let call = match launch.grid {
        Grid::Global(size) => format!("launch({kernel}, {});", list(size)),
        Grid::Groups { count, size } => {
            format!("launch_groups({kernel}, {}, {});", list(count), list(size))
        }
        Grid::Indirect { counts, size } => {
            format!(
                "launch_indirect({kernel}, {}, {});",
                pointer(counts),
                list(size)
            )
        }
    };
    let set_offset = |offset| {
        format!(
            "CHECK(zeKernelSetGlobalOffsetExp({kernel}, {}));",
            list(offset)
        )
    };
    match launch.offset {
        [0, 0, 0] => lines.push(call),
        offset => lines.extend([set_offset(offset), call, set_offset([0; 3])]),
    }
    lines.join("\n")
}

fn pointer(span: Span) -> String {
    match span.offset {
        0 => format!("buffer_{}", span.buffer),
        offset => format!("buffer_{} + {offset}", span.buffer),
    }
}

fn kind(memory: Memory) -> &'static str {
    match memory {
        Memory::Device => "DEVICE",
        Memory::Host => "HOST",
        Memory::Shared => "SHARED",
    }
}

/// A string literal, in ASCII. A question mark is escaped because two can start a trigraph. An octal
/// escape ends after three digits, whereas a hexadecimal one would take in the digits that follow it.
fn literal(text: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'?' => write!(f, "\\{}", byte as char)?,
                b' '..=b'~' => f.write_char(byte as char)?,
                _ => write!(f, "\\{byte:03o}")?,
            }
        }
        f.write_char('"')
    })
}
