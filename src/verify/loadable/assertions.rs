//! The relations between keys that llama.cpp asserts while it loads a model and builds its graph.

use super::hyperparameters::{Hyperparameters, Layer, Size};
use super::large_mixtures;
use crate::gguf::{Value, keys};
use crate::graph::HYBRIDS;
use crate::vocab::continues_prompts;

/// These rotate the whole of each head.
#[rustfmt::skip]
const FULLY_ROTARY: &[&str] = &[
    "apertus", "arcee", "baichuan", "chameleon", "codeshell", "cohere2moe", "dbrx", "deci",
    "deepseek", "dots1", "dream", "ernie4_5", "ernie4_5-moe", "exaone", "exaone-moe", "exaone4",
    "falcon", "granite", "granitemoe", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3",
    "internlm2", "jais2", "llada", "llada-moe", "llama", "llama4", "maincoder", "mellum", "minicpm",
    "mistral3", "olmo", "olmo2", "olmoe", "orion", "paddleocr", "pangu-embedded", "qwen2",
    "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe", "rnd1", "seed_oss",
    "smollm3", "starcoder2", "xverse",
];
const NEVER_ROTARY: &[&str] = &[
    "bert",
    "bloom",
    // It turns whole heads, without reading the key.
    "deepseek2-ocr",
    "gpt2",
    "jamba",
    "jina-bert-v2",
    "kimi-linear",
    "mpt",
    "nemotron_h",
    "nemotron_h_moe",
    "refact",
    "starcoder",
    "t5",
    "t5encoder",
];
const WITH_MAMBA2: &[&str] = &[
    "falcon-h1",
    "granitehybrid",
    "mamba2",
    "nemotron_h",
    "nemotron_h_moe",
];

/// What llama.cpp needs and the keys do not give, each as the end of a sentence.
pub fn broken(model: &Hyperparameters) -> Vec<String> {
    let mut needs = Needs::default();
    for layer in &model.layers {
        let is_other_kind = model.is(&["mamba", "mamba2"])
            || (layer.kv_heads == 0 && (model.is(HYBRIDS) || model.has_delta_net()));
        if !is_other_kind {
            attention(model, layer, &mut needs);
            rotary(model, layer, &mut needs);
            sliding_sizes(model, layer, &mut needs);
        }
        experts(model, layer, &mut needs);
    }
    expert_groups(model, &mut needs);
    state_space(model, &mut needs);
    separator(model, &mut needs);
    particular(model, &mut needs);
    needs.0.extend(large_mixtures::broken(model));
    needs.0
}

#[derive(Default)]
struct Needs(Vec<String>);

/// Records the message, once, unless the condition holds.
macro_rules! need {
    ($needs:expr, $holds:expr, $($message:tt)+) => {
        if !$holds {
            let message = format!($($message)+);
            if !$needs.0.contains(&message) {
                $needs.0.push(message);
            }
        }
    };
}

fn divides(part: Size, whole: Size) -> bool {
    whole > 0 && whole.is_multiple_of(part)
}

fn attention(model: &Hyperparameters, layer: &Layer, needs: &mut Needs) {
    let Layer {
        heads,
        kv_heads,
        key_length,
        value_length,
        ..
    } = *layer;
    let suffix = layer.suffix();
    need!(
        needs,
        divides(kv_heads, heads),
        "attention.head_count ({heads}) to be a multiple of attention.head_count_kv ({kv_heads})"
    );
    if !model.has_latent_attention() {
        need!(
            needs,
            key_length == value_length || model.is(&["mimo2", "minicpm3", "plm"]),
            "attention.value_length{suffix} ({value_length}) to equal attention.key_length{suffix} ({key_length})"
        );
    } else if model.size("attention.key_length_mla") * model.size("attention.value_length_mla") > 0
    {
        let rank = model.size("attention.kv_lora_rank");
        let latent = rank + layer.rotary_length;
        // Kimi Linear's files have another number for it, which nothing reads.
        let value_length = if model.is(&["kimi-linear"]) {
            rank
        } else {
            value_length
        };
        need!(
            needs,
            [kv_heads, key_length, value_length] == [1, latent, rank],
            "latent attention to have one key and value head, with attention.key_length {latent} and attention.value_length {rank}"
        );
    }
}

fn rotary(model: &Hyperparameters, layer: &Layer, needs: &mut Needs) {
    let is_switched_off = model.is(&["granitehybrid"])
        && model.get("rope.scaling.finetuned") == Some(&Value::Bool(false));
    if model.is(NEVER_ROTARY) || is_switched_off {
        return;
    }
    let ([head, _], rotary, suffix) = (
        model.head_lengths(layer),
        layer.rotary_length,
        layer.suffix(),
    );
    if model.is(FULLY_ROTARY) {
        need!(
            needs,
            rotary == head,
            "rope.dimension_count ({rotary}) to equal the size of a head ({head})"
        );
    }
    need!(
        needs,
        rotary.is_multiple_of(2) && (2..=head).contains(&rotary),
        "rope.dimension_count{suffix} ({rotary}) to be an even number from 2 to the size of a head ({head})"
    );
    if let Some(Value::Array(sections)) = model.get("rope.dimension_sections") {
        let sections = Vec::from_iter(sections.iter().filter_map(|n| n.as_u64()).map(Size::from));
        // GLM reads sections of zero as none.
        let is_used = sections.iter().take(3).any(|&n| n > 0) || model.is(&["glm4", "glm4moe"]);
        need!(
            needs,
            is_used && sections.iter().sum::<Size>() <= head,
            "rope.dimension_sections ({sections:?}) to add up to between 1 and the size of a head ({head})"
        );
    }
}

/// llama.cpp reads these keys for any architecture, but only Gemma 4 has tensors to match.
fn sliding_sizes(model: &Hyperparameters, layer: &Layer, needs: &mut Needs) {
    for (key, usual) in [
        ("attention.key_length_swa", layer.key_length),
        ("attention.value_length_swa", layer.value_length),
        ("rope.dimension_count_swa", layer.rotary_length),
    ] {
        let is_own_rope = model.is(&["laguna"]) && key.starts_with("rope.");
        need!(
            needs,
            model.is(&["gemma4"])
                || is_own_rope
                || model.get(key).is_none()
                || model.size(key) == usual,
            "{key} to be {usual}, as in the layers with full attention"
        );
    }
}

fn experts(model: &Hyperparameters, layer: &Layer, needs: &mut Needs) {
    let (count, used) = (model.size("expert_count"), layer.experts_used);
    let most_used = model.layers.iter().map(|layer| layer.experts_used).max();
    need!(
        needs,
        used <= count && (count == 0 || most_used > Some(0)),
        "expert_used_count ({used}) to be between 1 and expert_count ({count})"
    );
}

fn expert_groups(model: &Hyperparameters, needs: &mut Needs) {
    let [count, groups, used] = [
        "expert_count",
        "expert_group_count",
        "expert_group_used_count",
    ]
    .map(|k| model.size(k));
    need!(
        needs,
        groups == 0 || (groups < count && divides(groups, count)),
        "expert_group_count ({groups}) to divide expert_count ({count}) into groups of two or more"
    );
    need!(
        needs,
        groups <= 1 || (1..groups).contains(&used),
        "expert_group_used_count ({used}) to be at least 1, and less than expert_group_count ({groups})"
    );
}

fn state_space(model: &Hyperparameters, needs: &mut Needs) {
    let [width, inner, state, heads, groups] = [
        "embedding_length",
        "ssm.inner_size",
        "ssm.state_size",
        "ssm.time_step_rank",
        "ssm.group_count",
    ]
    .map(|key| model.size(key));
    if model.is(&["mamba", "granitehybrid", "jamba"]) {
        need!(
            needs,
            inner == 2 * width,
            "ssm.inner_size ({inner}) to be twice embedding_length ({width})"
        );
    }
    if model.is(WITH_MAMBA2) || model.has_delta_net() {
        need!(
            needs,
            divides(heads, inner) && divides(groups, heads),
            "ssm.group_count ({groups}) to divide ssm.time_step_rank ({heads}), and that to divide ssm.inner_size ({inner})"
        );
    }
    if model.has_delta_net() {
        need!(
            needs,
            inner == heads * state,
            "ssm.inner_size ({inner}) to be ssm.time_step_rank ({heads}) times ssm.state_size ({state})"
        );
    }
}

/// `llama-embedding` looks the token up as it starts. Only WordPiece has a default for it.
fn separator(model: &Hyperparameters, needs: &mut Needs) {
    use keys::tokenizer::{ADD_SEPARATOR, MODEL, SEPARATOR_ID};
    let file = model.metadata;
    if file.get(ADD_SEPARATOR) == Some(&Value::Bool(true)) && !continues_prompts(file) {
        need!(
            needs,
            file.get(SEPARATOR_ID).is_some() || file.text(MODEL) == Some("bert"),
            "{SEPARATOR_ID}, since {ADD_SEPARATOR} is true"
        );
    }
}

/// The rules of one architecture each.
fn particular(model: &Hyperparameters, needs: &mut Needs) {
    let blocks = model.size("block_count");
    need!(
        needs,
        model.size("nextn_predict_layers") < blocks.max(1),
        "nextn_predict_layers to be less than block_count ({blocks})"
    );
    let is_scaled = |key| matches!(model.get(key), Some(&Value::F32(scale)) if scale != 0.0);
    match model.architecture {
        "baichuan" => need!(
            needs,
            matches!(blocks, 32 | 40),
            "block_count ({blocks}) to be 32 or 40"
        ),
        "bailingmoe2" => need!(
            needs,
            model.size("expert_gating_func") > 0,
            "expert_gating_func to be above 0"
        ),
        "deepseek2" | "mistral4" => {
            // llama.cpp knows the Lite models, which have no such rank, by their number of layers.
            let is_lite = matches!(model.layers.len(), 26 | 27 | 48);
            need!(
                needs,
                is_lite || model.get("attention.q_lora_rank").is_some(),
                "the key attention.q_lora_rank"
            );
            need!(
                needs,
                !is_scaled("attention.temperature_scale")
                    || model.size("attention.temperature_length") > 0,
                "attention.temperature_length along with attention.temperature_scale"
            );
        }
        "ernie4_5-moe" => need!(
            needs,
            model.size("interleave_moe_layer_step") == 1,
            "interleave_moe_layer_step to be 1"
        ),
        "exaone-moe" | "mellum" => {
            let slides = match model.get("attention.sliding_window_pattern") {
                Some(Value::Array(flags)) => flags.iter().any(|flag| flag != Value::Bool(false)),
                period => period != Some(&Value::U32(1)),
            };
            need!(
                needs,
                slides || (model.is(&["mellum"]) && model.size("attention.sliding_window") == 0),
                "attention.sliding_window_pattern to give some layer the sliding window"
            );
        }
        "gemma4" => {
            let is_list = matches!(
                model.get("attention.sliding_window_pattern"),
                None | Some(Value::Array(_))
            );
            need!(
                needs,
                is_list,
                "attention.sliding_window_pattern to be a list"
            );
            let shared = model.size("attention.shared_kv_layers");
            need!(
                needs,
                shared + 2 <= blocks,
                "attention.shared_kv_layers ({shared}) to leave two of the {blocks} layers their own keys"
            );
        }
        "mistral3" => {
            let length = model.get("rope.scaling.original_context_length");
            need!(
                needs,
                !is_scaled("attention.temperature_scale") || length != Some(&Value::U32(0)),
                "rope.scaling.original_context_length to be above 0"
            );
        }
        "modern-bert" => {
            let period = model.get("attention.sliding_window_pattern");
            need!(
                needs,
                model.size("attention.sliding_window") == 0
                    || !matches!(period, Some(Value::U32(0 | 1))),
                "both sliding and full layers, or else an attention.sliding_window of 0"
            );
        }
        "t5" => {
            let start = model.size("decoder_start_token_id");
            if let Some(Value::Array(tokens)) = model.metadata.get(keys::tokenizer::TOKENS) {
                need!(
                    needs,
                    start < tokens.len() as Size,
                    "decoder_start_token_id ({start}) to be one of the {} tokens",
                    tokens.len()
                );
            }
        }
        _ => {}
    }
}
