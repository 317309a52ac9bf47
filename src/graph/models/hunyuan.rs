//! Hunyuan, dense or with experts: queries and keys are normed after the rope.

use super::{Graph, llama::llama_layer};
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope};

pub const HUNYUAN: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::AfterRope;
    llama_layer(layer, x, &attention)
});
