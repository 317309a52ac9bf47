//! DeciLM and Llama-Nemotron: a layer's attention may be one matrix, or absent.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, Rope, SWIGLU};
use crate::matrix::Matrix;

pub const DECI: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let is_zero = |key| layer.keys.in_layer(key, layer.index) == Some(0);
    let (is_skipped, is_headless) = (
        is_zero("feed_forward_length"),
        is_zero("attention.head_count"),
    );
    // llama.cpp drops the attention of such a layer too.
    if is_skipped {
        return Ok(());
    }
    if !is_headless {
        let inputs = layer.norm("attn_norm", x)?;
        let attended = if layer.has_attention() {
            let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
            layer.attention(&inputs, &attention)?
        } else {
            layer.project("attn_output", &inputs, layer.width)?
        };
        layer.add(x, attended)?;
    }
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, SWIGLU)?)
}
