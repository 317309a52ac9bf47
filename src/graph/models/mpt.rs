//! BLOOM and MPT, which have ALiBi, and DBRX, which grew from MPT.

use super::{Graph, NormKind, gpt2::GPT2, pre_norm::pre_norm_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, GELU, Layer, Pairing, RelativeBias, Rope, Routing, SWIGLU};
use crate::matrix::Matrix;

pub const BLOOM: Graph = Graph {
    start: |layer, x| {
        *x = layer.norm("token_embd_norm", x)?;
        Ok(())
    },
    layer: |layer, x| alibi_layer(layer, x, Attention::new(layer, None)?, Some(8.0)),
    ..GPT2
};

pub const MPT: Graph = Graph {
    start: |layer, x| match layer.has("position_embd") {
        true => layer.add_positions(x),
        false => Ok(()),
    },
    norm: NormKind::Layer,
    ..Graph::new(|layer, x| {
        let max_bias = layer.keys.positive("attention.max_alibi_bias");
        alibi_layer(layer, x, Attention::clamped(layer, None)?, max_bias)
    })
};

pub const DBRX: Graph = Graph {
    norm: NormKind::Layer,
    ..Graph::new(|layer, x| {
        let attention = Attention::clamped(layer, Some(Rope::new(layer, Pairing::Halves)))?;
        pre_norm_layer(layer, x, &attention, "attn_output_norm", |layer, inputs| {
            layer.mixture(inputs, SWIGLU, &Routing::top_k_softmax(layer)?)
        })
    })
};

fn alibi_layer(
    layer: &mut Layer,
    x: &mut Matrix,
    mut attention: Attention,
    max_bias: Option<f32>,
) -> Result<()> {
    let heads = attention.product.heads.queries;
    attention.product.bias = max_bias.map(|max_bias| RelativeBias::Alibi { heads, max_bias });
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        layer.feed_forward(inputs, GELU)
    })
}
