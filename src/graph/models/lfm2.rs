//! LFM2: short convolutions, with attention in some layers.

use super::Graph;
use crate::error::Result;
use crate::graph::blocks::{
    Attention, Layer, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring, Window,
};
use crate::matrix::Matrix;

pub const LFM2: Graph = Graph {
    // Despite its name, this norm comes last.
    finish: |scope, x| scope.norm("token_embd_norm", x),
    ..Graph::new(|layer, x| {
        mix(layer, x)?;
        layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, SWIGLU)?)
    })
};

pub const LFM2MOE: Graph = Graph {
    layer: |layer, x| {
        mix(layer, x)?;
        let inputs = layer.norm("ffn_norm", x)?;
        if layer.is_leading_dense() {
            return layer.add(x, layer.feed_forward(&inputs, SWIGLU)?);
        }
        let mut routing = Routing::from_keys(layer, Scoring::Sigmoid)?;
        routing.normalizes = true;
        layer.add(x, layer.mixture(&inputs, SWIGLU, &routing)?)
    },
    ..LFM2
};

fn mix(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let mixed = if layer.has_attention() {
        let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
        attention.qk_norm = QkNorm::PerHead;
        let window = layer.keys.count("attention.sliding_window");
        attention.product.window = window.map_or(Window::All, Window::Sliding);
        layer.attention(&layer.norm("attn_norm", x)?, &attention)?
    } else {
        layer.short_convolution(&layer.norm("attn_norm", x)?)?
    };
    layer.add(x, mixed)
}
