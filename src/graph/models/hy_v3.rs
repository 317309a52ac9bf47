//! Hy3: norms on queries and keys, and experts in the layers that have a router.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring};

pub const HY_V3: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        if !layer.has("ffn_gate_inp") {
            return layer.feed_forward(inputs, SWIGLU);
        }
        let routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
        layer.mixture(inputs, SWIGLU, &routing.biased_by(layer, "exp_probs_b")?)
    })
});
