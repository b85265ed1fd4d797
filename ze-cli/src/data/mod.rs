//! Reads numbers from the command line and from files.

mod element;
mod npy;
mod text;

use std::io::ErrorKind;
use std::path::Path;

pub use element::Element;
use ze_compile::__private::{decode_text, read_file};
use ze_safe::Arg;

use crate::failure::InputError;

/// The largest file of data, in bytes.
const LARGEST_FILE: u64 = 16 << 30;
/// The largest file that is read as text.
const LARGEST_TEXT: u64 = 1 << 30;

/// Numbers of one type, as a device stores them.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub element: Element,
    pub bytes: Vec<u8>,
}

impl Array {
    /// Reads `1,2,3`, or `@FILE`.
    pub fn parse(element: Element, source: &str) -> Result<Self, InputError> {
        let bytes = match source.strip_prefix('@') {
            Some("") => return Err(InputError::new("no file follows the `@`", "write `@FILE`")),
            Some(path) => read(element, path.as_ref()).map_err(|it| it.within(path))?,
            None => text::list(element, source)?,
        };
        Ok(Self { element, bytes })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.element.size()
    }

    /// Returns these numbers as a scalar or vector argument, or `None` if no vector has that
    /// length.
    pub fn to_value(&self) -> Option<Arg<'static>> {
        macro_rules! value {
            ($($name:literal => $ty:ty),*) => {
                match self.element.to_string().as_str() {
                    $($name => {
                        let numbers = self.bytes.as_chunks().0.iter().copied();
                        let numbers: Vec<_> = numbers.map(<$ty>::from_le_bytes).collect();
                        match *numbers {
                            [scalar] => Some(scalar.into()),
                            _ => vector::<_, 2>(&numbers)
                                .or(vector::<_, 3>(&numbers))
                                .or(vector::<_, 4>(&numbers))
                                .or(vector::<_, 8>(&numbers))
                                .or(vector::<_, 16>(&numbers)),
                        }
                    })*
                    _ => None,
                }
            };
        }
        value!(
            "i8" => i8, "u8" => u8, "i16" => i16, "u16" => u16, "i32" => i32, "u32" => u32,
            "i64" => i64, "u64" => u64, "f16" => half::f16, "f32" => f32, "f64" => f64
        )
    }

    /// Formats each number, with enough digits to read back as the same value.
    pub fn numbers(&self) -> impl Iterator<Item = String> {
        let numbers = self.bytes.chunks_exact(self.element.size());
        numbers.map(|bytes| self.element.show(bytes))
    }
}

fn vector<T: Copy, const N: usize>(numbers: &[T]) -> Option<Arg<'static>>
where
    [T; N]: Into<Arg<'static>>,
{
    <[T; N]>::try_from(numbers).ok().map(Into::into)
}

/// Whether a file's name ends in this extension, in upper or lower case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    let found = path.extension();
    found.is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

fn read(element: Element, path: &Path) -> Result<Vec<u8>, InputError> {
    let is = |extension| has_extension(path, extension);
    let limit = if is("bin") || is("npy") {
        LARGEST_FILE
    } else {
        LARGEST_TEXT
    };
    let bytes = read_file(path, limit).map_err(|error| {
        InputError::new(
            format!("could not read it: {error}"),
            match error.kind() {
                ErrorKind::FileTooLarge | ErrorKind::OutOfMemory => {
                    "use the `ze-safe` library for data of that size"
                }
                _ => "`@` takes the path of a file",
            },
        )
    })?;
    let values = if is("npy") || bytes.starts_with(npy::MAGIC) {
        npy::parse(element, &bytes)?
    } else if is("bin") {
        raw(element, bytes)?
    } else {
        let text = decode_text(&bytes).ok_or_else(|| {
            InputError::new(
                "it is neither text nor a NumPy array",
                "save text as UTF-8, a workbook as CSV and an `.npz` as `.npy`; give a file of raw \
                 values the extension `.bin`",
            )
        })?;
        text::table(element, &text)?
    };
    if values.is_empty() {
        return Err(InputError::new(
            "it holds no numbers",
            "check that the step which wrote it finished",
        ));
    }
    Ok(values)
}

fn raw(element: Element, bytes: Vec<u8>) -> Result<Vec<u8>, InputError> {
    if bytes.len().is_multiple_of(element.size()) {
        return Ok(bytes);
    }
    Err(InputError::new(
        format!(
            "its {} bytes are not a whole number of `{element}` values",
            bytes.len()
        ),
        "check the type; a `.bin` file is raw little-endian values, with no header",
    ))
}
