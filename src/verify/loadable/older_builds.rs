//! What a recent llama.cpp runs, and build 9222 does not.

use super::hyperparameters::{Hyperparameters, Size};
use crate::gguf::Value;

pub const WARNING: &str = "this needs a recent runtime: llama.cpp up to build 9222 (May 2026)";
const MOST_EXPERTS: Size = 512;

/// Each continues `WARNING`.
pub fn limits_passed(model: &Hyperparameters) -> Vec<String> {
    let mut limits = Vec::new();
    let experts = model.size("expert_count");
    if experts > MOST_EXPERTS {
        limits.push(format!(
            "loads at most {MOST_EXPERTS} experts, not {experts}"
        ));
    }
    for key in ["expert_used_count", "expert_feed_forward_length"] {
        if let Some(Value::Array(_)) = model.get(key) {
            limits.push(format!("reads no list for {key}"));
        }
    }
    let heads = model.size("ssm.time_step_rank");
    if model.is(&["mamba2"]) && model.size("attention.head_count") != heads {
        limits.push(format!("needs attention.head_count to be {heads}"));
    }
    if model.size("n_deepstack_layers") >= model.layers.len().max(1) as Size {
        limits.push("needs n_deepstack_layers to be less than block_count".into());
    }
    if model.is(&["deepseek2", "exaone4", "qwen3next", "step35"])
        && !model.metadata.mtp_layers().is_empty()
    {
        limits.push(format!("loads no MTP layers for {}", model.architecture));
    }
    if has_one_kind_of_layer(model) {
        limits.push("aborts unless some layers have a sliding window and others do not".into());
    }
    limits
}

/// In a model that llama.cpp gives one cache for sliding layers and one for the others.
fn has_one_kind_of_layer(model: &Hyperparameters) -> bool {
    let has_window = model.size("attention.sliding_window") > 0;
    // The last layer of each period has full attention.
    let usual_period = match model.architecture {
        "gemma4" => return (model.layers.windows(2)).all(|pair| pair[0].slides == pair[1].slides),
        "mimo2" | "step35" => return is_uniform(model.get("attention.sliding_window_pattern")),
        "gemma2" | "gpt-oss" => 2,
        "cohere2" | "exaone-moe" | "llama4" => 4,
        "afmoe" | "olmo2" if has_window => 4,
        "exaone4" if model.layers.len() == 64 => 4,
        "gemma3n" => 5,
        "gemma3" if has_window => 6,
        _ => return false,
    };
    let period = match model.get("attention.sliding_window_pattern") {
        Some(&Value::U32(period)) => period as usize,
        _ => usual_period,
    };
    !(2..=model.layers.len()).contains(&period)
}

fn is_uniform(flags: Option<&Value>) -> bool {
    let Some(Value::Array(flags)) = flags else {
        return true;
    };
    flags.iter().all(|flag| Some(flag) == flags.get(0))
}
