//! Falcon: attention and feed-forward side by side.

use super::{Graph, NormKind};
use crate::error::Result;
use crate::graph::blocks::{Attention, GELU, Layer, Pairing, Rope};
use crate::matrix::Matrix;

pub const FALCON: Graph = Graph {
    norm: NormKind::Layer,
    biased: &["attn_norm", "output_norm"],
    ..Graph::new(layer)
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let inputs = layer.norm("attn_norm", x)?;
    let attended = match layer.has("attn_norm_2") {
        true => layer.attention(&layer.norm("attn_norm_2", x)?, &attention)?,
        false => layer.attention(&inputs, &attention)?,
    };
    layer.add(x, attended)?;
    layer.add(x, layer.feed_forward(&inputs, GELU)?)
}
