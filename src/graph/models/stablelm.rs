//! StableLM.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope, SWIGLU};
use crate::matrix::Matrix;

pub const STABLELM: Graph = Graph {
    norm: NormKind::Layer,
    biased: &["attn_norm", "output_norm"],
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    if layer.has("attn_q_norm") {
        attention.qk_norm = QkNorm::PerHead;
    }
    let mut inputs = layer.norm("attn_norm", x)?;
    let attended = layer.attention(&inputs, &attention)?;
    layer.add(x, attended)?;
    // Without this norm, the two branches are side by side.
    if layer.has("ffn_norm") {
        inputs = layer.norm("ffn_norm", x)?;
    }
    layer.add(x, layer.feed_forward(&inputs, SWIGLU)?)
}
