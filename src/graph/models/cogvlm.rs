//! CogVLM, on text.

use super::Graph;
use crate::graph::blocks::{Attention, Pairing, Rope, SWIGLU};

/// The matrices for a picture's tokens, each with its twin for text.
const VISION_EXPERT: [(&str, &str); 5] = [
    ("vis_attn_qkv", "attn_qkv"),
    ("vis_attn_output", "attn_output"),
    ("vis_gate", "ffn_gate"),
    ("vis_up", "ffn_up"),
    ("vis_down", "ffn_down"),
];

pub const COGVLM: Graph = Graph::new(|layer, x| {
    // Without it, attention would look for separate matrices.
    layer.row_count("attn_qkv")?;
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, SWIGLU)?;
    layer.add(x, fed)?;
    (VISION_EXPERT.iter()).try_for_each(|(stem, twin)| layer.require_twin(stem, twin))
});
