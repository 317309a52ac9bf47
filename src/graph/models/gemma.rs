//! Gemma 1, 2 and 3, and EmbeddingGemma.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{Attention, GEGLU, Layer, Pairing, QkNorm, Rope, Scope, Window};
use crate::matrix::Matrix;

pub const GEMMA: Graph = Graph {
    start: scale_embedding,
    ..Graph::new(|layer, x| {
        let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
        let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
        layer.add(x, attended)?;
        layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, GEGLU)?)
    })
};

pub const GEMMA2: Graph = Graph {
    layer: |layer, x| {
        let (keys, mut attention) = (layer.keys, scaled_attention(layer, 46)?);
        attention.product.softcap = Some(keys.positive("attn_logit_softcapping").unwrap_or(50.0));
        if layer.is_sliding(2) {
            attention.product.window =
                Window::Sliding(keys.count("attention.sliding_window").unwrap_or(4096));
            attention.rope = attention.rope.map(|rope| rope.with_sliding_base(layer));
        }
        sandwich_layer(layer, x, &attention)
    },
    adjust_logits: |scope, logits| cap_logits(scope, logits, 30.0),
    ..GEMMA
};

pub const GEMMA3: Graph = Graph {
    layer: |layer, x| {
        let mut attention = scaled_attention(layer, 62)?;
        attention.qk_norm = QkNorm::PerHead;
        if let Some(window) = layer.sliding_window(6) {
            attention.product.window = window;
            attention.rope = attention.rope.map(|rope| rope.for_sliding_layers(layer));
        }
        sandwich_layer(layer, x, &attention)
    },
    adjust_logits: |scope, logits| cap_logits(scope, logits, 0.0),
    ..GEMMA
};

pub const GEMMA_EMBEDDING: Graph = Graph {
    layer: |layer, x| {
        let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
        attention.qk_norm = QkNorm::PerHead;
        if layer.is_sliding(6) {
            let len = layer.keys.required("attention.sliding_window")?;
            attention.product.window = Window::Symmetric(len);
            attention.rope = attention.rope.map(|rope| rope.for_sliding_layers(layer));
        }
        sandwich_layer(layer, x, &attention)
    },
    is_decoder: false,
    ..GEMMA
};

pub fn scale_embedding(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    layer.scale(x, (layer.width as f32).sqrt());
    Ok(())
}

/// `usual` holds if the file has no key for it. Zero means no cap.
pub fn cap_logits(scope: &Scope, logits: &mut Matrix, usual: f32) {
    let cap = scope
        .keys
        .number("final_logit_softcapping")
        .unwrap_or(usual);
    if cap > 0.0 {
        scope.softcap(logits, cap);
    }
}

/// The 27B models scale their scores by another length. No key says so: llama.cpp goes by depth.
fn scaled_attention(layer: &Layer, depth_of_27b: usize) -> Result<Attention> {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    if layer.layer_count() == depth_of_27b {
        attention.product.scale = ((layer.width / attention.product.heads.queries) as f32)
            .sqrt()
            .recip();
    }
    Ok(attention)
}

/// Each branch has a norm before it and after it.
fn sandwich_layer(layer: &mut Layer, x: &mut Matrix, attention: &Attention) -> Result<()> {
    let attended = layer.attention(&layer.norm("attn_norm", x)?, attention)?;
    layer.add(x, layer.norm("post_attention_norm", &attended)?)?;
    let fed = layer.feed_forward(&layer.norm("ffn_norm", x)?, GEGLU)?;
    layer.add(x, layer.norm("post_ffw_norm", &fed)?)
}
