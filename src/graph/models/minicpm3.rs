//! MiniCPM3. llama.cpp has its three scales built in.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Layer, Pairing, Rope, SWIGLU};
use crate::matrix::Matrix;

pub const MINICPM3: Graph = Graph {
    start: |layer, x| {
        layer.scale(x, 12.0);
        Ok(())
    },
    adjust_logits: |scope, logits| scope.scale(logits, 256.0 / scope.width as f32),
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let share = 1.4 / (layer.layer_count() as f32).sqrt();
    let rope = Rope::new(layer, Pairing::Halves);
    let mut attended = layer.expanded_latent_attention(&layer.norm("attn_norm", x)?, &rope)?;
    layer.scale(&mut attended, share);
    layer.add(x, attended)?;
    let mut fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, SWIGLU)?;
    layer.scale(&mut fed, share);
    layer.add(x, fed)
}
