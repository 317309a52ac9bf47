//! LLaDA-MoE: Qwen3's attention, then experts whose weights are left as they are.

use super::Graph;
use crate::graph::blocks::{Attention, Pairing, QkNorm, Rope, Routing, SWIGLU, Scoring};

pub const LLADA_MOE: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let routing = Routing::new(layer, Scoring::Softmax)?;
    let inputs = layer.norm("ffn_norm", x)?;
    layer.add(x, layer.mixture(&inputs, SWIGLU, &routing)?)
});
