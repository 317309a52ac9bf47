//! Falcon-H1: attention and Mamba-2 side by side.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, Rope, SWIGLU};
use crate::matrix::Matrix;

pub const FALCON_H1: Graph = Graph {
    biased: &["ssm_conv1d"],
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let (inputs, has_norm) = (layer.norm("attn_norm", x)?, layer.has("ssm_norm"));
    let attended = layer.attention(&inputs, &attention)?;
    layer.add(x, attended)?;
    let mixed = layer.mamba2_with_norm(&inputs, has_norm)?;
    drop(inputs);
    layer.add(x, mixed)?;
    // This norm's name has no `.weight`.
    let mut inputs = layer.plain_norm(x);
    layer.scale_columns("ffn_norm", &mut inputs)?;
    layer.add(x, layer.feed_forward(&inputs, SWIGLU)?)
}
