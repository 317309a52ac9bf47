//! What llama.cpp asserts of indexers, and of the other parts that only recent large mixtures have.

use super::hyperparameters::{Hyperparameters, Size};
use crate::gguf::Value;

/// Whether it holds, and what llama.cpp needs otherwise, as the end of a sentence.
type Rule = (bool, &'static str);

pub fn broken(model: &Hyperparameters) -> impl Iterator<Item = String> {
    let failing = rules(model).into_iter().filter(|(holds, _)| !holds);
    failing.map(|(_, need)| need.into())
}

fn rules(model: &Hyperparameters) -> Vec<Rule> {
    let Some(first) = model.layers.first() else {
        return Vec::new();
    };
    let has = |keys: &[&str]| keys.iter().all(|key| model.get(key).is_some());
    let index_len = model.size("attention.indexer.key_length");
    let indexer = (
        index_len.is_power_of_two() && index_len >= first.rotary_length.max(64),
        "attention.indexer.key_length to be a power of two, and at least 64 and rope.dimension_count",
    );
    let latent = (
        model.size("attention.key_length_mla") * model.size("attention.value_length_mla") > 0,
        "the keys attention.key_length_mla and attention.value_length_mla",
    );
    match model.architecture {
        "deepseek32" | "glm-dsa" => {
            let types = "attention.indexer.types";
            let starts = !has(&[types]) || model.size(types) > 0;
            vec![
                indexer,
                latent,
                (starts, "the first layer to have an indexer of its own"),
            ]
        }
        "deepseek4" => {
            let groups = model.size("attention.output_group_count");
            vec![
                indexer,
                (
                    has_usual_ratios(model),
                    "attention.compress_ratios to be 0, 4 or 128 in each layer",
                ),
                (
                    model.size("hyper_connection.count") == 4,
                    "hyper_connection.count to be 4",
                ),
                (
                    model.size("expert_gating_func") == 4,
                    "expert_gating_func to be 4",
                ),
                (
                    index_len != first.key_length,
                    "attention.indexer.key_length to differ from attention.key_length",
                ),
                (first.kv_heads == 1, "attention.head_count_kv to be 1"),
                (
                    first.heads.is_multiple_of(groups),
                    "attention.output_group_count to divide attention.head_count",
                ),
                (
                    has(&[
                        "expert_weights_norm",
                        "expert_weights_scale",
                        "swiglu_clamp_exp",
                    ]),
                    "the keys expert_weights_norm, expert_weights_scale and swiglu_clamp_exp",
                ),
            ]
        }
        "dots1" => vec![(
            first.kv_heads == first.heads,
            "attention.head_count_kv to equal attention.head_count",
        )],
        "kimi-linear" => vec![latent],
        "laguna" => {
            let rotary = model.size("rope.dimension_count_swa");
            vec![(
                rotary.is_multiple_of(2) && rotary <= first.key_length,
                "rope.dimension_count_swa to be even, and at most the size of a head",
            )]
        }
        "minimax-m3" => vec![(
            model.size("attention.indexer.head_count") == first.kv_heads
                && index_len >= first.rotary_length,
            "an indexer head for each key head, of at least rope.dimension_count values",
        )],
        "step35" => vec![(
            first.rotary_length.is_multiple_of(4),
            "rope.dimension_count to be a multiple of 4",
        )],
        _ => Vec::new(),
    }
}

fn has_usual_ratios(model: &Hyperparameters) -> bool {
    let Some(Value::Array(ratios)) = model.get("attention.compress_ratios") else {
        return false;
    };
    let is_usual = |ratio: Value| matches!(ratio.as_u64(), Some(0 | 4 | 128));
    ratios.len() as Size >= model.size("block_count") && ratios.iter().all(is_usual)
}
