//! ERNIE 4.5's mixture. Its dense models have Llama's graph.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Attention, Pairing, Rope, Routing, SWIGLU};

pub const ERNIE4_5_MOE: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    let period = layer.keys.required("interleave_moe_layer_step")?;
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        match layer.is_leading_dense() || !layer.ends_period(period) {
            true => layer.feed_forward(inputs, SWIGLU),
            false => layer.mixture(inputs, SWIGLU, &Routing::top_k_softmax(layer)?),
        }
    })
});
