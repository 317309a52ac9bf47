//! Chameleon's text model.

use std::ops::Range;

use super::{Graph, llama::llama_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope};
use crate::matrix::Matrix;

/// They are never predicted. No key of the file holds them.
const IMAGE_TOKENS: Range<usize> = 4..8196;

pub const CHAMELEON: Graph = Graph {
    adjust_logits: |scope, logits| {
        logits.change_rows(scope.threads, |_, row| {
            let images = row
                .iter_mut()
                .take(IMAGE_TOKENS.end)
                .skip(IMAGE_TOKENS.start);
            images.for_each(|logit| *logit = f32::MIN);
        });
    },
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    // llama.cpp does not compute the model that this key describes.
    if layer.keys.flag("swin_norm") == Some(true) {
        return Err(layer.unsupported("Chameleon with swin_norm"));
    }
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    attention.qk_norm = QkNorm::CentredPerHead;
    llama_layer(layer, x, &attention)
}
