//! Jina's second version: BERT with ALiBi and a gate. The model for code has further norms.

use super::{Graph, baichuan::with_alibi, bert::NOMIC_BERT};
use crate::error::Result;
use crate::graph::blocks::{Activation, FeedForward, Gating, Layer, QkNorm, Scope};
use crate::matrix::Matrix;

pub const JINA_BERT_V2: Graph = Graph {
    layer,
    classify: Some(classify),
    ..NOMIC_BERT
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mut attention = with_alibi(layer)?;
    if layer.has("attn_q_norm") {
        attention.qk_norm = QkNorm::Whole;
    }
    let inputs = layer.has("attn_norm_2").then(|| x.clone());
    let attended = layer.attention(x, &attention)?;
    layer.add(x, attended)?;
    layer.norm_heads("attn_output_norm", x, layer.width)?;
    if let Some(inputs) = inputs {
        layer.add(x, inputs)?;
        layer.norm_heads("attn_norm_2", x, layer.width)?;
    }
    // Older files have the gate in a matrix of its own.
    let gating = match layer.has("ffn_gate") {
        true => Gating::Separate,
        false => Gating::Fused,
    };
    let fed = layer.feed_forward(x, FeedForward(Activation::Gelu, gating))?;
    layer.add(x, fed)?;
    layer.norm_heads("layer_output_norm", x, layer.width)
}

fn classify(scope: &Scope, states: &Matrix) -> Result<Matrix> {
    if !scope.has("cls") {
        return Ok(states.first_row());
    }
    let mut score = scope.project("cls", &states.first_row(), 1)?;
    scope.activate(&mut score, Activation::Tanh);
    Ok(score)
}
