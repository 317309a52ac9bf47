//! Rotary positions, with linear, YaRN and tabulated scaling.

use std::f32::consts::TAU;

use super::family::{Family, Pairing};
use super::keys::Keys;
use super::weights::Weights;
use crate::error::Result;
use crate::gguf::Value;

const USUAL_BASE: f32 = 10000.0;
const MAX_ROTARY_LEN: usize = 1 << 16;
/// YaRN keeps the frequencies that turn this often within the original context, and stretches in
/// full those that turn less than once.
const YARN_FAST_TURNS: f32 = 32.0;

pub struct Rope {
    pairing: Pairing,
    /// The angle that each pair turns by from one token to the next.
    frequencies: Vec<f32>,
    magnitude: f32,
}

impl Rope {
    pub fn new(
        keys: &Keys,
        family: &Family,
        head_len: usize,
        weights: &dyn Weights,
        longest: usize,
    ) -> Result<Option<Self>> {
        let Some(pairing) = family.pairing else {
            return Ok(None);
        };
        let rotary_len = keys.count("rope.dimension_count").unwrap_or(head_len);
        if rotary_len > head_len.min(MAX_ROTARY_LEN) || rotary_len < 2 {
            return Err(keys.bad("rope.dimension_count"));
        }
        let base = keys.positive("rope.freq_base").unwrap_or(USUAL_BASE);
        let mut rope = Self::plain(keys, pairing, rotary_len / 2, base);

        let original_len = match keys.count("rope.scaling.original_context_length") {
            Some(len) => len,
            None => keys.required("context_length")?,
        };
        let by_length = match longest > original_len {
            true => "rope_factors_long.weight",
            false => "rope_factors_short.weight",
        };
        for name in ["rope_freqs.weight", by_length] {
            let Some(shape) = weights.shape(name) else {
                continue;
            };
            if shape != [rope.frequencies.len() as u64] {
                return Err(keys.bad("rope.dimension_count"));
            }
            let mut divisors = vec![0.0; rope.frequencies.len()];
            weights.read(name, 0, &mut divisors)?;
            (rope.frequencies.iter_mut().zip(divisors)).for_each(|(f, divisor)| *f /= divisor);
            break;
        }

        let factor = keys
            .positive("rope.scaling.factor")
            .or(keys.positive("rope.scale_linear"));
        match (
            keys.get("rope.scaling.type").and_then(Value::as_str),
            factor,
        ) {
            (Some("none"), _) | (_, None) => {}
            (Some("yarn"), Some(factor)) => rope.stretch_slow_pairs(factor, base, original_len),
            (_, Some(factor)) => rope.frequencies.iter_mut().for_each(|f| *f /= factor),
        }
        Ok(Some(rope))
    }

    fn plain(keys: &Keys, pairing: Pairing, pairs: usize, base: f32) -> Self {
        let frequency = |pair| base.powf(-(pair as f32) / pairs as f32);
        Self {
            pairing,
            frequencies: (0..pairs).map(frequency).collect(),
            magnitude: keys.positive("rope.scaling.attn_factor").unwrap_or(1.0),
        }
    }

    /// Unscaled, with a base of its own.
    pub fn for_sliding_layers(&self, keys: &Keys) -> Self {
        let base = keys.positive("rope.freq_base_swa").unwrap_or(USUAL_BASE);
        Self::plain(keys, self.pairing, self.frequencies.len(), base)
    }

    fn stretch_slow_pairs(&mut self, factor: f32, base: f32, original_len: usize) {
        let pairs = self.frequencies.len() as f32;
        let pair_that_turns = |turns: f32| pairs * (original_len as f32 / (turns * TAU)).log(base);
        let first = pair_that_turns(YARN_FAST_TURNS).floor().max(0.0);
        let last = pair_that_turns(1.0).ceil().min(2.0 * pairs - 1.0);
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let stretched = ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0);
            *frequency *= 1.0 - stretched + stretched / factor;
        }
        self.magnitude *= 1.0 + 0.1 * factor.max(1.0).ln();
    }

    /// Turns every head of one token.
    pub fn turn(&self, heads: &mut [f32], head_len: usize, position: usize) {
        for (pair, frequency) in self.frequencies.iter().enumerate() {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            let (sin, cos) = (sin * self.magnitude, cos * self.magnitude);
            let (a, b) = match self.pairing {
                Pairing::Neighbours => (2 * pair, 2 * pair + 1),
                Pairing::Halves => (pair, pair + self.frequencies.len()),
            };
            for head in heads.chunks_exact_mut(head_len) {
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
            }
        }
    }
}
