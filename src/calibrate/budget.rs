//! The size that an output is to have.

use crate::model::Model;
use crate::plan::Preset;
use crate::quant::TensorType::{F16, Q8_0};

/// The presets whose id the file may carry, by their usual bits per weight.
const LABELS: [(f64, &str); 11] = [
    (1.9, "IQ1_M"),
    (2.2, "IQ2_XXS"),
    (2.7, "IQ2_M"),
    (3.1, "Q2_K"),
    (3.6, "Q3_K_S"),
    (4.0, "Q3_K_M"),
    (4.6, "Q4_K_S"),
    (4.9, "Q4_K_M"),
    (5.7, "Q5_K_M"),
    (6.6, "Q6_K"),
    (8.5, "Q8_0"),
];

#[derive(Clone, Copy)]
pub enum Budget {
    /// Of all the output's files.
    Bytes(u64),
    /// Over all tensors.
    BitsPerWeight(f64),
}

impl Budget {
    pub fn bits_per_weight(self, model: &Model) -> f64 {
        match self {
            Self::Bytes(bytes) => {
                (8.0 * bytes as f64 / model.weight_count().max(1) as f64).min(F16.bits_per_weight())
            }
            Self::BitsPerWeight(bits) => bits,
        }
    }

    /// GGUF has no file type for a mixture of one's own, so the file carries the nearest.
    pub fn nearest_preset(self, model: &Model) -> &'static Preset {
        if self.bits_per_weight(model) > (Q8_0.bits_per_weight() + F16.bits_per_weight()) / 2.0 {
            return Preset::own(model);
        }
        let distance = |label: &(f64, _)| (label.0 - self.bits_per_weight(model)).abs();
        let nearest = LABELS
            .iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        nearest
            .and_then(|(_, name)| Preset::named(name))
            .expect("each label is a preset")
    }
}
