//! Whether a model has the tensors of its family: all that it needs, and none that is unknown.

use super::family::Family;
use super::names::{layer_weight, split_layer};
use super::refusals::{lacking, unsupported};
use super::weights::{StoredWeights, Weights};
use crate::error::{Result, abridged};

/// What follows `blk.N.` or begins a name, before `.weight` or `.bias`. A model with any other
/// tensor does something that this decoder does not.
const KNOWN_TENSORS: &str = "token_embd position_embd output_norm output cls.output \
    rope_freqs rope_factors_long rope_factors_short \
    attn_norm attn_qkv attn_q attn_k attn_v attn_q_norm attn_k_norm attn_output post_attention_norm \
    ffn_norm ffn_gate ffn_up ffn_down post_ffw_norm ffn_gate_inp exp_probs_b \
    ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp ffn_down_shexp";

pub fn refuse_unknown(label: &str, weights: &StoredWeights, layer_count: usize) -> Result<()> {
    let is_known = |name: &str| {
        let (layer, rest) = split_layer(name);
        let stem = rest.strip_suffix(".weight").or(rest.strip_suffix(".bias"));
        // Layers past the count predict further tokens, and are not run.
        layer.is_some_and(|layer| layer >= layer_count)
            || KNOWN_TENSORS.split(' ').any(|known| Some(known) == stem)
    };
    let unknown = Vec::from_iter(weights.tensors.keys().filter(|name| !is_known(name)));
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(unsupported(
            label,
            format!("the tensors {}", abridged(unknown)),
        )),
    }
}

pub fn refuse_missing(
    label: &str,
    weights: &StoredWeights,
    family: &Family,
    layer_count: usize,
) -> Result<()> {
    let (needs, has) = (&family.needs, |name: &str| weights.shape(name).is_some());
    let of_layer = |layer| {
        let is_routed = ["ffn_gate_inp", "ffn_up_exps"]
            .iter()
            .any(|stem| has(&layer_weight(layer, stem)));
        let by_kind = if is_routed {
            needs.routed_layer
        } else {
            needs.dense_layer
        };
        (needs.every_layer.iter().chain(by_kind)).map(move |rest| format!("blk.{layer}.{rest}"))
    };
    let once = needs.once.iter().map(|&name| name.to_owned());
    let mut needed = once.chain((0..layer_count).flat_map(of_layer));
    needed
        .find(|name| !has(name))
        .map_or(Ok(()), |name| Err(lacking(label, &name)))
}
