//! Jamba: Mamba or attention without a rope, then a feed-forward network or experts.

use super::{Graph, mamba::MAMBA};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Routing, SWIGLU, Scoring};
use crate::matrix::Matrix;

pub const JAMBA: Graph = Graph { layer, ..MAMBA };

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let inputs = layer.norm("attn_norm", x)?;
    let mixed = match layer.has_attention() {
        true => layer.attention(&inputs, &Attention::new(layer, None)?)?,
        false => layer.mamba_with_norms(&inputs, true)?,
    };
    drop(inputs);
    layer.add(x, mixed)?;
    let inputs = layer.norm("ffn_norm", x)?;
    let fed = match layer.has("ffn_gate_inp") {
        true => layer.mixture(&inputs, SWIGLU, &Routing::new(layer, Scoring::Softmax)?)?,
        false => layer.feed_forward(&inputs, SWIGLU)?,
    };
    layer.add(x, fed)
}
