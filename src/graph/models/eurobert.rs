//! EuroBERT: an encoder with Qwen2's layers.

use super::{Graph, qwen::QWEN2};

pub const EUROBERT: Graph = Graph {
    is_decoder: false,
    ..QWEN2
};
