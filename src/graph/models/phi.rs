//! Phi-2, Phi-3 with Phi-4, and Phi-3.5-MoE.

use super::{Graph, falcon::FALCON, qwen::QWEN2};
use crate::graph::blocks::{Activation, Attention, FeedForward, Gating, Pairing, Rope};

/// Falcon's layer, with biases.
pub const PHI2: Graph = Graph {
    biased: &[
        "attn_norm",
        "attn_output",
        "ffn_up",
        "ffn_down",
        "output_norm",
        "output",
    ],
    ..FALCON
};

/// llama.cpp ignores its sliding window.
pub const PHI3: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let kind = FeedForward(Activation::Silu, Gating::Fused);
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, kind)?)
});

/// Its norms have biases, but are RMS norms.
pub const PHIMOE: Graph = Graph {
    biased: &[
        "attn_norm",
        "attn_output",
        "ffn_norm",
        "output_norm",
        "output",
    ],
    ..QWEN2
};
