//! DeepSeekMoE and the first Ling: Llama's attention, then experts beside shared ones.

use super::{Graph, bailingmoe2::dense_then_mixture};
use crate::graph::blocks::{Attention, Pairing, Rope, Scoring};

pub const DEEPSEEK: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Neighbours)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let inputs = layer.norm("ffn_norm", x)?;
    layer.add(x, dense_then_mixture(layer, &inputs, Scoring::Softmax)?)
});
