//! ModernBERT: an encoder with a rope, and a window in two layers of three.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gating, Layer, Pairing, Rope, Scope, Window,
};
use crate::matrix::Matrix;

pub const MODERN_BERT: Graph = Graph {
    start: |layer, x| layer.norm_heads("token_embd_norm", x, layer.width),
    classify: Some(classify),
    norm: NormKind::Layer,
    is_decoder: false,
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let window = layer.keys.count("attention.sliding_window");
    if let Some(len) = window.filter(|_| layer.is_sliding_after_first(3)) {
        attention.product.window = Window::Symmetric(len);
        attention.rope = attention.rope.map(|rope| rope.for_sliding_layers(layer));
    }
    let attended = match layer.index == 0 && !layer.has("attn_norm") {
        true => layer.attention(x, &attention)?,
        false => layer.attention(&layer.norm("attn_norm", x)?, &attention)?,
    };
    layer.add(x, attended)?;
    let activation = match layer.keys.text("hidden_activation") {
        Some("silu" | "swish" | "swiglu") => Activation::Silu,
        Some("reglu") => Activation::Relu,
        _ => Activation::Gelu,
    };
    let kind = FeedForward(activation, Gating::Fused);
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, kind)?)
}

fn classify(scope: &Scope, states: &Matrix) -> Result<Matrix> {
    const FIRST_TOKEN: usize = 2;
    let mut pooled = match scope.keys.integer("classifier.pooling_type") {
        Some(FIRST_TOKEN) => states.first_row(),
        _ => states.mean_row(),
    };
    if scope.has("cls") {
        pooled = scope.project("cls", &pooled, scope.width)?;
        scope.activate(&mut pooled, Activation::Gelu);
    }
    if scope.has("cls.norm") {
        pooled = scope.norm("cls.norm", &pooled)?;
    }
    scope.class_scores(pooled)
}
