//! The types of number that an argument can have.

use std::cmp::Ordering;
use std::fmt;
use std::num::ParseFloatError;

use half::f16;

/// A type of number, such as `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub class: Class,
    pub bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
}

/// Why a piece of text can't be read as a number of some type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberError {
    NotANumber,
    NotWhole,
    OutOfRange,
}

impl Element {
    pub const NAMES: &str = "i8, u8, i16, u16, i32, u32, i64, u64, f16, f32 and f64";

    pub fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("i", bits @ ("8" | "16" | "32" | "64")) => (Class::Signed, bits),
            ("u", bits @ ("8" | "16" | "32" | "64")) => (Class::Unsigned, bits),
            ("f", bits @ ("16" | "32" | "64")) => (Class::Float, bits),
            _ => return None,
        };
        let bits = bits.parse().ok()?;
        Some(Self { class, bits })
    }

    pub fn size(self) -> usize {
        self.bits as usize / 8
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    /// Appends the bytes of the number that `word` spells.
    pub fn parse(self, word: &str, bytes: &mut Vec<u8>) -> Result<(), NumberError> {
        let bits = match word.contains('−') {
            true => self.bits_of(&word.replace('−', "-")),
            false => self.bits_of(word),
        }?;
        bytes.extend(&bits.to_le_bytes()[..self.size()]);
        Ok(())
    }

    fn bits_of(self, word: &str) -> Result<u64, NumberError> {
        if !self.is_float() {
            let half_range = 1i128 << (self.bits - 1);
            let least = if self.class == Class::Signed {
                -half_range
            } else {
                0
            };
            let value =
                Some(integer(word)?).filter(|it| (least..least + 2 * half_range).contains(it));
            return value.map(|it| it as u64).ok_or(NumberError::OutOfRange);
        }
        // Parse straight to the target width, because rounding through `f64` could miss the nearest
        // value.
        let parsed = match self.bits {
            16 => nearest_half(word).map(|it| (it.to_bits().into(), it.is_infinite())),
            32 => word
                .parse()
                .map(|it: f32| (it.to_bits().into(), it.is_infinite())),
            _ => word.parse().map(|it: f64| (it.to_bits(), it.is_infinite())),
        };
        let (bits, infinite) = parsed.map_err(|_| NumberError::NotANumber)?;
        let overflowed = infinite && word.contains(|it: char| it.is_ascii_digit());
        if overflowed {
            Err(NumberError::OutOfRange)
        } else {
            Ok(bits)
        }
    }

    /// Formats the number in `bytes`, so that [`parse`](Self::parse) returns the same bytes.
    pub fn show(self, bytes: &[u8]) -> String {
        let mut wide = [0; 8];
        wide[..bytes.len()].copy_from_slice(bytes);
        let (bits, unused_bits) = (u64::from_le_bytes(wide), 64 - self.bits);
        match (self.class, self.bits) {
            (Class::Unsigned, _) => bits.to_string(),
            (Class::Signed, _) => ((bits << unused_bits).cast_signed() >> unused_bits).to_string(),
            (Class::Float, 16) => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
            (Class::Float, 32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Class::Float, _) => format!("{:?}", f64::from_bits(bits)),
        }
    }
}

/// Parses the nearest `f16`. Rounding through `f32` is wrong only when the `f32` lies exactly
/// halfway between two `f16`s. In that case, the decimal digits decide which way to round.
fn nearest_half(word: &str) -> Result<f16, ParseFloatError> {
    let single: f32 = word.parse()?;
    let neighbours = [single.abs().next_down(), single.abs().next_up()];
    let [smaller, larger] = neighbours.map(|it| f16::from_f32(it.copysign(single)));
    // The two `f32`s next to a tie also pass the first test, but their lowest bit is set.
    let is_tie = smaller.to_bits() != larger.to_bits() && single.to_bits().is_multiple_of(2);
    // Comparing the digits is enough: a tie has fewer than 30 of them, and is never so close to a
    // power of ten that the exponents could differ.
    let side = is_tie
        .then(|| significant_digits(word).cmp(&significant_digits(&format!("{single:.30e}"))));
    Ok(match side {
        Some(Ordering::Less) => smaller,
        Some(Ordering::Greater) => larger,
        Some(Ordering::Equal) | None => f16::from_f32(single),
    })
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split_once(['e', 'E']).map_or(number, |it| it.0);
    mantissa
        .replace(['+', '-', '.'], "")
        .trim_matches('0')
        .to_owned()
}

/// Reads `-12` and `0xff`, and also `3.0` and `1.2e+01`, as NumPy writes whole numbers. It never
/// rounds.
fn integer(word: &str) -> Result<i128, NumberError> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let sign = if word.starts_with('-') { -1 } else { 1 };
    if let Some(digits) = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        if digits.is_empty() || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(NumberError::NotANumber);
        }
        return Ok(sign * i128::from_str_radix(digits, 16).map_err(|_| NumberError::OutOfRange)?);
    }
    word.parse::<f64>().map_err(|_| NumberError::NotANumber)?;
    if unsigned.starts_with(char::is_alphabetic) {
        return Err(NumberError::NotWhole);
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    // `1.000` is ambiguous: in a locale that groups digits with dots, it means a thousand.
    if fraction == "000" && mantissa == unsigned {
        return Err(NumberError::NotWhole);
    }
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Ok(0);
    }
    let exponent: i32 = exponent.parse().map_err(|_| NumberError::OutOfRange)?;
    let zeros = i64::from(exponent) + whole.len() as i64 - significant.len() as i64;
    let scale = 10i128.checked_pow(
        zeros
            .min(99)
            .try_into()
            .map_err(|_| NumberError::NotWhole)?,
    );
    let value = significant
        .parse::<i128>()
        .ok()
        .and_then(|it| it.checked_mul(scale?));
    Ok(sign * value.ok_or(NumberError::OutOfRange)?)
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.class {
            Class::Signed => 'i',
            Class::Unsigned => 'u',
            Class::Float => 'f',
        };
        write!(f, "{letter}{}", self.bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reread(name: &str, word: &str) -> Result<String, NumberError> {
        let (element, mut bytes) = (Element::named(name).unwrap(), Vec::new());
        element.parse(word, &mut bytes)?;
        Ok(element.show(&bytes))
    }

    #[test]
    fn numbers_are_read_exactly() {
        for (name, word, shown) in [
            ("i8", "-128", "-128"),
            ("u8", "0xFF", "255"),
            ("i32", "−7", "-7"),
            ("i32", "+007", "7"),
            ("i32", "1.200000000000000000e+01", "12"),
            ("u32", "0.0", "0"),
            ("u64", "18446744073709551615.0", "18446744073709551615"),
            ("f16", "0.5", "0.5"),
            ("f32", "1E-1", "0.1"),
            ("f32", "-Infinity", "-inf"),
            ("f64", "1e300", "1e300"),
        ] {
            assert_eq!(reread(name, word).as_deref(), Ok(shown), "{name}:{word}");
        }
    }

    #[test]
    fn a_half_is_the_nearest_even_beside_a_tie() {
        for (word, shown) in [
            ("1.0004883", "1.0009766"),
            ("1.0004882", "1.0"),
            ("1.00048828125", "1.0"),
            ("-0.0100048828125000000000000001e2", "-1.0009766"),
            ("1.00146484375", "1.0019531"),
            ("1.00146484374999999999999999", "1.0009766"),
            ("65519.999", "65504.0"),
            ("2.98023224e-8", "5.9604645e-8"),
            ("-0", "-0.0"),
            ("-inf", "-inf"),
            ("nan", "NaN"),
        ] {
            assert_eq!(reread("f16", word).as_deref(), Ok(shown), "{word}");
        }
    }

    #[test]
    fn every_tie_between_halves_goes_by_its_last_digit() {
        for bits in 0..f16::MAX.to_bits() {
            let [below, above] = [bits, bits + 1].map(f16::from_bits);
            let tie = below.to_f64().midpoint(above.to_f64());
            let read = |value: f64| nearest_half(&format!("{value:.40}")).unwrap();
            let even = if bits % 2 == 0 { below } else { above };
            assert_eq!(
                [tie.next_down(), tie, tie.next_up()].map(read),
                [below, even, above]
            );
        }
    }

    #[test]
    fn a_number_that_does_not_fit_is_never_rounded_or_wrapped() {
        for (name, word, reason) in [
            ("i8", "128", NumberError::OutOfRange),
            ("u32", "-1", NumberError::OutOfRange),
            ("i64", "1e999999", NumberError::OutOfRange),
            ("f16", "70000", NumberError::OutOfRange),
            ("f32", "1e39", NumberError::OutOfRange),
            ("i32", "2.5", NumberError::NotWhole),
            ("i32", "1.000", NumberError::NotWhole),
            ("i32", "nan", NumberError::NotWhole),
            ("i32", "0x-1", NumberError::NotANumber),
            ("f32", "5%", NumberError::NotANumber),
        ] {
            assert_eq!(reread(name, word), Err(reason), "{name}:{word}");
        }
    }
}
