//! gpt-oss: attention sinks, a window in every other layer, and experts with biases.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gating, Layer, Pairing, Rope, Routing,
};
use crate::matrix::Matrix;

pub const GPT_OSS: Graph = Graph {
    biased: &[
        "attn_output",
        "ffn_gate_inp",
        "ffn_gate_exps",
        "ffn_up_exps",
        "ffn_down_exps",
    ],
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.product.sinks =
        Some(layer.values("attn_sinks.weight", &[attention.product.heads.queries])?);
    if let Some(window) = layer.sliding_window(2) {
        attention.product.window = window;
        attention.rope = attention.rope.map(|rope| rope.with_sliding_base(layer));
    }
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let (kind, routing) = (
        FeedForward(Activation::ClampedSilu, Gating::Separate),
        Routing::top_k_softmax(layer)?,
    );
    layer.add(
        x,
        layer.mixture(&layer.norm("post_attention_norm", x)?, kind, &routing)?,
    )
}
