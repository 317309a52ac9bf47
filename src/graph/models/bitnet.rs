//! BitNet: Llama with a norm before each of a layer's two output matrices.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::graph::blocks::{Activation, Attention, Pairing, Rope};

pub const BITNET: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.output_norm = Some("attn_sub_norm");
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        let hidden = layer.gated_hidden(inputs, Activation::Silu, ["ffn_gate", "ffn_up"])?;
        layer.project(
            "ffn_down",
            &layer.norm("ffn_sub_norm", &hidden)?,
            layer.width,
        )
    })
});
