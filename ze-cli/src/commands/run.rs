//! `ze run`.

use std::fmt::{self, Display};

use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::json;
use serde_json::value::RawValue;
use ze_safe::info::{Param, ParamKind, Type};
use ze_safe::{Arg, Buffer, Grid, Profile, Runtime, Spirv, Stream};

use crate::argument::{self, Argument};
use crate::data::Array;
use crate::device::DeviceOption;
use crate::failure::{Failure, InputError};
use crate::module::{BuildFlags, ModuleFile};
use crate::output::{Output, warn};

#[derive(clap::Args)]
#[command(after_help = argument::SYNTAX)]
pub struct Args {
    #[command(flatten)]
    module: ModuleFile,
    /// The kernel's name
    kernel: String,
    /// The work items in each dimension
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes)]
    global: [usize; 3],
    /// The work items in each group [default: the driver's choice]
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes)]
    local: Option<[usize; 3]>,
    #[command(flatten)]
    target: DeviceOption,
    #[command(flatten)]
    flags: BuildFlags,
    /// Load the driver into this process. A driver crash or an out-of-bounds write then crashes
    /// `ze` itself
    #[arg(long)]
    in_process: bool,
    /// Also show the device's time for the kernel and for the transfers
    #[arg(long)]
    profile: bool,
    /// The kernel's arguments
    #[arg(value_name = "ARG")]
    arguments: Vec<String>,
}

fn sizes(text: &str) -> Result<[usize; 3], &'static str> {
    let given: Result<Vec<usize>, _> = text.split(',').map(|size| size.trim().parse()).collect();
    match given.as_deref() {
        Ok(&[x]) => Ok([x, 1, 1]),
        Ok(&[x, y]) => Ok([x, y, 1]),
        Ok(&[x, y, z]) => Ok([x, y, z]),
        _ => Err("give one to three whole numbers, such as `1024` or `64,64`"),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    kernel: &'a str,
    device: &'a str,
    /// The name of each output: its parameter's name, or else its position.
    names: Vec<String>,
    outputs: Vec<Numbers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Times>,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let grid = self.grid()?;
        let place = |position: usize| format!("argument {position}");
        let mut arguments = Vec::new();
        for (position, text) in self.arguments.iter().enumerate() {
            arguments.push(Argument::parse(text).map_err(|it| it.within(place(position)))?);
        }
        let (spirv, device) = self.module.load_for(|| self.target.pick(&self.start()?))?;
        let spirv = self.trust_if_in_process(spirv);
        let context = device.context()?;
        let kernel = self.flags.build(&context, &spirv)?.kernel(&self.kernel)?;
        let parameter = |position: usize| kernel.signature().params.get(position);

        let profiler = self
            .profile
            .then(|| device.runtime().start_profile())
            .transpose()?;
        let stream = context.stream()?;
        let buffers: Vec<_> = arguments
            .iter()
            .map(|it| allocate(&stream, it))
            .collect::<Result<_, _>>()?;
        let mut list = Vec::new();
        for (position, (argument, buffer)) in arguments.iter().zip(&buffers).enumerate() {
            parameter(position).inspect(|it| warn_of_type_mismatch(position, it, argument));
            let arg = to_arg(argument, buffer.as_ref(), parameter(position));
            list.push(arg.map_err(|it| it.within(place(position)))?);
        }
        stream.launch(&kernel, grid, list)?;
        stream.synchronize()?;

        let mut report = Report {
            kernel: &self.kernel,
            device: device.name(),
            names: Vec::new(),
            outputs: Vec::new(),
            profile: None,
        };
        for (position, (argument, buffer)) in arguments.iter().zip(&buffers).enumerate() {
            if let Some((element, buffer)) = argument.pointee().zip(buffer.as_ref())
                && !matches!(argument, Argument::In(_))
            {
                let name = parameter(position).and_then(|it| it.name.clone());
                report.names.push(name.unwrap_or_else(|| place(position)));
                let bytes = stream.download(buffer)?;
                report.outputs.push(Numbers(Array { element, bytes }));
            }
        }
        report.profile = profiler.map(|it| Times(it.finish()));
        output.report(&report)
    }

    fn grid(&self) -> Result<Grid, InputError> {
        let grid = Grid::from(self.global);
        let Some(local) = self.local else {
            return Ok(grid);
        };
        let mut sizes = self.global.into_iter().zip(local);
        match sizes.find(|&(all, group)| all.checked_rem(group) != Some(0)) {
            Some((all, group)) => Err(InputError::new(
                format!("groups of {group} don't divide {all} work items"),
                "make `--global` a multiple of `--local`, or leave `--local` out",
            )),
            None => Ok(grid.with_group_size(local)),
        }
    }

    fn start(&self) -> ze_safe::Result<Runtime> {
        match self.in_process {
            true => Runtime::builder().driver(self.target.driver()?).load(),
            false => self.target.builder()?.spawn(),
        }
    }

    #[allow(
        unsafe_code,
        reason = "with `--in-process`, the user vouches for the kernel"
    )]
    fn trust_if_in_process(&self, spirv: Spirv) -> Spirv {
        if !self.in_process {
            return spirv;
        }
        // SAFETY: the user wrote the kernel and its arguments, and vouches for them with this flag,
        // whose help says so. The process holds nothing but this one launch.
        unsafe { spirv.trusted() }
    }
}

fn allocate(stream: &Stream, argument: &Argument) -> ze_safe::Result<Option<Buffer<u8>>> {
    Ok(Some(match argument {
        Argument::In(array) | Argument::InOut(array) => stream.upload(&array.bytes)?,
        Argument::Out { element, count } => {
            stream.context().device_buffer(count * element.size())?
        }
        Argument::Value(_) | Argument::Local { .. } | Argument::Null => return Ok(None),
    }))
}

fn to_arg<'a>(
    argument: &'a Argument,
    buffer: Option<&'a Buffer<u8>>,
    parameter: Option<&Param>,
) -> Result<Arg<'a>, InputError> {
    let takes_a_struct =
        parameter.is_some_and(|it| matches!(it.kind, ParamKind::Value(Type::Aggregate { .. })));
    match argument {
        Argument::Value(array) if takes_a_struct => Ok(Arg::bytes(&array.bytes)),
        Argument::Value(array) => array.to_value().ok_or_else(|| {
            InputError::new(
                format!("{} numbers are neither a scalar nor a vector", array.len()),
                format!("for a buffer, write `in:{}:…`", array.element),
            )
        }),
        Argument::Local { bytes } => Ok(Arg::local::<u8>(*bytes)),
        _ => Ok(buffer.into()),
    }
}

/// Warns if a buffer's type differs from the parameter's. It is not an error, because an optimiser
/// may change a pointer's type, and a pointer to bytes may point at anything.
fn warn_of_type_mismatch(position: usize, parameter: &Param, argument: &Argument) {
    let (ParamKind::Buffer { pointee, .. }, Some(given)) = (&parameter.kind, argument.pointee())
    else {
        return;
    };
    let declared = match pointee {
        Type::Vector { element, .. } => element,
        other => other,
    };
    let differs = match *declared {
        Type::Int { bits } => bits != 8 && (given.is_float() || bits != given.bits),
        Type::Float { bits } => !given.is_float() || bits != given.bits,
        _ => false,
    };
    if differs {
        warn(format_args!(
            "argument {position} holds `{given}` values, and the kernel takes `{parameter}`"
        ));
    }
}

/// An output buffer. It is printed on one line, both as text and as JSON.
struct Numbers(Array);

impl Numbers {
    /// JSON has no numbers for NaN and infinity, so `quote` makes strings of them.
    fn list(&self, quote: &str) -> String {
        let mut text = String::from("[");
        for (position, number) in self.0.numbers().enumerate() {
            let quote = if number.ends_with(char::is_alphabetic) {
                quote
            } else {
                ""
            };
            text.extend([if position == 0 { "" } else { ", " }, quote, &number, quote]);
        }
        text + "]"
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.list("\""))
            .map_err(S::Error::custom)?
            .serialize(serializer)
    }
}

/// A profile. As JSON, it has the kernel's time in nanoseconds.
struct Times(Profile);

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = self
            .0
            .kernels()
            .first()
            .map(|it| it.total.as_nanos() as u64);
        json!({ "kernel_ns": time, "omissions": self.0.omissions() }).serialize(serializer)
    }
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut outputs = self.names.iter().zip(&self.outputs);
        outputs.try_for_each(|(name, numbers)| writeln!(f, "{name} = {}", numbers.list("")))?;
        self.profile
            .iter()
            .try_for_each(|it| write!(f, "\n{}", it.0))
    }
}
