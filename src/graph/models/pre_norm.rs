//! The usual layer, for the graphs that differ from it in the kind of their two branches.

use crate::error::Result;
use crate::graph::blocks::{Attention, Layer};
use crate::matrix::Matrix;

/// Attention after `attn_norm`, then `feed_forward` after the norm that is named.
pub fn pre_norm_layer(
    layer: &mut Layer,
    x: &mut Matrix,
    attention: &Attention,
    second_norm: &str,
    feed_forward: impl FnOnce(&Layer, &Matrix) -> Result<Matrix>,
) -> Result<()> {
    let attended = layer.attention(&layer.norm("attn_norm", x)?, attention)?;
    layer.add(x, attended)?;
    layer.add(x, feed_forward(layer, &layer.norm(second_norm, x)?)?)
}
