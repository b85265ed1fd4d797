//! NumPy's `.npy` files.

use ndarray::{ArrayView, Axis};
use ndarray_npy::npy::header::Header;

use super::element::Element;
use crate::failure::InputError;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// The array's values, little-endian, in row-major order.
pub fn parse(element: Element, file: &[u8]) -> Result<Vec<u8>, InputError> {
    let (header, data) = split(file).ok_or_else(|| {
        InputError::new(
            "it is not a NumPy array of plain numbers, or its header is damaged",
            "write it with `numpy.save`",
        )
    })?;
    let descr = header.type_descriptor.as_string().map_or("", |it| it);
    let stored = element_of(descr);
    if stored != Some(element) {
        let found = stored.map_or(descr.escape_debug().to_string(), |it| it.to_string());
        let dtype = format!("{}{}", &element.to_string()[..1], element.size());
        let other = stored.map_or("", |_| "name the file's type, or ");
        return Err(InputError::new(
            format!("it holds `{found}` values, not `{element}`"),
            format!("{other}save `array.astype('{dtype}')`"),
        ));
    }
    // The bytes of each value are one more axis, which changes fastest in the file.
    let is_fortran = header.layout.is_fortran();
    let mut shape = header.shape.clone();
    if is_fortran {
        shape.reverse();
    }
    let bytes_axis = shape.len();
    shape.push(element.size());
    let array = ArrayView::from_shape(shape, data).ok();
    let mut array = array.filter(|it| it.len() == data.len()).ok_or_else(|| {
        let (length, shape) = (data.len(), &header.shape);
        InputError::new(
            format!("its {length} bytes of data don't match its shape {shape:?}"),
            "save it again, with one array in the file",
        )
    })?;
    if is_fortran {
        array = array.permuted_axes(Vec::from_iter((0..bytes_axis).rev().chain([bytes_axis])));
    }
    if descr.starts_with('>') {
        array.invert_axis(Axis(bytes_axis));
    }
    Ok(array
        .to_slice()
        .map_or_else(|| array.iter().copied().collect(), Vec::from))
}

/// Returns the header and the data.
///
/// `ndarray_npy` gets a tidied copy of the header, because it refuses two things that NumPy reads:
/// Python 2's `3L`, and a missing newline.
fn split(file: &[u8]) -> Option<(Header, &[u8])> {
    let (length, rest) = match *file.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (dict, data) = rest.split_at_checked(length as usize)?;
    let (dict, _padding) = str::from_utf8(dict).ok()?.trim_start().rsplit_once('}')?;
    let dict = dict
        .replace("L,", ",")
        .replace("L)", ")")
        .replace(['\r', '\n'], " ")
        + "}\n";
    // The parser takes exponential time on nested brackets, and plain numbers need only two pairs.
    if dict.len() > 10_000 || dict.matches(['{', '[', '(']).count() > 2 {
        return None;
    }
    let length = (dict.len() as u32).to_le_bytes();
    let tidy = [MAGIC, &[3, 0], &length, dict.as_bytes()].concat();
    Some((Header::from_reader(&mut &tidy[..]).ok()?, data))
}

/// The type that a NumPy `dtype` string names, such as `<f4`, `f` or `float32`.
fn element_of(descr: &str) -> Option<Element> {
    Element::named(
        match descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr) {
            "i1" | "b" | "int8" | "byte" => "i8",
            "u1" | "B" | "uint8" | "ubyte" | "b1" | "?" | "bool" => "u8",
            "i2" | "h" | "int16" | "short" => "i16",
            "u2" | "H" | "uint16" | "ushort" => "u16",
            "i4" | "i" | "int32" | "intc" => "i32",
            "u4" | "I" | "uint32" | "uintc" => "u32",
            "i8" | "l" | "q" | "int64" | "int" | "long" | "longlong" => "i64",
            "u8" | "L" | "Q" | "uint64" | "uint" | "ulong" | "ulonglong" => "u64",
            "f2" | "e" | "float16" | "half" => "f16",
            "f4" | "f" | "float32" | "single" => "f32",
            "f8" | "d" | "float64" | "float" | "double" => "f64",
            _ => return None,
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let dict =
            format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
        [MAGIC, &[1, 0, dict.len() as u8, 0], dict.as_bytes(), data].concat()
    }

    fn read(name: &str, file: &[u8]) -> Result<Vec<u8>, String> {
        parse(Element::named(name).unwrap(), file).map_err(|it| it.problem)
    }

    #[test]
    fn any_order_of_bytes_and_axes_gives_the_same_values() {
        let expected = Ok(vec![1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);
        let plain = file("'<i2'", "False", "(6,)", expected.as_ref().unwrap());
        assert_eq!(read("i16", &plain), expected);
        let turned = file(
            "'>i2'",
            "True",
            "(2, 3)",
            &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6],
        );
        assert_eq!(read("i16", &turned), expected);
        assert_eq!(read("u8", &file("'|b1'", "False", "()", &[1])), Ok(vec![1]));
    }

    #[test]
    fn every_spelling_of_a_type_that_numpy_reads_is_accepted() {
        for descr in ["'f4'", "'<f'", "'float32'", "'=f4'", "\"<f4\""] {
            let file = file(descr, "False", "(1,)", &[1, 2, 3, 4]);
            assert_eq!(read("f32", &file), Ok(vec![1, 2, 3, 4]), "{descr}");
        }
    }

    #[test]
    fn a_header_from_python_2_or_with_no_newline_is_accepted() {
        let mut file = file("'|u1'", "False", "(1L, 2L)", &[7, 8]);
        assert_eq!(read("u8", &file), Ok(vec![7, 8]));
        let newline = file.len() - 3;
        file[newline] = b' ';
        assert_eq!(read("u8", &file), Ok(vec![7, 8]));
    }

    #[test]
    fn deeply_nested_brackets_are_refused() {
        let shape = "(".repeat(80) + &")".repeat(80);
        assert!(read("u8", &file("'|u1'", "False", &shape, &[])).is_err());
    }

    #[test]
    fn another_type_is_refused_by_name() {
        let refusal = |descr| read("f32", &file(descr, "False", "(1,)", &[0; 8])).unwrap_err();
        assert_eq!(refusal("'<f8'"), "it holds `f64` values, not `f32`");
        assert_eq!(refusal("'<c8'"), "it holds `<c8` values, not `f32`");
        assert!(refusal("[('a', '<f4')]").contains("plain numbers"));
    }

    #[test]
    fn a_file_cut_anywhere_or_with_a_huge_shape_is_refused() {
        let whole = file("'<f4'", "True", "(1, 2)", &[0; 8]);
        assert!((0..whole.len()).all(|length| read("f32", &whole[..length]).is_err()));
        assert!(
            read(
                "f32",
                &file("'<f4'", "True", "(4611686018427387904, 4)", &[])
            )
            .is_err()
        );
    }
}
