//! BERT, its RoBERTa variants, Nomic BERT and Jina: encoders with a norm after each sum.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, GELU, Layer, Pairing, Rope, SWIGLU, Scope,
};
use crate::matrix::Matrix;

pub const BERT: Graph = Graph {
    start: |layer, x| {
        layer.add_positions(x)?;
        add_token_type(layer, x)
    },
    finish: |_, x| Ok(x.clone()),
    classify: Some(classify),
    norm: NormKind::Layer,
    biased: &["token_embd_norm", "attn_output_norm", "layer_output_norm"],
    is_decoder: false,
    ..Graph::new(|layer, x| post_norm_layer(layer, x, None, GELU))
};

pub const NOMIC_BERT: Graph = Graph {
    start: add_token_type,
    layer: |layer, x| post_norm_layer(layer, x, Some(Rope::new(layer, Pairing::Halves)), SWIGLU),
    classify: None,
    ..BERT
};

pub const JINA_BERT_V3: Graph = Graph {
    layer: |layer, x| post_norm_layer(layer, x, Some(Rope::new(layer, Pairing::Halves)), GELU),
    ..NOMIC_BERT
};

/// llama.cpp gives every token the first type.
fn add_token_type(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    if layer.has("token_types") {
        layer.add_rows("token_types", &vec![0; x.row_count()], x)?;
    }
    layer.norm_heads("token_embd_norm", x, layer.width)
}

fn post_norm_layer(
    layer: &mut Layer,
    x: &mut Matrix,
    rope: Option<Rope>,
    kind: FeedForward,
) -> Result<()> {
    let attended = layer.attention(x, &Attention::new(layer, rope)?)?;
    layer.add(x, attended)?;
    layer.norm_heads("attn_output_norm", x, layer.width)?;
    layer.add(x, layer.feed_forward(x, kind)?)?;
    layer.norm_heads("layer_output_norm", x, layer.width)
}

fn classify(scope: &Scope, states: &Matrix) -> Result<Matrix> {
    let mut pooled = states.first_row();
    if scope.has("cls") {
        pooled = scope.project("cls", &pooled, scope.width)?;
        scope.activate(&mut pooled, Activation::Tanh);
    }
    scope.class_scores(pooled)
}
