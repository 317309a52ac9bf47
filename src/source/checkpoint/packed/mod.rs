//! Weights that their publisher quantized, and stored as codes beside their scales.
//!
//! Each stands under the name and in the shape that transformers gives it when it unpacks it, so
//! architecture files need not know of packing. A scheme only says how its parts fit together:
//! `codes` and `transposed` turn bits into numbers, and `scaled` applies the scales.

mod awq;
mod bitsandbytes;
mod choose;
mod codes;
mod compressed_tensors;
mod fp8;
mod gptq;
mod mlx;
mod mxfp4;
mod parts;
mod scaled;
mod scheme;
mod settings;
mod transposed;

use std::collections::BTreeMap;

pub use self::choose::scheme_of;
use self::parts::{Fault, Parts, last_part};
use self::scheme::Scheme;
use super::entry::Entries;
use super::lookups::look_up;
use crate::error::{Error, Problems, Result};
use crate::report::Reporter;
use crate::source::{Storage, Tensor};

/// These say how to round activations and the KV cache while the model runs, and no weight
/// depends on them.
const RUN_TIME_SCALES: &[&str] = &[
    "act_scale",
    "activation_scale",
    "down_proj_activation_scale",
    "gate_up_proj_activation_scale",
    "input_global_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "k_scale",
    "k_zero_point",
    "kv_scale",
    "output_scale",
    "output_zero_point",
    "prob_scale",
    "q_scale",
    "q_zero_point",
    "qscale_act",
    "v_scale",
    "v_zero_point",
];

/// Takes each packed weight's parts out of `entries`, and returns the weights. A scale that is left
/// over stays an entry, which no architecture has a rule for.
pub fn unpack_all(
    scheme: &dyn Scheme,
    entries: &mut Entries,
    storage: &dyn Storage,
    reporter: &dyn Reporter,
) -> Result<BTreeMap<String, Tensor>> {
    let packed = (entries.values()).filter_map(|entry| Some((scheme.weight_of(entry)?, entry)));
    let unpacked = look_up(packed, |(weight, codes)| {
        let mut parts = Parts::new(entries, storage);
        let tensor = parts.required(&codes.name).and_then(|codes| {
            match *weight != codes.name && entries.contains_key(weight) {
                true => Err(format!("{weight} is there too").into()),
                false => scheme.unpack(weight, codes, &mut parts),
            }
        });
        let tensor = match tensor {
            Ok(tensor) => Ok(tensor),
            Err(Fault::Unreadable(error)) => return Err(error),
            Err(Fault::Misfit(cause)) => Err(Error::invalid(
                format!("{}: tensor {}", storage.describe(codes.file), codes.name),
                format!("cannot be read as {}: {cause}", scheme.name()),
                "Download the model again, or convert the unquantized one.",
            )),
        };
        Ok((weight.clone(), tensor, parts.into_taken()))
    })?;

    let (mut weights, mut problems) = (BTreeMap::new(), Problems::default());
    for (weight, tensor, taken) in unpacked {
        weights.extend(problems.keep(tensor).map(|tensor| (weight, tensor)));
        for name in taken {
            entries.remove(&name);
        }
    }
    problems.into_result()?;

    let before = entries.len();
    entries.retain(|name, _| !RUN_TIME_SCALES.contains(&last_part(name)));
    let decoded = weights.values().filter(|weight| !is_kept_packed(weight));
    note_losses(scheme, decoded.count(), before - entries.len(), reporter);
    Ok(weights)
}

fn note_losses(scheme: &dyn Scheme, decoded: usize, dropped: usize, reporter: &dyn Reporter) {
    let mut clauses = Vec::new();
    if decoded > 0 {
        clauses.push(format!(
            "{decoded} weights were already quantized with {} and are decoded; quantizing them \
             again adds a second loss, so prefer the unquantized model if there is one",
            scheme.name()
        ));
    }
    if dropped > 0 {
        clauses.push(format!(
            "{dropped} scales of activations or the KV cache are not needed"
        ));
    }
    if !clauses.is_empty() {
        reporter.note(&clauses.join("; "));
    }
}

/// Whether a GGUF type holds the values as they are stored.
fn is_kept_packed(weight: &Tensor) -> bool {
    let stored = weight.before_reordering().unwrap_or(weight);
    stored.lossless_type().is_some()
}

#[cfg(test)]
mod tests;
