//! Recognizes a training checkpoint whose weights are still split among the devices that trained
//! it, and says how to gather them.

use std::fmt::Display;

use super::Rules;
use crate::error::{Error, Result};
use crate::source::{Checkpoint, Repository};

const CAUSE: &str = "it is a training checkpoint that was never gathered";
const GATHER_AND_SAVE: &str = "This file lacks the other devices' weights, so save the model again \
    from the trainer's own checkpoint. For FSDP, run `accelerate merge-weights \
    CHECKPOINT/pytorch_model_fsdp_0 OUT`, or train with the state dict type FULL_STATE_DICT. For \
    DeepSpeed ZeRO-3, run `python zero_to_fp32.py CHECKPOINT OUT`, or train with \
    stage3_gather_16bit_weights_on_model_save.";

struct Framework {
    name: &'static str,
    /// Parts of the names of files that show it.
    marks: &'static [&'static str],
    /// Completes "Gather the weights ...". `FOLDER` stands for the marked file's folder.
    remedy: &'static str,
}

/// Megatron can also write PyTorch's format, so it comes first.
const FRAMEWORKS: &[Framework] = &[
    Framework {
        name: "DeepSpeed",
        marks: &["zero_to_fp32.py", "_model_states.pt", "_optim_states.pt"],
        remedy: "with `python zero_to_fp32.py CHECKPOINT OUT`, where CHECKPOINT is the folder that \
                 holds that script and global_step*",
    },
    Framework {
        name: "Megatron",
        marks: &[
            "latest_checkpointed_iteration.txt",
            "model_optim_rng.pt",
            "common.pt",
        ],
        remedy: "by exporting them to Hugging Face's format, with Megatron Bridge or the trainer's \
                 own converter",
    },
    Framework {
        name: "verl's FSDP",
        marks: &["model_world_size_"],
        remedy: "with `python -m verl.model_merger merge --backend fsdp --local_dir FOLDER \
                 --target_dir OUT`",
    },
    Framework {
        name: "FSDP or torch.distributed.checkpoint",
        marks: &[".distcp"],
        remedy: "with `accelerate merge-weights FOLDER OUT`",
    },
    Framework {
        name: "torch.distributed.checkpoint",
        marks: &["shard-00002-model-"],
        remedy: "with consolidate_safetensors_files, from \
                 torch.distributed.checkpoint._consolidate_hf_safetensors",
    },
    Framework {
        name: "FSDP",
        marks: &["pytorch_model_fsdp_rank"],
        remedy: "by resuming the run on as many devices and saving with the state dict type \
                 FULL_STATE_DICT",
    },
    Framework {
        name: "FSDP on XLA",
        marks: &["rank0-of-"],
        remedy: "with `python -m torch_xla.distributed.fsdp.consolidate_sharded_ckpts`",
    },
    Framework {
        name: "Orbax",
        marks: &["_CHECKPOINT_METADATA", "manifest.ocdbt"],
        remedy: "by exporting them to Hugging Face's format with the trainer's own converter",
    },
];

/// Judges by the names of the files. A trainer often saves whole weights beside its own state.
pub fn refuse_ungathered_files(repository: &dyn Repository) -> Result<()> {
    let names = || repository.files().keys();
    let marked = |framework: &Framework, name: &str| {
        (framework.marks.iter()).any(|mark| name.contains(mark))
    };
    if names().any(|name| !name.contains('/') && may_be_whole_weights(name)) {
        return Ok(());
    }
    let has_config = |folder: &&str| repository.has(&format!("{folder}/config.json"));
    let whole = names().filter(|name| may_be_whole_weights(name));
    let folders = whole.filter_map(|name| Some(name.rsplit_once('/')?.0));
    // Of checkpoint-900 and checkpoint-1000, the later one.
    let inner = folders.filter(has_config).max_by_key(|f| (f.len(), *f));
    if let Some(inner) = inner.filter(|_| !repository.has("config.json")) {
        return Err(Error::invalid(
            repository.label(),
            format!("it has no config.json, but its subfolder {inner} holds a model"),
            "Pass that subfolder to --model, after downloading it if it is on the Hub.",
        ));
    }
    for framework in FRAMEWORKS {
        let Some(name) = names().find(|name| marked(framework, name)) else {
            continue;
        };
        let folder = repository.describe(name.rsplit_once('/').map_or("", |(folder, _)| folder));
        return Err(Error::invalid(
            repository.label(),
            format!("{CAUSE}: {name} is from {}", framework.name),
            format!(
                "Gather the weights {}. Then convert the result, with config.json and the \
                 tokenizer's files beside it.",
                framework.remedy.replace("FOLDER", &folder)
            ),
        ));
    }
    Ok(())
}

fn may_be_whole_weights(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_of_one_rank = name.starts_with("shard-") || name.contains("_rank");
    let is_pickle = name.starts_with("pytorch_model") && name.ends_with(".bin");
    name.ends_with(".index.json")
        || (name.ends_with(".safetensors") || is_pickle) && !is_of_one_rank
}

/// Comes before the embedding's rows are taken for the size of the vocabulary.
pub fn refuse_partial_tensors(checkpoint: &Checkpoint, rules: &Rules) -> Result<()> {
    let refuse = |evidence: String| Err(not_gathered(checkpoint.label(), evidence));
    let reads = rules.reads();
    for name in checkpoint.names() {
        let shape = checkpoint.shape(name);
        if name.contains("flat_param") {
            return refuse(format!(
                "tensor {name} is FSDP's buffer of flattened weights"
            ));
        }
        if shape.contains(&0) && reads(name) {
            return refuse(format!("tensor {name} is empty, with the shape {shape:?}"));
        }
    }
    let find = |sources: &[&str]| {
        let name = sources.iter().find_map(|source| {
            let wanted = rules.bare(source);
            checkpoint.names().find(|name| rules.bare(name) == wanted)
        })?;
        Some((name, checkpoint.shape(name)))
    };
    match (find(&rules.embedding), find(&rules.final_norm)) {
        (Some((name, [len])), _) => Err(flattened(checkpoint.label(), name, *len)),
        // FSDP 2 gives each device a part of every tensor's first axis.
        (Some((_, &[_, width])), Some((name, &[len])))
            if len <= width.div_ceil(2) && len < width =>
        {
            refuse(format!(
                "tensor {name} has only {len} of its {width} values"
            ))
        }
        _ => Ok(()),
    }
}

/// For a matrix that was saved with one axis, as FSDP holds it during training.
pub fn flattened(label: &str, name: &str, len: u64) -> Error {
    not_gathered(
        label,
        format!("tensor {name} is a flat run of {len} values, not a matrix"),
    )
}

/// For a file of weights that turns out to hold one device's part of a model.
pub fn not_gathered(label: &str, evidence: impl Display) -> Error {
    Error::invalid(label, format!("{CAUSE}: {evidence}"), GATHER_AND_SAVE)
}
