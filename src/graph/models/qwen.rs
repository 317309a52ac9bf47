//! Qwen2 and Qwen3, with their mixtures and the text parts of their vision models.

use super::{Graph, llama::llama_layer};
use crate::error::Result;
use crate::graph::blocks::{
    Attention, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU, Scope, Scoring,
};
use crate::matrix::Matrix;

pub const QWEN2: Graph = Graph::new(|layer, x| qwen2(layer, x, Pairing::Halves));
pub const QWEN2VL: Graph = Graph::new(|layer, x| qwen2(layer, x, Pairing::Sections));

pub const QWEN2MOE: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let routing = Routing::new(layer, Scoring::Softmax)?;
    layer.add(
        x,
        layer.mixture(&layer.norm("ffn_norm", x)?, SWIGLU, &routing)?,
    )
});

pub const QWEN3: Graph = Graph {
    classify: Some(classify),
    ..Graph::new(|layer, x| qwen3(layer, x, Pairing::Halves))
};

pub const QWEN3VL: Graph = Graph {
    layer: |layer, x| qwen3(layer, x, Pairing::InterleavedSections),
    ..QWEN3
};

fn qwen2(layer: &mut Layer, x: &mut Matrix, pairing: Pairing) -> Result<()> {
    llama_layer(
        layer,
        x,
        &Attention::new(layer, Some(Rope::new(layer, pairing)))?,
    )
}

fn qwen3(layer: &mut Layer, x: &mut Matrix, pairing: Pairing) -> Result<()> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, pairing)))?;
    attention.qk_norm = QkNorm::PerHead;
    llama_layer(layer, x, &attention)
}

/// The labels' probabilities, from the last token.
fn classify(scope: &Scope, states: &Matrix) -> Result<Matrix> {
    let mut scores = scope.class_scores(states.last_row())?;
    crate::vector::softmax(&mut scores.values);
    Ok(scores)
}
