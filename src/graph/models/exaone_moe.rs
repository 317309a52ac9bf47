//! K-EXAONE: only its sliding layers have a rope.

use super::{Graph, bailingmoe2::dense_then_mixture, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope, Scoring, Window};

pub const EXAONE_MOE: Graph = Graph::new(|layer, x| {
    let window = layer.sliding_window(4);
    let mut attention = Attention::new(layer, window.map(|_| Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.product.window = window.unwrap_or(Window::All);
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        dense_then_mixture(layer, inputs, Scoring::Sigmoid)
    })
});
