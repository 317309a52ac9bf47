//! GPTQ: integer codes packed along the inputs, with a zero and a scale for each group of inputs.

use serde_json::Value;

use super::Scheme;
use super::parts::{Fault, Parts, word_shape};
use super::scaled::{Block, Scaled};
use super::settings::{Choice, block, text};
use super::transposed::{self, Field};
use crate::source::Tensor;
use crate::source::entry::Entry;

const WIDTHS: [u64; 4] = [2, 3, 4, 8];

struct Gptq {
    group: Option<Block>,
    /// The first version of the format stores each zero point less one.
    zeros_less_one: bool,
    /// Whether groups are not runs of inputs, so that `g_idx` is needed.
    is_reordered: bool,
}

pub fn scheme(settings: &Value) -> Choice {
    let formats = ["checkpoint_format", "format"].map(|key| text(settings, &[key]));
    let marlin = (settings["is_marlin_format"] == true).then_some("marlin");
    let mut named = formats.iter().flat_map(Option::as_deref).chain(marlin);
    let is_second = named.clone().any(|format| format == "gptq_v2");
    match named.find(|format| !["gptq", "gptq_v2"].contains(format)) {
        Some(other) => Err(format!("GPTQ in the {other} format")),
        None => with_zeros(settings, !is_second),
    }
}

pub fn with_zeros(settings: &Value, zeros_less_one: bool) -> Choice {
    match settings["bits"].as_u64() {
        Some(bits) if !WIDTHS.contains(&bits) => Err(format!("GPTQ of {bits} bits")),
        _ => Ok(Box::new(Gptq {
            group: block(&settings["group_size"]),
            zeros_less_one,
            is_reordered: settings["desc_act"] == true && settings["static_groups"] != true,
        })),
    }
}

/// From `MODULE.qweight` to `MODULE.weight`.
pub(super) fn weight_of(entry: &Entry) -> Option<String> {
    Some(format!("{}.weight", entry.name.strip_suffix(".qweight")?))
}

impl Scheme for Gptq {
    fn name(&self) -> &'static str {
        "GPTQ"
    }

    fn weight_of(&self, entry: &Entry) -> Option<String> {
        weight_of(entry)
    }

    fn unpack(&self, weight: &str, stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        let beside = |part: &str| weight.trim_end_matches("weight").to_owned() + part;
        let scales = transposed::floats(parts.required(&beside("scales"))?)?;
        let zeros = parts.required(&beside("qzeros"))?;
        let (shape @ [words, outputs], zeros_shape) = (word_shape(stored)?, word_shape(zeros)?);
        // Each module may have its own width, and its shapes show which.
        let fits = |&bits: &u64| zeros_shape[1] * 32 == outputs * bits && words * 32 % bits == 0;
        let bits = WIDTHS.into_iter().find(fits).ok_or_else(|| {
            format!(
                "its shape {shape:?} and that of its zero points, {zeros_shape:?}, fit codes of \
                 neither 2, 3, 4 nor 8 bits"
            )
        })?;
        let field = match self.zeros_less_one {
            true => Field::CodeLessOne { bits },
            false => Field::Code { bits },
        };
        let codes = transposed::down(stored, shape, bits)?;
        let index = match self.is_reordered && scales.row_len() > 1 {
            true => Some(parts.required(&beside("g_idx"))?),
            false => parts.optional(&beside("g_idx"))?,
        };
        let scaled = match index {
            Some(index) => Scaled::indexed(codes, scales, index)?,
            None => Scaled::new(codes, scales, self.group.as_slice())?,
        };
        let zeros = transposed::across(zeros, zeros_shape, field)?;
        Ok(scaled.with_zeros(zeros)?.into_tensor()?)
    }
}
