//! An exponential that the compiler can vectorize. The system's took a seventh of a pass.

use std::f32::consts::{LN_2, LOG2_E};

/// Arguments are held within this, so that products with a result are neither subnormal, which is
/// slow, nor infinite.
const LIMIT: f32 = 40.0;
/// A sum this large has no fraction, and holds the whole part in its lowest bits.
const WHOLE: f32 = 12_582_912.0;

/// NaN stays NaN.
#[inline]
pub fn exp(x: f32) -> f32 {
    let x = x.clamp(-LIMIT, LIMIT);
    let raised = x * LOG2_E + WHOLE;
    let rest = x - (raised - WHOLE) * LN_2;
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms
        .iter()
        .fold(1.0 / 720.0, |sum, term| sum * rest + term);
    series * f32::from_bits(raised.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_the_system() {
        for x in (-4000..=4000).map(|step| step as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 3e-6, "{x}");
        }
        assert!(super::exp(f32::NAN).is_nan());
    }
}
