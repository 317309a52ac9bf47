//! Hunyuan, dense or with experts: queries and keys are normed after the rope.

use super::{Graph, llama::llama_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope};
use crate::matrix::Matrix;

pub const HUNYUAN: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    hunyuan(layer, x, attention)
});

pub const HUNYUAN_VL: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, None)?;
    let mut rope = Rope::sectioned_or(layer, Pairing::Halves);
    if let Some(alpha) = layer.keys.positive("rope.scaling.alpha") {
        let len = attention.product.heads.len as f32;
        rope.base *= alpha.powf(len / (len - 2.0));
    }
    attention.rope = Some(rope);
    hunyuan(layer, x, attention)
});

fn hunyuan(layer: &mut Layer, x: &mut Matrix, mut attention: Attention) -> Result<()> {
    attention.qk_norm = QkNorm::AfterRope;
    llama_layer(layer, x, &attention)
}
