//! Rounding an exact number to a float, in any of the four modes.

use spirv::FPRoundingMode as Mode;

use super::Float;

impl Float {
    /// The float for `±significand × 2^exponent`.
    pub fn round_exact(self, negative: bool, significand: u64, exponent: i32, mode: Mode) -> u64 {
        let sign = if negative { self.sign_bit() } else { 0 };
        if significand == 0 {
            return sign;
        }
        let fraction_bits = self.fraction_bits() as i32;
        let least_exponent = 1 - self.bias();
        let leading = (exponent + significand.ilog2() as i32).max(least_exponent);

        // Split the significand at the result's last place.
        let dropped = leading - fraction_bits - exponent;
        let fixed = match u32::try_from(dropped) {
            // All non-zero values below 2⁻⁶⁴ of the last place round in the same way, so it is
            // enough to keep them non-zero.
            Ok(right) => ((u128::from(significand) << 64).unbounded_shr(right.min(65))).max(1),
            Err(_) => u128::from(significand) << (64 - dropped),
        };
        let (kept, rest) = ((fixed >> 64) as u64, fixed as u64);

        let away = mode == if negative { Mode::RTN } else { Mode::RTP };
        let up = match mode {
            Mode::RTE => rest > 1 << 63 || (rest == 1 << 63 && kept % 2 == 1),
            _ => away && rest != 0,
        };
        // The leading bit of `kept` adds one to the exponent field, and so does a carry out of it.
        let magnitude =
            (((leading - least_exponent) as u64) << fraction_bits) + kept + u64::from(up);
        let greatest = self.infinity() - u64::from(mode != Mode::RTE && !away);
        sign | magnitude.min(greatest)
    }

    /// The float for `value`.
    pub fn round(self, value: f64, mode: Mode) -> u64 {
        let negative = value.is_sign_negative();
        if !value.is_finite() {
            let sign = if negative { self.sign_bit() } else { 0 };
            let quiet = u64::from(value.is_nan()) << (self.fraction_bits() - 1);
            return sign | self.infinity() | quiet;
        }
        let (significand, exponent) = Self::Double.decompose(value.to_bits());
        self.round_exact(negative, significand, exponent, mode)
    }

    /// A finite float's magnitude, as `significand × 2^exponent`.
    pub fn decompose(self, bits: u64) -> (u64, i32) {
        let leading = 1 << self.fraction_bits();
        let fraction = bits & (leading - 1);
        let scale = self.bias() + self.fraction_bits() as i32;
        match ((bits & self.infinity()) >> self.fraction_bits()) as i32 {
            0 => (fraction, 1 - scale),
            field => (leading | fraction, field - scale),
        }
    }
}
