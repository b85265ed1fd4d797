//! Formats values for `printf`. OpenCL C's format strings are those of C99, with vectors added and
//! without `*` and `%n`.

use crate::engine::scalar::{Float, Int, Scalar};

/// The greatest width or precision.
const MAX_FIELD: usize = 4096;

pub enum Piece<'a> {
    Text(&'a [u8]),
    Conversion(Conversion<'a>),
}

pub struct Conversion<'a> {
    flags: &'a [u8],
    width: usize,
    precision: Option<usize>,
    components: usize,
    /// The integer type that the length modifier names.
    int: Int,
    letter: u8,
}

/// Splits a format string into text and conversions. Returns `None` if it is malformed.
pub fn parse(mut format: &[u8]) -> Option<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    loop {
        pieces.push(Piece::Text(take(&mut format, |byte| byte != b'%')));
        if !skip(&mut format, b"%") {
            return Some(pieces);
        }
        if skip(&mut format, b"%") {
            pieces.push(Piece::Text(b"%"));
            continue;
        }
        let flags = take(&mut format, |byte| b"-+ #0".contains(&byte));
        let width = number(&mut format)?;
        let precision = if skip(&mut format, b".") {
            Some(number(&mut format)?)
        } else {
            None
        };
        let components = if skip(&mut format, b"v") {
            number(&mut format)?
        } else {
            1
        };
        let bits = match take(&mut format, |byte| b"hl".contains(&byte)) {
            b"hh" => 8,
            b"h" => 16,
            b"" | b"hl" => 32,
            b"l" | b"ll" => 64,
            _ => return None,
        };
        pieces.push(Piece::Conversion(Conversion {
            flags,
            width,
            precision,
            components,
            int: Int::new(bits),
            letter: *format.split_off_first()?,
        }));
    }
}

fn take<'a>(text: &mut &'a [u8], wanted: fn(u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|&&byte| wanted(byte)).count());
    *text = rest;
    taken
}

fn skip(text: &mut &[u8], prefix: &[u8]) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

fn number(text: &mut &[u8]) -> Option<usize> {
    take(text, |byte| byte.is_ascii_digit())
        .iter()
        .try_fold(0, |number, digit| {
            Some(number * 10 + usize::from(digit - b'0')).filter(|&number| number <= MAX_FIELD)
        })
}

impl Conversion<'_> {
    pub fn is_string(&self) -> bool {
        self.letter == b's'
    }

    pub fn string(&self, string: &[u8]) -> Vec<u8> {
        let length = string.len().min(self.precision.unwrap_or(usize::MAX));
        self.pad("", &string[..length], false)
    }

    /// Formats a scalar or a vector. Returns `None` if the conversion is for another type.
    pub fn numbers(&self, scalar: Scalar, values: &[u64]) -> Option<Vec<u8>> {
        if values.len() != self.components {
            return None;
        }
        let each = values.iter().map(|&bits| match scalar {
            Scalar::Int(int) => self.integer(int, bits),
            Scalar::Float(float) => self.float(float.value(bits)),
        });
        Some(each.collect::<Option<Vec<_>>>()?.join(&b','))
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn sign(&self, negative: bool) -> &'static str {
        match negative {
            true => "-",
            false if self.has(b'+') => "+",
            false if self.has(b' ') => " ",
            false => "",
        }
    }

    fn pad(&self, prefix: &str, body: &[u8], allow_zeros: bool) -> Vec<u8> {
        let prefix = prefix.as_bytes();
        let padding = |byte| vec![byte; self.width.saturating_sub(prefix.len() + body.len())];
        if self.has(b'-') {
            [prefix, body, &padding(b' ')].concat()
        } else if self.has(b'0') && allow_zeros {
            [prefix, &padding(b'0'), body].concat()
        } else {
            [&padding(b' '), prefix, body].concat()
        }
    }

    fn integer(&self, given: Int, bits: u64) -> Option<Vec<u8>> {
        let int = if given.bits() < self.int.bits() {
            given
        } else {
            self.int
        };
        let value = int.value(bits, matches!(self.letter, b'd' | b'i'));
        let magnitude = value.unsigned_abs();
        let marked = |mark| {
            if self.has(b'#') && value != 0 {
                mark
            } else {
                ""
            }
        };
        let (prefix, mut digits) = match self.letter {
            b'c' => return Some(self.pad("", &[bits as u8], false)),
            b'p' => return Some(self.pad("0x", format!("{bits:x}").as_bytes(), false)),
            b'd' | b'i' => (self.sign(value < 0), magnitude.to_string()),
            b'u' => ("", magnitude.to_string()),
            b'o' => ("", format!("{}{magnitude:o}", marked("0"))),
            b'x' => (marked("0x"), format!("{magnitude:x}")),
            b'X' => (marked("0X"), format!("{magnitude:X}")),
            _ => return None,
        };
        if value == 0 && self.precision == Some(0) && !(self.letter == b'o' && self.has(b'#')) {
            digits.clear();
        }
        let digits = format!("{digits:0>0$}", self.precision.unwrap_or(0));
        Some(self.pad(prefix, digits.as_bytes(), self.precision.is_none()))
    }

    fn float(&self, value: f64) -> Option<Vec<u8>> {
        let letter = self.letter.to_ascii_lowercase();
        let mut prefix = self.sign(value.is_sign_negative()).to_owned();
        let (magnitude, precision) = (value.abs(), self.precision.unwrap_or(6));
        let (mut digits, exponent) = match letter {
            _ if !b"fega".contains(&letter) => return None,
            _ if value.is_nan() => ("nan".to_owned(), String::new()),
            _ if value.is_infinite() => ("inf".to_owned(), String::new()),
            b'f' => (format!("{magnitude:.precision$}"), String::new()),
            b'e' => {
                let (digits, exponent) = scientific(magnitude, precision)?;
                (digits, format!("e{exponent:+03}"))
            }
            b'g' => self.general(magnitude, precision.max(1) - 1)?,
            _ => {
                prefix.push_str("0x");
                hexadecimal(magnitude, self.precision)
            }
        };
        if self.has(b'#') && value.is_finite() && !digits.contains('.') {
            digits.push('.');
        }
        digits += &exponent;
        if self.letter.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            digits.make_ascii_uppercase();
        }
        Some(self.pad(&prefix, digits.as_bytes(), value.is_finite()))
    }

    /// `%g`: the digits, and the exponent if it shows one.
    fn general(&self, magnitude: f64, places: usize) -> Option<(String, String)> {
        let (mut digits, exponent) = match scientific(magnitude, places)? {
            (_, exponent) if (-4..=places as i32).contains(&exponent) => {
                let places = (places as i32 - exponent) as usize;
                (format!("{magnitude:.places$}"), String::new())
            }
            (digits, exponent) => (digits, format!("e{exponent:+03}")),
        };
        if !self.has(b'#') && digits.contains('.') {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        Some((digits, exponent))
    }
}

fn scientific(magnitude: f64, places: usize) -> Option<(String, i32)> {
    let text = format!("{magnitude:.places$e}");
    let (digits, exponent) = text.split_once('e')?;
    Some((digits.to_owned(), exponent.parse().ok()?))
}

/// `%a`: the digits and the exponent.
fn hexadecimal(magnitude: f64, precision: Option<usize>) -> (String, String) {
    const PLACES: usize = 13;
    let (significand, exponent) = Float::Double.decompose(magnitude.to_bits());
    let places = precision.unwrap_or(PLACES).min(PLACES);
    let rounded = libm::scalbn(significand as f64, -4 * (PLACES - places) as i32).round_ties_even();
    let mut digits = format!("{:01$x}", rounded as u64, places + 1);
    digits.insert(1, '.');
    match precision {
        Some(wanted) => digits.extend(std::iter::repeat_n('0', wanted - places)),
        None => digits.truncate(digits.trim_end_matches('0').len()),
    }
    let exponent = if magnitude == 0.0 { 0 } else { exponent + 52 };
    (
        digits.trim_end_matches('.').to_owned(),
        format!("p{exponent:+}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(format: &str, scalar: Scalar, values: &[u64]) -> Option<String> {
        let [_, Piece::Conversion(conversion), _] = &parse(format.as_bytes())?[..] else {
            panic!("{format} should be one conversion");
        };
        String::from_utf8(conversion.numbers(scalar, values)?).ok()
    }

    #[test]
    fn numbers_print_as_in_c() {
        for (format, value, expected) in [
            ("%+05d", 42, "+0042"),
            ("%-6.3i", -7, "-007  "),
            ("%hhu", -1, "255"),
            ("%#o", 8, "010"),
            ("%#8X", 255, "    0XFF"),
            ("%.0d", 0, ""),
            ("%3c", 65, "  A"),
        ] {
            let printed = print(
                format,
                Scalar::Int(Int::I32),
                &[Int::I32.wrap(value as u64)],
            );
            assert_eq!(printed.unwrap(), expected);
        }
        for (format, value, expected) in [
            ("%f", -1.5, "-1.500000"),
            ("%#.0f", 2.5, "2."),
            ("%012.2E", 12345.678, "00001.23E+04"),
            ("%g", 0.0001, "0.0001"),
            ("%g", 999_999.5, "1e+06"),
            ("%g", 100.0, "100"),
            ("%a", 10.0, "0x1.4p+3"),
            ("%.1A", 1.99, "0X2.0P+0"),
            ("%a", 0.0, "0x0p+0"),
            ("% 06F", f64::INFINITY, "   INF"),
        ] {
            let printed = print(format, Scalar::Float(Float::Double), &[value.to_bits()]);
            assert_eq!(printed.unwrap(), expected);
        }
    }

    #[test]
    fn a_conversion_that_does_not_fit_prints_nothing() {
        for format in ["%f", "%v2d", "%n", "%", "%99999999999999999999d", "%hhhd"] {
            assert_eq!(print(format, Scalar::Int(Int::I32), &[1]), None, "{format}");
        }
    }
}
