//! Mamba, Falcon Mamba and Mamba-2: nothing but state-space layers.

use super::Graph;

pub const MAMBA: Graph = Graph {
    biased: &["ssm_conv1d", "ssm_dt"],
    ..Graph::new(|layer, x| {
        let mixed = layer.mamba(&layer.norm("attn_norm", x)?)?;
        layer.add(x, mixed)
    })
};

pub const MAMBA2: Graph = Graph {
    layer: |layer, x| {
        let mixed = layer.mamba2(&layer.norm("attn_norm", x)?)?;
        layer.add(x, mixed)
    },
    ..MAMBA
};
