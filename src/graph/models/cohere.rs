//! Command R, Cohere 2 and its mixture: attention and feed-forward side by side, after one norm.

use super::{Graph, NormKind, bailingmoe2::dense_then_mixture};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope, SWIGLU, Scoring, Window};
use crate::matrix::Matrix;

pub const COMMAND_R: Graph = Graph {
    adjust_logits: |scope, logits| {
        scope.scale(logits, scope.keys.positive("logit_scale").unwrap_or(1.0))
    },
    norm: NormKind::Layer,
    ..Graph::new(|layer, x| {
        let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
        if layer.has("attn_q_norm") {
            attention.qk_norm = QkNorm::PerHead;
        }
        dense_layer(layer, x, &attention)
    })
};

pub const COHERE2: Graph = Graph {
    layer: |layer, x| dense_layer(layer, x, &local_or_global(layer, layer.is_sliding(4))?),
    ..COMMAND_R
};

pub const COHERE2MOE: Graph = Graph {
    layer: mixture_layer,
    norm: NormKind::ByKey,
    ..COMMAND_R
};

/// Only the sliding layers have a rope.
fn local_or_global(layer: &Layer, is_sliding: bool) -> Result<Attention> {
    let mut attention = Attention::new(
        layer,
        is_sliding.then(|| Rope::new(layer, Pairing::Neighbours)),
    )?;
    if is_sliding {
        attention.product.window =
            Window::Sliding(layer.keys.required("attention.sliding_window")?);
    }
    Ok(attention)
}

fn dense_layer(layer: &mut Layer, x: &mut Matrix, attention: &Attention) -> Result<()> {
    let inputs = layer.norm("attn_norm", x)?;
    let attended = layer.attention(&inputs, attention)?;
    layer.add(x, attended)?;
    layer.add(x, layer.feed_forward(&inputs, SWIGLU)?)
}

fn mixture_layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = local_or_global(layer, layer.is_sliding_after_first(4))?;
    if layer.is_leading_dense() {
        attention.rope = Some(Rope::new(layer, Pairing::Neighbours));
    }
    let inputs = layer.norm("attn_norm", x)?;
    let attended = layer.attention(&inputs, &attention)?;
    layer.add(x, attended)?;
    let mut fed = dense_then_mixture(layer, &inputs, Scoring::Sigmoid)?;
    if !layer.is_leading_dense() && layer.has("ffn_up_shexp") {
        // The mean of the routed experts and the shared one.
        layer.scale(&mut fed, 0.5);
    }
    layer.add(x, fed)
}
