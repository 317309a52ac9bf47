//! Gemma 3n: AltUp's four streams, LAuReL's low-rank branch, shared keys and per-layer embeddings.

use super::{
    Graph, altup,
    gemma::{cap_logits, scale_embedding},
    gemma4::unscaled_attention,
};
use crate::error::Result;
use crate::graph::blocks::{Activation, FeedForward, GEGLU, Gating, Layer};
use crate::matrix::Matrix;

/// llama.cpp reads neither of these from the file.
const FIRST_SHARING_LAYER: usize = 20;
const SPARSE_LAYERS: usize = 10;

pub const GEMMA3N: Graph = Graph {
    start: |layer, x| {
        scale_embedding(layer, x)?;
        layer.keep_for_per_layer_inputs(x);
        *x = altup::expand(layer, x)?;
        Ok(())
    },
    finish: |scope, x| scope.norm("output_norm", &altup::merge(scope, x)?),
    adjust_logits: |scope, logits| cap_logits(scope, logits, 30.0),
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, streams: &mut Matrix) -> Result<()> {
    altup::predict(layer, streams)?;
    let mut x = streams.columns(0..layer.width);
    let (attention, inputs) = (unscaled_attention(layer, 5)?, layer.norm("attn_norm", &x)?);
    let attended = layer.attention_with_shared_keys(&inputs, &attention, FIRST_SHARING_LAYER)?;
    layer.add(&mut x, layer.norm("post_attention_norm", &attended)?)?;

    let low_rank = layer.project("laurel_l", &inputs, layer.row_count("laurel_l")?)?;
    let laurel = layer.project("laurel_r", &low_rank, layer.width)?;
    layer.add(&mut x, layer.norm("laurel_post_norm", &laurel)?)?;
    layer.add(&mut x, inputs)?;
    layer.scale(&mut x, std::f32::consts::FRAC_1_SQRT_2);

    let kind = match layer.index < SPARSE_LAYERS {
        true => FeedForward(Activation::SparseGelu, Gating::Separate),
        false => GEGLU,
    };
    let fed = layer.feed_forward(&layer.norm("ffn_norm", &x)?, kind)?;
    layer.add(&mut x, layer.norm("post_ffw_norm", &fed)?)?;
    altup::correct(layer, streams, &x)?;

    let mut active = streams.columns(0..layer.width);
    layer.scale_columns("altup_correct_scale.weight", &mut active)?;
    altup::add_to_inactive(layer, streams, &layer.per_layer_branch(&active)?);
    layer.require_finite(streams)
}
