//! GPT-NeoX and Pythia.

use super::{
    Graph,
    gpt2::{STARCODER2, gpt2_layer},
};
use crate::error::Result;
use crate::graph::blocks::{Attention, GELU, Layer, Pairing, Rope};
use crate::matrix::Matrix;

pub const GPTNEOX: Graph = Graph {
    layer,
    ..STARCODER2
};

fn layer(layer: &mut Layer, x: &mut Matrix) -> Result<()> {
    const PARALLEL: &str = "use_parallel_residual";
    let rope = Some(Rope::new(layer, Pairing::Halves));
    if !layer
        .keys
        .flag(PARALLEL)
        .ok_or_else(|| layer.keys.bad(PARALLEL))?
    {
        return gpt2_layer(layer, x, rope);
    }
    let attended = layer.attention(&layer.norm("attn_norm", x)?, &Attention::new(layer, rope)?)?;
    layer.add(x, layer.feed_forward(&layer.norm("ffn_norm", x)?, GELU)?)?;
    layer.add(x, attended)
}
