//! Laguna: softplus gates on attention, and sliding layers with their own heads and rope.

use super::{Graph, bailingmoe2::dense_then_mixture, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Activation, Attention, Gate, Pairing, QkNorm, Rope, Scoring, Window};

pub const LAGUNA: Graph = Graph::new(|layer, x| {
    let (mut attention, mut rope) = (
        Attention::new(layer, None)?,
        Rope::new(layer, Pairing::Halves).with_stated_turns(layer),
    );
    attention.qk_norm = QkNorm::PerHead;
    attention.gate = Gate::ByHead(Activation::Softplus);
    let window = layer.keys.count("attention.sliding_window");
    if let Some(len) = window.filter(|_| layer.is_sliding_after_first(4)) {
        attention.product.window = Window::Sliding(len);
        let base = rope.clone().with_sliding_base(layer).base;
        rope = rope.for_sliding_layers(layer);
        (rope.base, rope.magnitude) = (base, 1.0);
    }
    attention.rope = Some(rope);
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        dense_then_mixture(layer, inputs, Scoring::Sigmoid)
    })
});
