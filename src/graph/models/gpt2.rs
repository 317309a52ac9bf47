//! GPT-2, and StarCoder2, which has a rope in place of its learned positions.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{Attention, GELU, Layer, Pairing, Rope};
use crate::matrix::Matrix;

pub const GPT2: Graph = Graph {
    start: |layer, x| layer.add_positions(x),
    norm: NormKind::Layer,
    biased: &[
        "attn_norm",
        "attn_qkv",
        "attn_output",
        "ffn_norm",
        "ffn_up",
        "ffn_down",
        "output_norm",
    ],
    ..Graph::new(|layer, x| gpt2_layer(layer, x, None))
};

pub const STARCODER2: Graph = Graph {
    start: |_, _| Ok(()),
    layer: |layer, x| gpt2_layer(layer, x, Some(Rope::new(layer, Pairing::Halves))),
    ..GPT2
};

pub fn gpt2_layer(layer: &mut Layer, x: &mut Matrix, rope: Option<Rope>) -> Result<()> {
    let attention = Attention::new(layer, rope)?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, GELU)?)
}
