//! The size that an output is to have.

use crate::model::Model;
use crate::plan::Preset;
use crate::quant::TensorType::{F16, Q8_0};
use crate::runtime_memory::ContextOptions;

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
    /// The bytes that llama.cpp may take to run the output with this context.
    Memory(u64, ContextOptions),
}

/// GGUF has no file type for a mixture of one's own, so the file carries the nearest.
pub fn nearest_preset(model: &Model, bits_per_weight: f64) -> &'static Preset {
    if bits_per_weight > (Q8_0.bits_per_weight() + F16.bits_per_weight()) / 2.0 {
        return Preset::own(model);
    }
    let distance = |label: &(f64, _)| (label.0 - bits_per_weight).abs();
    let nearest = LABELS
        .iter()
        .min_by(|a, b| distance(a).total_cmp(&distance(b)));
    nearest
        .and_then(|(_, name)| Preset::named(name))
        .expect("each label is a preset")
}
