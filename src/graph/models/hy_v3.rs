//! Hy3: norms on queries and keys, and experts in the layers that have a router.

use super::Graph;
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring};

pub const HY_V3: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let inputs = layer.norm("ffn_norm", x)?;
    if !layer.has("ffn_gate_inp") {
        return layer.add(x, layer.feed_forward(&inputs, SWIGLU)?);
    }
    let routing = Routing::from_keys(layer, Scoring::Sigmoid)?.biased_by(layer, "exp_probs_b")?;
    layer.add(x, layer.mixture(&inputs, SWIGLU, &routing)?)
});
