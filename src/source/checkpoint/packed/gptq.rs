//! GPTQ: integer codes packed along the inputs, with a zero and a scale for each group of inputs.

use std::sync::OnceLock;

use serde_json::Value;

use super::parts::{Fault, Parts, in_module_of, word_shape};
use super::scaled::{Block, Scaled};
use super::scheme::{Choice, Scheme};
use super::settings::{block, text};
use super::transposed::{self, Field};
use crate::error::Result;
use crate::source::checkpoint::entry::Entry;
use crate::source::tensor::{Computed, Reader, Stored, Tensor};

const WIDTHS: [u64; 4] = [2, 3, 4, 8];

struct Gptq {
    group: Option<Block>,
    /// The first version of the format stores each zero point less one.
    zeros_less_one: bool,
    is_symmetric: bool,
    /// Whether groups are not runs of inputs, so that `g_idx` is needed.
    is_reordered: bool,
}

pub fn scheme(settings: &Value) -> Choice {
    let formats = ["checkpoint_format", "format"].map(|key| text(settings, &[key]));
    let marlin = (settings["is_marlin_format"] == true).then_some("marlin");
    let mut named = formats.iter().flat_map(Option::as_deref).chain(marlin);
    let is_second = named.clone().any(|format| format == "gptq_v2");
    // Its releases differ in what they subtract from such zero points, and only a symmetric model
    // shows which was done.
    let is_from_gptqmodel = settings["meta"]["quantizer"]
        .to_string()
        .contains("gptqmodel");
    let is_ambiguous = is_from_gptqmodel && settings["bits"] == 3 && settings["sym"] == false;
    match named.find(|format| !["gptq", "gptq_v2"].contains(format)) {
        Some(other) => Err(format!("GPTQ in the {other} format")),
        None if is_ambiguous && !is_second => {
            Err("GPTQModel's asymmetric 3 bits in the gptq format".into())
        }
        None => with_zeros(settings, !is_second),
    }
}

pub fn with_zeros(settings: &Value, zeros_less_one: bool) -> Choice {
    match settings["bits"].as_u64() {
        Some(bits) if !WIDTHS.contains(&bits) => Err(format!("GPTQ of {bits} bits")),
        _ => Ok(Box::new(Gptq {
            group: block(&settings["group_size"]),
            zeros_less_one,
            is_symmetric: settings["sym"] == true,
            is_reordered: settings["desc_act"] == true && settings["static_groups"] != true,
        })),
    }
}

/// From `MODULE.qweight` to `MODULE.weight`.
pub fn weight_of(entry: &Entry) -> Option<String> {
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
        let beside = |part: &str| in_module_of(weight, part);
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
        let mut zeros = transposed::across(zeros, zeros_shape, field)?;
        if self.is_symmetric {
            let shape = zeros.shape().to_vec();
            let centred = Centred {
                stored: zeros,
                middle: f32::from(1u8 << (bits - 1)),
                are_alike: OnceLock::new(),
            };
            zeros = Tensor::computed(centred, shape)?;
        }
        Ok(scaled.with_zeros(zeros)?.into_tensor()?)
    }
}

/// The zero points of a symmetric weight are the middle code, but quantizers store that in several
/// ways, whatever format they name. If they differ, the weight is not symmetric after all.
#[derive(Debug)]
struct Centred {
    stored: Tensor,
    middle: f32,
    are_alike: OnceLock<bool>,
}

impl Centred {
    fn compare_all(&self, reader: &mut Reader) -> Result<bool> {
        let (mut first, mut zeros) = (None, Vec::new());
        for batch in self.stored.batches() {
            zeros.resize((batch.end - batch.start) as usize, 0.0);
            reader.read(&self.stored, batch.start, &mut zeros)?;
            let first = *first.get_or_insert(zeros[0]);
            if zeros.iter().any(|&zero| zero != first) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Computed for Centred {
    fn origin(&self) -> Option<&Stored> {
        self.stored.origin()
    }

    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        if self.are_alike.get().is_none() {
            self.are_alike.set(self.compare_all(reader)?).ok();
        }
        match self.are_alike.get() {
            Some(true) => out.fill(self.middle),
            _ => reader.read(&self.stored, start, out)?,
        }
        Ok(())
    }
}
