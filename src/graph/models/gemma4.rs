//! Gemma 4: shared keys, per-layer embeddings, and in some models experts beside the dense network.

use super::{
    Graph,
    gemma::{cap_logits, scale_embedding},
};
use crate::error::Result;
use crate::graph::blocks::{Attention, GEGLU, Layer, Pairing, QkNorm, Rope, Routing, Window};
use crate::matrix::Matrix;

const PER_LAYER_LEN: &str = "embedding_length_per_layer_input";

pub const GEMMA4: Graph = Graph {
    start: |layer, x| {
        scale_embedding(layer, x)?;
        if layer.keys.count(PER_LAYER_LEN).is_some() {
            layer.keep_for_per_layer_inputs(x);
        }
        Ok(())
    },
    adjust_logits: |scope, logits| cap_logits(scope, logits, 30.0),
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let sharing = layer.keys.count("attention.shared_kv_layers").unwrap_or(0);
    let (attention, first_sharing) = (
        unscaled_attention(layer, 6)?,
        layer.layer_count().saturating_sub(sharing),
    );
    let attended = layer.attention_with_shared_keys(
        &layer.norm("attn_norm", x)?,
        &attention,
        first_sharing,
    )?;
    layer.add(x, layer.norm("post_attention_norm", &attended)?)?;

    let mut fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, GEGLU)?;
    if layer.has("ffn_gate_inp") {
        fed = layer.norm("post_ffw_norm_1", &fed)?;
        layer.add(
            &mut fed,
            layer.norm("post_ffw_norm_2", &experts(layer, x)?)?,
        )?;
    }
    layer.add(x, layer.norm("post_ffw_norm", &fed)?)?;

    if layer.keys.count(PER_LAYER_LEN).is_some() {
        layer.add(x, layer.per_layer_branch(x)?)?;
    }
    if let Some(scale) = layer.values_if_present("layer_output_scale.weight", &[1])? {
        layer.scale(x, scale[0]);
    }
    Ok(())
}

/// Sliding layers have a rope and a head length of their own.
pub fn unscaled_attention(layer: &Layer, period: usize) -> Result<Attention> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    attention.product.scale = 1.0;
    if layer.is_sliding(period) {
        let (keys, product) = (layer.keys, &mut attention.product);
        product.window = Window::Sliding(keys.required("attention.sliding_window")?);
        product.heads.len = keys
            .count("attention.key_length_swa")
            .unwrap_or(product.heads.len);
        attention.rope = attention.rope.map(|rope| rope.for_sliding_layers(layer));
    }
    Ok(attention)
}

/// The router has a norm of its own.
fn experts(layer: &Layer, x: &Matrix) -> Result<Matrix> {
    let (routing, mut normalized) = (Routing::top_k_softmax(layer)?, x.clone());
    layer.unweighted_norm(&mut normalized, layer.width);
    layer.scale(&mut normalized, (layer.width as f32).sqrt().recip());
    layer.scale_columns("ffn_gate_inp.scale", &mut normalized)?;
    let logits = layer.router(&normalized, &routing)?;
    layer.routed_experts(&layer.norm("pre_ffw_norm_2", x)?, &logits, GEGLU, &routing)
}
