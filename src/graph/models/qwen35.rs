//! Qwen3-Next and Qwen3.5: gated delta nets, with gated attention in every few layers.

use super::{Graph, llama::dense_or_mixture};
use crate::error::Result;
use crate::graph::blocks::{Attention, Gate, HeadOrder, Layer, Pairing, QkNorm, Rope};
use crate::matrix::Matrix;

pub const QWEN3NEXT: Graph =
    Graph::new(|layer, x| hybrid(layer, x, Pairing::Halves, HeadOrder::Grouped));

pub const QWEN35: Graph =
    Graph::new(|layer, x| hybrid(layer, x, Pairing::InterleavedSections, HeadOrder::Tiled));

fn hybrid(layer: &mut Layer, x: &mut Matrix, pairing: Pairing, order: HeadOrder) -> Result<()> {
    let is_recurrent = match layer
        .keys
        .in_layer("attention.recurrent_layers", layer.index)
    {
        Some(flag) => flag != 0,
        None => !layer.ends_period(layer.keys.count("full_attention_interval").unwrap_or(4)),
    };
    let inputs = layer.norm("attn_norm", x)?;
    let mixed = if is_recurrent {
        layer.delta_net(&inputs, order)?
    } else {
        let mut attention = Attention::new(layer, Some(Rope::new(layer, pairing)))?;
        attention.qk_norm = QkNorm::PerHead;
        attention.gate = Gate::WithQueries;
        layer.attention(&inputs, &attention)?
    };
    drop(inputs);
    layer.add(x, mixed)?;
    layer.add(
        x,
        dense_or_mixture(layer, &layer.norm("post_attention_norm", x)?)?,
    )
}
