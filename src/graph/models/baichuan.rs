//! Baichuan and Refact: Llama's layers, with ALiBi in all but Baichuan 7B.

use super::{Graph, llama::LLAMA, llama::llama_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, RelativeBias, Scope};

/// llama.cpp tells the two kinds apart by their depth, and runs no other.
pub const BAICHUAN: Graph = Graph::new(|layer, x| match layer.layer_count() {
    32 => (LLAMA.layer)(layer, x),
    40 => (REFACT.layer)(layer, x),
    _ => Err(layer.keys.bad("block_count")),
});

pub const REFACT: Graph = Graph::new(|layer, x| llama_layer(layer, x, &with_alibi(layer)?));

/// With the usual slopes, for the architectures that read no key for them.
pub fn with_alibi(scope: &Scope) -> Result<Attention> {
    let mut attention = Attention::new(scope, None)?;
    attention.product.bias = Some(RelativeBias::Alibi {
        heads: attention.product.heads.queries,
        max_bias: 8.0,
    });
    Ok(attention)
}
