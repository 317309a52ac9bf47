//! EXAONE 4.

use super::{Graph, olmo::post_norm_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope, Window};
use crate::matrix::Matrix;

pub const EXAONE4: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    // Only the 32B model has sliding layers, and llama.cpp knows it by its depth.
    if layer.layer_count() == 64 {
        let len = layer.keys.count("attention.sliding_window").unwrap_or(4096);
        match layer.is_sliding(4) {
            true => attention.product.window = Window::Sliding(len),
            false => attention.rope = None,
        }
    }
    post_norm_layer(layer, x, &attention)
}
