//! NumPy's `.npy` format, versions 1 to 3: a header that is a Python `dict`, then the values.

use super::element::Element;
use crate::failure::Mistake;

pub const MAGIC: &[u8] = b"\x93NUMPY";

struct Header<'a> {
    /// Such as `<f4`.
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The array's values, little-endian, in row-major order.
pub fn parse(element: Element, file: &[u8]) -> Result<Vec<u8>, Mistake> {
    let (header, data) = split(file).ok_or_else(|| {
        Mistake::new(
            "it is not a NumPy array of plain numbers, or its header is damaged",
            "write it with `numpy.save`",
        )
    })?;
    let (order, code) = header.descr.split_at_checked(1).unwrap_or_default();
    let stored = element_of(code);
    if stored != Some(element) {
        let found = stored.map_or(header.descr.escape_debug().to_string(), |it| it.to_string());
        let letter = &element.to_string()[..1];
        let other = if stored.is_some() {
            "name the file's type, or "
        } else {
            ""
        };
        return Err(Mistake::new(
            format!("it holds `{found}` values, not `{element}`"),
            format!("{other}save `array.astype('{letter}{}')`", element.size()),
        ));
    }
    let size = header
        .shape
        .iter()
        .try_fold(element.size(), |size, &it| size.checked_mul(it));
    if size != Some(data.len()) {
        return Err(Mistake::new(
            format!(
                "its {} bytes of data don't match its shape {:?}",
                data.len(),
                header.shape
            ),
            "save it again, with one array in the file",
        ));
    }
    let mut bytes = match header.fortran_order {
        true => to_row_major(data, &header.shape, element.size()),
        false => data.to_vec(),
    };
    if order == ">" {
        bytes
            .chunks_exact_mut(element.size())
            .for_each(<[u8]>::reverse);
    }
    Ok(bytes)
}

fn split(file: &[u8]) -> Option<(Header<'_>, &[u8])> {
    let (length, rest) = match *file.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (dict, data) = rest.split_at_checked(length as usize)?;
    let dict = str::from_utf8(dict).ok()?;
    let value = |key: &str| Some(dict.split_once(key)?.1.split_once(':')?.1.trim_start());
    let sizes = value("shape")?
        .strip_prefix('(')?
        .split_once(')')?
        .0
        .split(',');
    // Python 2 wrote `3L`.
    let sizes = sizes
        .map(|it| it.trim().trim_end_matches('L'))
        .filter(|it| !it.is_empty());
    let header = Header {
        descr: value("descr")?
            .strip_prefix(['\'', '"'])?
            .split(['\'', '"'])
            .next()?,
        fortran_order: value("fortran_order")?.starts_with("True"),
        shape: sizes.map(|it| it.parse().ok()).collect::<Option<_>>()?,
    };
    // NumPy's own limit.
    (header.shape.len() <= 64).then_some((header, data))
}

fn element_of(code: &str) -> Option<Element> {
    let (letter, size) = code.split_at_checked(1)?;
    let letter = if code == "b1" { "u" } else { letter };
    Element::named(&format!(
        "{letter}{}",
        u32::from(size.parse::<u8>().ok()?) * 8
    ))
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let value = |mut position: usize| {
        // The last index changes fastest in `position`, and slowest in the file.
        let stored = shape.iter().rev().fold(0, |stored, &length| {
            let index = position % length;
            position /= length;
            stored * length + index
        });
        &data[stored * size..][..size]
    };
    (0..data.len() / size).flat_map(value).copied().collect()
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
