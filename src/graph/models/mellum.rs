//! Mellum 2: Qwen3's mixture with sliding layers, whose rope is not scaled.

use super::{Graph, llama::llama_layer};
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope, Window};

pub const MELLUM: Graph = Graph::new(|layer, x| {
    let (mut rope, window) = (Rope::new(layer, Pairing::Halves), layer.sliding_window(4));
    if window.is_some() {
        (rope.factor, rope.magnitude) = (1.0, 1.0);
    }
    let mut attention = Attention::new(layer, Some(rope))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.product.window = window.unwrap_or(Window::All);
    llama_layer(layer, x, &attention)
});
