//! Gives the tensors of Mistral's format the names and the order of rows that transformers has.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::source::{Checkpoint, Config, ShapeError, Tensor};

/// A part of a name in Mistral's format, and the same in transformers'.
type Parts = [(&'static str, &'static str)];

const GATED: &Parts = &[
    (".w1.", ".gate_proj."),
    (".w2.", ".down_proj."),
    (".w3.", ".up_proj."),
];
const QKV: &Parts = &[
    (".wq.", ".q_proj."),
    (".wk.", ".k_proj."),
    (".wv.", ".v_proj."),
];
const TEXT_LAYER: &Parts = &[
    (".attention_norm.", ".input_layernorm."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".attention.", ".self_attn."),
    (".wo.", ".o_proj."),
    (".wq_a.", ".q_a_proj."),
    (".wq_b.", ".q_b_proj."),
    (".q_a_norm.", ".q_a_layernorm."),
    (".wkv_a_with_mqa.", ".kv_a_proj_with_mqa."),
    (".wkv_b.", ".kv_b_proj."),
    (".kv_a_norm.", ".kv_a_layernorm."),
];
const MIXTRAL: &Parts = &[(".feed_forward.", ".block_sparse_moe.")];
const FEED_FORWARD: &Parts = &[
    (".feed_forward.", ".mlp."),
    (".experts.", ".mlp.experts."),
    (".shared_experts.", ".mlp.shared_experts."),
    (".gate.", ".mlp.gate."),
];
const VISION: &Parts = &[(".wo.", ".o_proj.")];
const AUDIO: &Parts = &[
    (".conv_layers.0.", ".conv1."),
    (".conv_layers.1.", ".conv2."),
    (".transformer.norm.", ".layer_norm."),
    (".transformer.", "."),
    (".attention_norm.", ".self_attn_layer_norm."),
    (".ffn_norm.", ".final_layer_norm."),
    (".attention.", ".self_attn."),
    (".wo.", ".out_proj."),
    (".feed_forward.w1.", ".fc1."),
    (".feed_forward.w2.", ".fc2."),
];
#[rustfmt::skip]
const STARTS: &Parts = &[
    ("tok_embeddings.", "model.embed_tokens."),
    ("layers.", "model.layers."),
    ("norm.", "model.norm."),
    ("output.", "lm_head."),
    ("vision_encoder.", "vision_tower."),
    ("pre_mm_projector_norm.", "multi_modal_projector.norm."),
    ("patch_merger.", "multi_modal_projector.patch_merger."),
    ("vision_language_adapter.w_in.", "multi_modal_projector.linear_1."),
    ("vision_language_adapter.w_out.", "multi_modal_projector.linear_2."),
    ("mm_whisper_embeddings.tok_embeddings.", "model.embed_tokens."),
    ("mm_whisper_embeddings.whisper_encoder.", "audio_tower."),
    ("mm_whisper_embeddings.audio_language_projection.0.", "multi_modal_projector.linear_1."),
    ("mm_whisper_embeddings.audio_language_projection.2.", "multi_modal_projector.linear_2."),
];

/// Eight times as many values as Whisper's table has.
const MOST_POSITION_VALUES: u64 = 1 << 24;

pub fn restore(checkpoint: &mut Checkpoint, config: &Config) -> Result<()> {
    let setting = |name: &str| config.settings.get(name).unwrap_or(&Value::Null);
    let is_mixtral = config.model_type() == Some("mixtral");
    for name in checkpoint.names_where(|_| true) {
        // Any other name stays, and is refused as unused.
        let Some(usual) = usual_name(&name, is_mixtral).filter(|it| !checkpoint.has(it)) else {
            continue;
        };
        // Latent attention and the sound encoder have the same order in both formats.
        let head_dim = match usual.split('.').next() {
            Some("model") => setting("head_dim").as_u64(),
            Some("vision_tower") => setting("vision_config")["head_dim"].as_u64(),
            _ => None,
        };
        let is_rotated = usual.contains(".q_proj.") || usual.contains(".k_proj.");
        if let Some(head_dim) = head_dim.filter(|_| is_rotated) {
            let reordered = by_halves(&checkpoint.tensor(&name)?, head_dim).map_err(|cause| {
                Error::invalid(
                    checkpoint.label(),
                    format!("tensor {name} is not made of heads of {head_dim} rows: {cause}"),
                    "Check that params.json belongs to these weights.",
                )
            })?;
            checkpoint.set(&name, reordered);
        }
        checkpoint.rename(&name, usual);
    }
    if let Some(positions) = whisper_positions(setting("audio_config")) {
        checkpoint.set("audio_tower.embed_positions.weight", positions);
    }
    Ok(())
}

fn usual_name(name: &str, is_mixtral: bool) -> Option<String> {
    let restart = |(own, usual): &(&str, &str)| Some(format!("{usual}{}", name.strip_prefix(own)?));
    let name = STARTS.iter().find_map(restart)?;
    let tables: &[&Parts] = match name.split('.').next()? {
        "model" if is_mixtral => &[TEXT_LAYER, QKV, MIXTRAL],
        "model" => &[TEXT_LAYER, QKV, FEED_FORWARD, GATED],
        "vision_tower" => &[VISION, QKV, GATED],
        "audio_tower" => &[AUDIO, QKV],
        _ => &[],
    };
    let parts = tables.iter().copied().flatten();
    Some(parts.fold(name, |name, (own, usual)| name.replacen(own, usual, 1)))
}

/// Mistral rotates neighbouring rows together, and transformers rows that are half a head apart.
fn by_halves(tensor: &Tensor, head_dim: u64) -> Result<Tensor, ShapeError> {
    let rows = tensor.shape().first().copied().unwrap_or(1);
    let heads = rows.checked_div(head_dim).unwrap_or(0);
    let by_pairs = tensor.reshape(vec![heads, head_dim / 2, 2, tensor.len() / rows])?;
    (by_pairs.permute(&[0, 2, 1, 3])?).reshape(tensor.shape().to_vec())
}

/// Whisper's table of sines and then cosines, which Mistral's code computes and transformers stores.
fn whisper_positions(audio: &Value) -> Option<Tensor> {
    let (count, width) = (
        audio["max_source_positions"].as_u64()?,
        audio["hidden_size"].as_u64().filter(|&width| width >= 4)?,
    );
    let len = count
        .checked_mul(width)
        .filter(|&len| len <= MOST_POSITION_VALUES)?;
    let half = width / 2;
    let value = |index: u64| {
        let (position, column) = (index / width, index % width);
        let period = 1e4f64.powf((column % half) as f64 / (half - 1) as f64);
        let (sine, cosine) = (position as f64 / period).sin_cos();
        (if column < half { sine } else { cosine }) as f32
    };
    let values = Tensor::from_values((0..len).map(value).collect());
    values.reshape(vec![count, width]).ok()
}
