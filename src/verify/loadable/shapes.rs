//! The shapes that llama.cpp works out from the keys.
//!
//! An architecture file gives a shape only where each setting in it can be read back from one key.
//! These cover the rest: sizes that differ by layer, keys that repeat each other, and sizes of 0.

use super::hyperparameters::{Hyperparameters, Layer, Size};
use crate::arch::TOKEN_EMBEDDING;
use crate::gguf::{Value, keys};
use crate::model::split_layer;
use crate::verify::{Shapes, squeezed};

/// These size their experts by `feed_forward_length`.
#[rustfmt::skip]
const WITHOUT_EXPERT_LENGTH: &[&str] = &[
    "dbrx", "granite", "granitehybrid", "granitemoe", "hunyuan-moe", "jamba", "llama", "minimax-m2",
    "mistral3", "olmoe", "phimoe",
];

pub fn misshapen(model: &Hyperparameters, tensors: &Shapes) -> Vec<String> {
    let fault = |(&name, &found): (&&str, &&[u64])| {
        let in_stack = name.strip_prefix("enc.").unwrap_or(name);
        let wanted = match split_layer(in_stack) {
            Some((index, kind)) => in_layer(model, model.layers.get(index as usize)?, kind)?,
            None => outside_layers(model, name)?,
        };
        let lengths = wanted.iter().copied().skip_while(|&len| len == 1);
        let fits = lengths.eq(squeezed(found).iter().map(|&len| Size::from(len)));
        (!fits).then(|| format!("{name} is {found:?}, the keys give {wanted:?}"))
    };
    tensors.iter().filter_map(fault).collect()
}

fn outside_layers(model: &Hyperparameters, name: &str) -> Option<Vec<Size>> {
    let width = model.size("embedding_length");
    Some(match name {
        "output_norm.weight" | "token_embd_norm.weight" => vec![width],
        TOKEN_EMBEDDING => match model.metadata.get(keys::tokenizer::TOKENS)? {
            Value::Array(tokens) => vec![tokens.len() as Size, width],
            _ => return None,
        },
        "position_embd.weight" => vec![model.size("context_length"), width],
        "token_types.weight" => {
            let count = model.metadata.integer(keys::tokenizer::TOKEN_TYPE_COUNT);
            vec![count.unwrap_or(0).into(), width]
        }
        "cls.output.weight"
            if model.is(&["bert", "modern-bert", "neo-bert", "qwen3", "qwen3vl"]) =>
        {
            let labels = match model.get("classifier.output_labels") {
                Some(Value::Array(labels)) => labels.len().max(1),
                _ => 1,
            };
            vec![labels as Size, width]
        }
        "rope_freqs.weight" | "rope_factors_long.weight" | "rope_factors_short.weight" => {
            let full = model.layers.iter().find(|layer| !layer.slides)?;
            let is_by_head = model.is(&["gemma4"]);
            vec![
                if is_by_head {
                    full.key_length
                } else {
                    full.rotary_length
                } / 2,
            ]
        }
        "per_layer_proj_norm.weight" if model.is(&["gemma4"]) => {
            vec![model.size("embedding_length_per_layer_input")]
        }
        _ => return None,
    })
}

fn in_layer(model: &Hyperparameters, layer: &Layer, kind: &str) -> Option<Vec<Size>> {
    let kind = kind.strip_suffix(".weight")?;
    match kind.split_once('_')? {
        // Its layers of delta attention use the same names for other shapes.
        ("attn", _) if layer.kv_heads == 0 && model.is(&["kimi-linear"]) => None,
        ("attn", part) => attention(model, layer, part),
        ("ffn", part) => feed_forward(model, layer, part),
        ("ssm", part) => state_space(model, part),
        _ => None,
    }
}

fn attention(model: &Hyperparameters, layer: &Layer, part: &str) -> Option<Vec<Size>> {
    let width = model.size("embedding_length");
    let [query_length, value_length] = model.head_lengths(layer);
    let queries = layer.heads * query_length;
    let [keys, values] = [layer.key_length, layer.value_length].map(|len| layer.kv_heads * len);
    let rank = || model.size("attention.kv_lora_rank");
    let unrotated = query_length.saturating_sub(layer.rotary_length);
    Some(match part {
        // Each query is followed by its gate.
        "q" if model.has_delta_net() => vec![2 * queries, width],
        "q" => vec![queries, width],
        "k" => vec![keys, width],
        "v" => vec![values, width],
        "qkv" if !model.has_delta_net() => vec![queries + keys + values, width],
        "output" | "o" => vec![width, layer.heads * value_length],
        "q_b" => vec![queries, model.size("attention.q_lora_rank")],
        "kv_a_mqa" => vec![rank() + layer.rotary_length, width],
        "kv_b" => vec![layer.heads * (unrotated + value_length), rank()],
        "k_b" => vec![layer.heads, rank(), unrotated],
        "v_b" => vec![layer.heads, value_length, rank()],
        "rel_b" => vec![model.size("attention.relative_buckets_count"), layer.heads],
        _ => return None,
    })
}

fn feed_forward(model: &Hyperparameters, layer: &Layer, part: &str) -> Option<Vec<Size>> {
    let (width, dense) = (model.size("embedding_length"), layer.feed_forward_length);
    let or = |stated: Size, usual: Size| if stated > 0 { stated } else { usual };
    let expert = match model.is(WITHOUT_EXPERT_LENGTH) {
        true => dense,
        false => or(layer.expert_length, dense / layer.experts_used.max(1)),
    };
    Some(match part {
        // The first Qwen counts the gate's rows too.
        "down" if model.is(&["qwen"]) => vec![width, dense / 2],
        "down" => vec![width, dense],
        "down_exps" => {
            let latent = or(model.size("moe_latent_size"), width);
            vec![model.size("expert_count"), latent, expert]
        }
        "down_shexp" => {
            let [count, stated] = ["expert_shared_count", "expert_shared_feed_forward_length"]
                .map(|key| model.size(key));
            let shared = match model.architecture {
                "afmoe" | "deepseek2" | "deepseek2-ocr" | "glm4moe" => count * expert,
                "deepseek32" | "deepseek4" | "dots1" | "glm-dsa" | "minimax-m3" | "mistral4" => {
                    count * expert
                }
                "kimi-linear" => count.max(1) * expert,
                "hy_v3" | "laguna" => or(stated, expert),
                "bailingmoe" | "deepseek" => count * expert,
                "bailingmoe2" => count * or(stated, expert),
                "cohere2moe" => count.min(1) * or(stated, count * expert),
                "exaone-moe" | "hunyuan-moe" => or(stated, expert),
                "llama4" => expert,
                "qwen2moe" | "qwen35moe" | "qwen3next" => or(stated, dense),
                _ => stated,
            };
            vec![width, shared]
        }
        _ => return None,
    })
}

fn state_space(model: &Hyperparameters, part: &str) -> Option<Vec<Size>> {
    let size = |key| model.size(&format!("ssm.{key}"));
    let (inner, state) = (size("inner_size"), size("state_size"));
    // Mamba 1 has no groups, and does not pass its states through the convolution.
    let groups = if model.is(&["mamba", "jamba"]) {
        0
    } else {
        size("group_count")
    };
    Some(match part {
        "conv1d" => vec![inner + 2 * groups * state, size("conv_kernel")],
        "out" => vec![model.size("embedding_length"), inner],
        "dt" => vec![inner, size("time_step_rank")],
        "x" => vec![size("time_step_rank") + 2 * state, inner],
        _ => return None,
    })
}
