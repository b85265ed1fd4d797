//! The scalar types of a test's arguments: reading their values, and comparing them.

use anyhow::{Context, Result, bail};
use half::f16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int { size: usize, signed: bool },
    Float { size: usize },
}

/// How far a result may be from the expected value.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Absolute(f64),
    /// In units of the expected value's last place.
    Ulps(f64),
}

impl Scalar {
    pub fn parse(name: &str) -> Result<Self> {
        let signed = !name.starts_with('u');
        Ok(match name.trim_start_matches('u') {
            "char" => Self::Int { size: 1, signed },
            "short" => Self::Int { size: 2, signed },
            "int" => Self::Int { size: 4, signed },
            "long" => Self::Int { size: 8, signed },
            "half" => Self::Float { size: 2 },
            "float" => Self::Float { size: 4 },
            "double" => Self::Float { size: 8 },
            _ => bail!("unknown type `{name}`"),
        })
    }

    pub fn size(self) -> usize {
        let (Self::Int { size, .. } | Self::Float { size }) = self;
        size
    }

    /// The bits of a literal.
    pub fn literal(self, text: &str) -> Result<u64> {
        let text = text.to_ascii_lowercase();
        let negative = text.starts_with('-');
        let digits = text.trim_start_matches(['-', '+']);
        let hexadecimal = digits.strip_prefix("0x");
        let Self::Float { size } = self else {
            let magnitude =
                hexadecimal.map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
            let magnitude = magnitude.with_context(|| format!("`{text}` is not an integer"))?;
            let bits = if negative {
                magnitude.wrapping_neg()
            } else {
                magnitude
            };
            return Ok(bits & u64::MAX >> (64 - 8 * self.size()));
        };
        let magnitude = hexadecimal.map_or_else(|| digits.parse().ok(), hexadecimal_float);
        let magnitude = magnitude.with_context(|| format!("`{text}` is not a float"))?;
        let value = if negative { -magnitude } else { magnitude };
        Ok(match size {
            2 => f16::from_f64(value).to_bits().into(),
            4 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        })
    }

    fn integer(self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.size();
        match self {
            Self::Int { signed: true, .. } => ((bits << spare) as i64 >> spare).into(),
            _ => bits.into(),
        }
    }

    fn float(self, bits: u64) -> f64 {
        match self.size() {
            2 => f16::from_bits(bits as u16).into(),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    pub fn show(self, bits: u64) -> String {
        match self {
            Self::Int { .. } => self.integer(bits).to_string(),
            Self::Float { .. } => format!("{:?} ({bits:#x})", self.float(bits)),
        }
    }

    pub fn accepts(self, found: u64, expected: u64, tolerance: Tolerance) -> bool {
        if let Self::Int { .. } = self {
            let (Tolerance::Absolute(most) | Tolerance::Ulps(most)) = tolerance;
            return self.integer(found).abs_diff(self.integer(expected)) <= most as u128;
        }
        let (value, wanted) = (self.float(found), self.float(expected));
        if !wanted.is_finite() {
            return value == wanted || (value.is_nan() && wanted.is_nan());
        }
        let most = match tolerance {
            Tolerance::Absolute(most) => most,
            Tolerance::Ulps(ulps) => {
                // The largest float has only a neighbour below.
                let gap = |neighbour: u64| (self.float(neighbour) - wanted).abs();
                let above = Some(gap(expected + 1)).filter(|gap| gap.is_finite());
                ulps * above.unwrap_or_else(|| gap(expected - 1))
            }
        };
        (value - wanted).abs() <= most
    }
}

/// Parses a hexadecimal float in C's notation, without its `0x`.
fn hexadecimal_float(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let significand = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let exponent = exponent.parse::<i32>().ok()? - 4 * fraction.len() as i32;
    // In two steps, as the whole power may be too small for a double.
    Some(significand as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(ty: &str, found: &str, expected: &str, tolerance: Tolerance) -> bool {
        let scalar = Scalar::parse(ty).unwrap();
        let [found, expected] = [found, expected].map(|text| scalar.literal(text).unwrap());
        scalar.accepts(found, expected, tolerance)
    }

    #[test]
    fn a_value_just_outside_its_tolerance_is_wrong() {
        let (exact, one_ulp) = (Tolerance::Absolute(0.0), Tolerance::Ulps(1.0));
        assert!(accepts("float", "0x1.000002p0", "1", one_ulp));
        assert!(!accepts("float", "0x1.000004p0", "1", one_ulp));
        assert!(!accepts("float", "0x1.000002p0", "1", exact));
        assert!(!accepts("float", "1", "0x1.fffffep127", one_ulp));
        assert!(!accepts("double", "nan", "1", one_ulp));
        assert!(!accepts("half", "1", "nan", one_ulp));
        assert!(!accepts("half", "-inf", "inf", one_ulp));
        assert!(accepts("char", "0XFF", "-1", exact));
        assert!(!accepts("ulong", "18446744073709551614", "-1", exact));
    }
}
