//! MiniCPM: Granite's layers.

use super::{Graph, granite::GRANITE};

pub const MINICPM: Graph = Graph {
    start: |layer, x| {
        // Early files lack these keys, and llama.cpp then takes the first MiniCPM's scales, not ones.
        let scales = ["embedding_scale", "residual_scale", "logit_scale"];
        match scales.iter().find(|key| layer.keys.positive(key).is_none()) {
            Some(key) => Err(layer.keys.bad(key)),
            None => (GRANITE.start)(layer, x),
        }
    },
    ..GRANITE
};
