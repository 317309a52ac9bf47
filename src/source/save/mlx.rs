//! Undoes what mlx-lm and mlx-vlm do to a model as they load it, which is how they then save it.
//!
//! Each change is recognized by names and shapes, as MLX itself does: the `format: mlx` in a
//! file's header is lost when another tool saves the file again. `experts` handles the experts.

use super::Rules;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Checkpoint, Map, ShapeError, Tensor};

/// A part of a bare name in MLX, and the same in transformers.
const RENAMED: &[(&str, &str)] = &[
    // Ling
    ("mlp.gate.gate_proj.", "mlp.gate."),
    // GPT-NeoX
    ("h.", "gpt_neox.layers."),
    ("embed_in.", "gpt_neox.embed_in."),
    ("final_layer_norm.", "gpt_neox.final_layer_norm."),
    // Granite 4 without experts
    ("mlp.down_proj.", "shared_mlp.output_linear."),
];
/// mlx-vlm's name for every vision model, whatever transformers calls it.
const VISION: &str = "vision_tower.";
/// The starts of the architectures whose vision model transformers calls `visual`.
const QWEN_VISION: &[&str] = &["qwen2vl", "qwen3vl", "qwen35"];
const SIGLIP_LAYERS: &str = "vision_tower.encoder.layers.";
const CONVOLUTIONS: &[&str] = &[".conv1d.weight", ".conv.conv.weight"];
/// transformers stores these architectures' norms as their distance from 1, and MLX adds the 1.
const SHIFTED_ARCHITECTURES: &[&str] = &["qwen3next", "qwen35", "qwen35moe"];
const SHIFTED_NORMS: &[&str] = &[
    "norm.weight",
    "layers.#.input_layernorm.weight",
    "layers.#.post_attention_layernorm.weight",
    "layers.#.self_attn.q_norm.weight",
    "layers.#.self_attn.k_norm.weight",
];
/// GPT-2 keeps these matrices' outputs in columns. The first is never square.
const GPT2_MATRICES: [&str; 3] = [".c_attn.weight", ".c_proj.weight", ".c_fc.weight"];

/// A weight that MLX holds in two parts.
struct Split {
    /// The endings of the parts' names.
    parts: [&'static str; 2],
    whole: &'static str,
    join: fn([Tensor; 2]) -> Result<Tensor, ShapeError>,
}

const SPLITS: &[Split] = &[
    // Latent attention: a matrix for each head's keys, transposed, and one for its values.
    Split {
        parts: ["embed_q.weight", "unembed_out.weight"],
        whole: "kv_b_proj.weight",
        join: |[keys, values]| {
            let by_head = Tensor::concat(vec![keys.transposed(), values], 1)?;
            by_head.reshape(vec![by_head.len() / by_head.row_len(), by_head.row_len()])
        },
    },
    // Granite 4 without experts
    Split {
        parts: ["mlp.gate_proj.weight", "mlp.up_proj.weight"],
        whole: "shared_mlp.input_linear.weight",
        join: |parts| Tensor::concat(parts.into(), 0),
    },
];

pub fn restore(checkpoint: &mut Checkpoint, rules: &Rules, reporter: &dyn Reporter) -> Result<()> {
    let has_convolutions = restore_convolutions(checkpoint, rules)?;
    // Nothing but the convolutions shows whether the norms were shifted.
    let has_norms = has_convolutions && restore_norms(checkpoint, rules)?;
    if has_norms {
        drop_prediction_layers(checkpoint, rules, reporter);
    }
    let changes = [
        (restore_names(checkpoint, rules), "renamed tensors"),
        (has_convolutions, "transposed convolutions"),
        (restore_patches(checkpoint)?, "transposed patch embeddings"),
        (has_norms, "norms with 1 added"),
        (restore_gpt2(checkpoint, rules)?, "transposed matrices"),
        (join_splits(checkpoint, rules)?, "split matrices"),
    ];
    let made = Vec::from_iter(changes.iter().filter(|c| c.0).map(|(_, what)| *what));
    if !made.is_empty() {
        let made = made.join(", ");
        reporter.note(&format!(
            "the tensors are laid out as MLX saves them; undoing {made}"
        ));
    }
    Ok(())
}

/// mlx-lm drops them itself. Tools that keep them differ in which of their norms they shift.
fn drop_prediction_layers(checkpoint: &mut Checkpoint, rules: &Rules, reporter: &dyn Reporter) {
    let reads = rules.reads();
    let names = checkpoint.names_where(|name| rules.bare(name).starts_with("mtp.") && !reads(name));
    names.iter().for_each(|name| checkpoint.remove(name));
    if !names.is_empty() {
        reporter.note(
            "the multi-token prediction (MTP) layers are ignored, since nothing shows whether MLX \
             has added 1 to their norms; take them from the original model, with --mtp",
        );
    }
}

// Each of the following returns whether it changed anything.

fn restore_names(checkpoint: &mut Checkpoint, rules: &Rules) -> bool {
    let (reads, mut changed) = (rules.reads(), false);
    // A Qwen inside another model, such as MiniCPM-V, has a tower that really has MLX's name.
    let is_qwen = (QWEN_VISION.iter()).any(|name| rules.architecture.starts_with(name))
        && !(checkpoint.names()).any(|name| rules.bare(name).starts_with(SIGLIP_LAYERS));
    for name in checkpoint.names_where(|name| !reads(name)) {
        let bare = rules.bare(&name);
        let renamed = RENAMED.iter().map(|(mlx, own)| bare.replacen(mlx, own, 1));
        let in_qwen =
            (bare.strip_prefix(VISION).filter(|_| is_qwen)).map(|r| format!("visual.{r}"));
        let mut restored = renamed.filter(|own| reads(own)).chain(in_qwen);
        if let Some(own) = restored.find(|own| !checkpoint.has(own)) {
            // As the rules spell it, so that no note speaks of another prefix.
            let prefix = if own.starts_with("layers.") {
                "model."
            } else {
                ""
            };
            checkpoint.rename(&name, format!("{prefix}{own}"));
            changed = true;
        }
    }
    changed
}

/// MLX has the taps before the input channels. There is one of those, so no value moves.
fn restore_convolutions(checkpoint: &mut Checkpoint, rules: &Rules) -> Result<bool> {
    let reads = rules.reads();
    let names = checkpoint.names_where(|name| {
        matches!(checkpoint.shape(name), [_, (2..), 1])
            && ends_with_any(&rules.bare(name), CONVOLUTIONS)
            && reads(name)
    });
    replace(checkpoint, &names, |tensor| {
        tensor.reshape(vec![tensor.shape()[0], 1, tensor.shape()[1]])
    })
}

/// MLX has a picture's three channels last, and transformers has them after the outputs.
fn restore_patches(checkpoint: &mut Checkpoint) -> Result<bool> {
    let names = checkpoint.names_where(|name| {
        let has_channels_last = matches!(*checkpoint.shape(name), [_, side, _, .., 3] if side != 3);
        has_channels_last && (name.contains("patch_embed") || name.contains("patch_conv"))
    });
    replace(checkpoint, &names, |kernel| {
        let last = kernel.shape().len() - 1;
        kernel.permute(&Vec::from_iter([0, last].into_iter().chain(1..last)))
    })
}

fn restore_norms(checkpoint: &mut Checkpoint, rules: &Rules) -> Result<bool> {
    let names = checkpoint.names_where(|name| {
        SHIFTED_ARCHITECTURES.contains(&rules.architecture)
            && SHIFTED_NORMS.contains(&&*rules.without_numbers(name))
    });
    replace(checkpoint, &names, |norm| Ok(norm.map(Map::Add(-1.0))))
}

fn restore_gpt2(checkpoint: &mut Checkpoint, rules: &Rules) -> Result<bool> {
    let has_outputs_in_rows = |name: &str| {
        rules.bare(name).ends_with(GPT2_MATRICES[0])
            && matches!(*checkpoint.shape(name), [rows, columns] if rows > columns)
    };
    if rules.architecture != "gpt2" || !checkpoint.names().any(has_outputs_in_rows) {
        return Ok(false);
    }
    let names = checkpoint.names_where(|name| ends_with_any(&rules.bare(name), &GPT2_MATRICES));
    // Other quantizers transpose only what they pack, and a square matrix would not show that.
    let is_packed = |name: &String| checkpoint.tensor(name).is_ok_and(|t| t.is_computed());
    if names.iter().any(is_packed) && !names.iter().all(is_packed) {
        return Ok(false);
    }
    replace(checkpoint, &names, |matrix| Ok(matrix.transposed()))
}

fn join_splits(checkpoint: &mut Checkpoint, rules: &Rules) -> Result<bool> {
    let (reads, mut changed) = (rules.reads(), false);
    for Split { parts, whole, join } in SPLITS {
        for first in checkpoint.names_where(|name| name.ends_with(parts[0]) && !reads(name)) {
            let module = &first[..first.len() - parts[0].len()];
            let [second, whole] = [parts[1], whole].map(|ending| format!("{module}{ending}"));
            if !reads(&whole) || !checkpoint.has(&second) || checkpoint.has(&whole) {
                continue;
            }
            let joined = join([checkpoint.tensor(&first)?, checkpoint.tensor(&second)?]);
            let joined = joined.map_err(|cause| misfit(checkpoint, &first, cause))?;
            checkpoint.remove(&first);
            checkpoint.remove(&second);
            checkpoint.set(&whole, joined);
            changed = true;
        }
    }
    Ok(changed)
}

fn replace(
    checkpoint: &mut Checkpoint,
    names: &[String],
    change: impl Fn(&Tensor) -> Result<Tensor, ShapeError>,
) -> Result<bool> {
    for name in names {
        let changed = change(&checkpoint.tensor(name)?);
        let changed = changed.map_err(|cause| misfit(checkpoint, name, cause))?;
        checkpoint.set(name, changed);
    }
    Ok(!names.is_empty())
}

fn ends_with_any(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}

fn misfit(checkpoint: &Checkpoint, name: &str, cause: ShapeError) -> Error {
    Error::invalid(
        checkpoint.label(),
        format!("tensor {name} does not have the shape that MLX gives it: {cause}"),
        "Export the model again, or convert the model that it was exported from.",
    )
}
