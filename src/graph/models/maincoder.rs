//! Maincoder: Hunyuan's layer with a rope that turns neighbours.

use super::{Graph, llama::llama_layer};
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope};

pub const MAINCODER: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    attention.qk_norm = QkNorm::AfterRope;
    llama_layer(layer, x, &attention)
});
