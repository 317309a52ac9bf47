//! Seed-OSS.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Attention, Pairing, Rope, SWIGLU};

pub const SEED_OSS: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    pre_norm_layer(
        layer,
        x,
        &attention,
        "post_attention_norm",
        |layer, inputs| layer.feed_forward(inputs, SWIGLU),
    )
});
