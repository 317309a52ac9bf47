//! The types that a size is filled with, and what each loses on ordinary weights.

use crate::quant::TensorType::{self, *};

/// From the smallest type up: the squared error on normally distributed weights, over their variance.
pub const TYPICAL_ERRORS: [(TensorType, f64); 19] = [
    (IQ1_S, 0.2),
    (IQ1_M, 0.17),
    (IQ2_XXS, 0.11),
    (IQ2_XS, 0.082),
    (IQ2_S, 0.057),
    (Q2_K, 0.067),
    (IQ3_XXS, 0.032),
    (Q3_K, 0.021),
    (IQ3_S, 0.017),
    (IQ4_XS, 0.0056),
    (Q4_K, 0.0048),
    (IQ4_NL, 0.0055),
    (Q4_0, 0.0065),
    (Q4_1, 0.0048),
    (Q5_K, 0.0012),
    (Q5_0, 0.0016),
    (Q5_1, 0.0011),
    (Q6_K, 0.00027),
    (Q8_0, 0.000028),
];

/// Zero for a type that is not listed, which a tensor has only as its largest.
pub fn typical_error(ty: TensorType) -> f64 {
    let listed = TYPICAL_ERRORS.iter().find(|(listed, _)| *listed == ty);
    listed.map_or(0.0, |&(_, error)| error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quant;

    #[test]
    fn they_are_those_of_the_encoders() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut normal = || (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
        let values = Vec::from_iter((0..8192).map(|_| normal()));
        let found = TYPICAL_ERRORS.map(|(ty, listed)| {
            let mut bytes = vec![0; ty.bytes_for(values.len() as u64) as usize];
            let mut decoded = values.clone();
            quant::encode(ty, &values, 256, Some(&[1.0; 256]), &mut bytes).unwrap();
            quant::decode(ty, &bytes, &mut decoded).unwrap();
            let squares = values.iter().zip(decoded).map(|(a, b)| (a - b).powi(2));
            let error = f64::from(squares.sum::<f32>()) / values.len() as f64;
            (ty, error, error / listed)
        });
        let is_near = |(_, _, ratio): &(_, _, f64)| (0.9..1.1).contains(ratio);
        assert!(found.iter().all(is_near), "{found:?}");
    }
}
