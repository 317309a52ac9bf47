//! GLM: the first GLM-4 (as chatglm), its later form with more norms, and its mixture.

use super::{Graph, bailingmoe2::dense_then_mixture};
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gating, Pairing, QkNorm, Rope, Scoring,
};

const FUSED_SWIGLU: FeedForward = FeedForward(Activation::Silu, Gating::Fused);

pub const CHATGLM: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    layer.add(
        x,
        layer.feed_forward(&layer.norm("ffn_norm", x)?, FUSED_SWIGLU)?,
    )
});

pub const GLM4: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::sectioned_or(layer, Pairing::Neighbours)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, layer.norm("post_attention_norm", &attended)?)?;
    let fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, FUSED_SWIGLU)?;
    layer.add(x, layer.norm("post_ffw_norm", &fed)?)
});

pub const GLM4MOE: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::sectioned_or(layer, Pairing::Halves)))?;
    if layer.has("attn_q_norm") {
        attention.qk_norm = QkNorm::PerHead;
    }
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let inputs = layer.norm("post_attention_norm", x)?;
    layer.add(x, dense_then_mixture(layer, &inputs, Scoring::Sigmoid)?)
});
