//! T5 and Flan-T5, and their encoder alone.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Activation, Attention, FeedForward, GEGLU, Gating, Layer};
use crate::matrix::Matrix;

pub const T5_ENCODER: Graph = Graph {
    finish: |scope, x| scope.norm("enc.output_norm", x),
    is_decoder: false,
    layer_prefix: "enc.blk",
    ..Graph::new(|layer, x| {
        self_attention(layer, x)?;
        feed_forward(layer, x)
    })
};

pub const T5: Graph = Graph {
    finish: |scope, x| scope.norm("dec.output_norm", x),
    encoder: Some(&T5_ENCODER),
    layer_prefix: "dec.blk",
    ..Graph::new(|layer, x| {
        self_attention(layer, x)?;
        // Some files hold this, and nothing uses it.
        layer.has("cross_attn_rel_b");
        let attended = layer.cross_attention(
            &layer.norm("cross_attn_norm", x)?,
            unscaled_attention(layer)?,
        )?;
        layer.add(x, attended)?;
        feed_forward(layer, x)
    })
};

fn unscaled_attention(layer: &Layer) -> Result<Attention> {
    let mut attention = Attention::new(layer, None)?;
    attention.product.scale = 1.0;
    attention.output = "attn_o";
    Ok(attention)
}

fn self_attention(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = unscaled_attention(layer)?;
    attention.product.bias = Some(layer.relative_bias(attention.product.heads.queries)?);
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)
}

fn feed_forward(layer: &Layer, x: &mut Matrix) -> Result<()> {
    let kind = match layer.has("ffn_gate") {
        true => GEGLU,
        false => FeedForward(Activation::Relu, Gating::None),
    };
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, kind)?)
}
