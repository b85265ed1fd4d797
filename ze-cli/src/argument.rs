//! Parses the kernel arguments of `ze run`.

use crate::data::{Array, Element};
use crate::failure::InputError;

pub const SYNTAX: &str = "\
An ARG is one of these, where the type is i8, u8, i16, u16, i32, u32, i64, u64, f16, f32 or f64:
  f32:2.5          a value; f32:1,2,3,4 is a vector or a struct
  in:f32:1,2,3     a buffer that the kernel reads
  out:f32:1024     a buffer of that many zeros, printed afterwards
  inout:f32:1,2,3  a buffer that the kernel reads, printed afterwards
  local:256        that many bytes of local memory
  null             a null pointer
In place of numbers, @FILE reads a .npy file, a raw .bin file, or numbers as text.";

const FORMS: &str =
    "write `f32:2.5`, `in:f32:1,2,3`, `out:f32:1024`, `inout:f32:@FILE`, `local:256` or `null`";

/// The largest size of an `out:` buffer or of `local:` memory, in bytes.
const LARGEST: usize = 1 << 30;

#[derive(Debug, PartialEq)]
pub enum Argument {
    Value(Array),
    In(Array),
    InOut(Array),
    Out { element: Element, count: usize },
    Local { bytes: usize },
    Null,
}

impl Argument {
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let array = |rest| typed(rest).and_then(|(element, source)| Array::parse(element, source));
        match text.split_once(':') {
            None if text == "null" => Ok(Self::Null),
            Some(("in", rest)) => array(rest).map(Self::In),
            Some(("inout", rest)) => array(rest).map(Self::InOut),
            Some(("out", rest)) => {
                let (element, rest) = typed(rest)?;
                let count = count(rest, "elements", element.size())?;
                Ok(Self::Out { element, count })
            }
            Some(("local", rest)) => count(rest, "bytes", 1).map(|bytes| Self::Local { bytes }),
            _ => array(text).map(Self::Value),
        }
    }

    /// The type of a buffer's elements.
    pub fn pointee(&self) -> Option<Element> {
        match self {
            Self::In(array) | Self::InOut(array) => Some(array.element),
            Self::Out { element, .. } => Some(*element),
            Self::Value(_) | Self::Local { .. } | Self::Null => None,
        }
    }
}

fn typed(text: &str) -> Result<(Element, &str), InputError> {
    let (name, rest) = text
        .split_once(':')
        .ok_or_else(|| InputError::new("it lacks a type or a value", FORMS))?;
    let element = Element::named(name).ok_or_else(|| {
        InputError::new(
            format!("`{name}` is not a type"),
            format!("the types are {}; {FORMS}", Element::NAMES),
        )
    })?;
    Ok((element, rest))
}

fn count(text: &str, what: &str, size: usize) -> Result<usize, InputError> {
    match text.trim().parse() {
        Ok(count) if count <= LARGEST / size => Ok(count),
        Ok(count) => Err(InputError::new(
            format!("{count} {what} take more than 1 GiB"),
            "use the `ze-safe` library for data of that size",
        )),
        Err(_) => Err(InputError::new(
            format!("`{text}` is not a number of {what}"),
            "give a whole number; for an output buffer with initial values, use `inout:`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let element = Element::named("i16").unwrap();
        let array = |bytes: &[u8]| Array {
            element,
            bytes: bytes.into(),
        };
        for (text, argument) in [
            ("i16:-2", Argument::Value(array(&[0xfe, 0xff]))),
            ("in:i16:1, 2", Argument::In(array(&[1, 0, 2, 0]))),
            ("inout:i16:3,", Argument::InOut(array(&[3, 0]))),
            ("out:i16:8", Argument::Out { element, count: 8 }),
            ("local:256", Argument::Local { bytes: 256 }),
            ("null", Argument::Null),
        ] {
            assert_eq!(Argument::parse(text).unwrap(), argument);
        }
    }

    #[test]
    fn a_wrong_form_names_its_fault() {
        for (text, problem) in [
            ("2.5", "it lacks a type or a value"),
            ("in:1,2", "it lacks a type or a value"),
            ("float:1", "`float` is not a type"),
            ("f32:", "a number is missing"),
            ("out:f32:1,2", "`1,2` is not a number of elements"),
            (
                "out:f32:9223372036854775807",
                "9223372036854775807 elements take more than 1 GiB",
            ),
            ("local:-1", "`-1` is not a number of bytes"),
        ] {
            assert_eq!(Argument::parse(text).unwrap_err().problem, problem);
        }
    }
}
