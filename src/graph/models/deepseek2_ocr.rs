//! The text model of DeepSeek-OCR: DeepSeek's experts, with ordinary attention.

use super::{Graph, bailingmoe2::dense_then_mixture};
use crate::graph::blocks::{Attention, Pairing, Rope, Scoring};

pub const DEEPSEEK2_OCR: Graph = Graph::new(|layer, x| {
    let attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &attention)?;
    layer.add(x, attended)?;
    let fed = dense_then_mixture(layer, &layer.norm("ffn_norm", x)?, Scoring::Softmax)?;
    layer.add(x, fed)
});
