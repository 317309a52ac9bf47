//! Step 3.5: sliding layers with their own heads and rope, a gate on each head, and limited experts.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::error::Result;
use crate::graph::blocks::{
    Activation, Attention, FeedForward, Gate, Gating, Layer, Pairing, QkNorm, Rope, Routing, Scope,
    Scoring,
};
use crate::matrix::Matrix;

pub const STEP35: Graph = Graph::new(layer);

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    let (mut attention, rope) = (
        Attention::new(layer, None)?,
        Rope::new(layer, Pairing::Halves),
    );
    attention.qk_norm = QkNorm::PerHead;
    attention.gate = Gate::ByHead(Activation::Sigmoid);
    attention.rope = Some(match layer.sliding_window(1) {
        Some(window) => {
            attention.product.window = window;
            rope.for_sliding_layers(layer)
        }
        None => rope.halved(attention.product.heads.len),
    });
    pre_norm_layer(layer, x, &attention, "ffn_norm", |layer, inputs| {
        let activation = Activation::LimitAfterSilu;
        if !layer.has("ffn_gate_inp") {
            return layer.feed_forward(inputs, limited(layer, "swiglu_clamp_shexp", activation));
        }
        limited_mixture(
            layer,
            inputs,
            activation,
            &Routing::from_keys(layer, Scoring::Sigmoid)?,
        )
    })
}

/// Routed experts and a shared one, each with the limit that the keys give it.
pub fn limited_mixture(
    scope: &Scope,
    inputs: &Matrix,
    activation: fn(f32) -> Activation,
    routing: &Routing,
) -> Result<Matrix> {
    let [routed, shared] =
        ["swiglu_clamp_exp", "swiglu_clamp_shexp"].map(|key| limited(scope, key, activation));
    let mut sum = scope.routed_experts(inputs, &scope.router(inputs, routing)?, routed, routing)?;
    scope.add(&mut sum, scope.shared_expert(inputs, shared)?)?;
    Ok(sum)
}

/// A limit of zero is none.
fn limited(scope: &Scope, key: &str, activation: fn(f32) -> Activation) -> FeedForward {
    let limit = (scope.keys.number_in_layer(key, scope.index)).filter(|&limit| limit > 0.0);
    FeedForward(limit.map_or(Activation::Silu, activation), Gating::Separate)
}
