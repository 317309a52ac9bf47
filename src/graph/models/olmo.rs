//! OLMo, whose norms have no weights. OLMo 2, OLMo 3 and OLMoE normalize queries and keys across all heads.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring};
use crate::matrix::Matrix;

pub const OLMO: Graph = Graph {
    norm: NormKind::Layer,
    finish: |scope, x| Ok(scope.plain_norm(x)),
    ..Graph::new(|layer, x| {
        let attention = Attention::clamped(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
        let attended = layer.attention(&layer.plain_norm(x), &attention)?;
        layer.add(x, attended)?;
        layer.add(x, layer.feed_forward(&layer.plain_norm(x), SWIGLU)?)
    })
};

pub const OLMO2: Graph = Graph::new(|layer, x| {
    let (mut rope, window) = (Rope::new(layer, Pairing::Halves), layer.sliding_window(4));
    if window.is_some() {
        (rope.factor, rope.magnitude) = (1.0, 1.0);
    }
    let mut attention = Attention::new(layer, Some(rope))?;
    attention.qk_norm = QkNorm::Whole;
    attention.product.window = window.unwrap_or(attention.product.window);
    post_norm_layer(layer, x, &attention)
});

pub const OLMOE: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::Whole;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let routing = Routing::new(layer, Scoring::Softmax)?;
    layer.add(
        x,
        layer.mixture(&layer.norm("ffn_norm", x)?, SWIGLU, &routing)?,
    )
});

/// Each branch has a norm after it, and none before.
pub fn post_norm_layer(layer: &mut Layer, x: &mut Matrix, attention: &Attention) -> Result<()> {
    let attended = layer.attention(x, attention)?;
    layer.add(x, layer.norm("post_attention_norm", &attended)?)?;
    let fed = layer.feed_forward(x, SWIGLU)?;
    layer.add(x, layer.norm("post_ffw_norm", &fed)?)
}
