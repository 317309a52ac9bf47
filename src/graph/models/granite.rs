//! Granite, its mixture and its Mamba-2 hybrid: Llama's layer with four multipliers.

use super::{Graph, llama::dense_or_mixture};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, Rope, Scope};
use crate::matrix::Matrix;

pub const GRANITE: Graph = Graph {
    start: |layer, x| {
        layer.scale(x, multiplier(layer, "embedding_scale"));
        Ok(())
    },
    adjust_logits: |scope, logits| scope.scale(logits, multiplier(scope, "logit_scale").recip()),
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let inputs = layer.norm("attn_norm", x)?;
    let mut mixed = if layer.has_attention() {
        // Granite's files use this key to say whether there is a rope.
        let has_rope = layer.keys.flag("rope.scaling.finetuned") != Some(false);
        let mut attention = Attention::new(
            layer,
            has_rope.then(|| Rope::new(layer, Pairing::Neighbours)),
        )?;
        let scale = &mut attention.product.scale;
        *scale = layer.keys.positive("attention.scale").unwrap_or(*scale);
        layer.attention(&inputs, &attention)?
    } else {
        layer.mamba2(&inputs)?
    };
    drop(inputs);
    layer.scale(&mut mixed, multiplier(layer, "residual_scale"));
    layer.add(x, mixed)?;
    let mut fed = dense_or_mixture(layer, &layer.norm("ffn_norm", x)?)?;
    layer.scale(&mut fed, multiplier(layer, "residual_scale"));
    layer.add(x, fed)
}

fn multiplier(scope: &Scope, key: &str) -> f32 {
    scope.keys.positive(key).unwrap_or(1.0)
}
