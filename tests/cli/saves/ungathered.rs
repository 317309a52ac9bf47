//! Training checkpoints that are still split among the devices that trained them.

use std::fs;

use super::{EMBEDDING, refused, same_as};
use crate::support::{TinyModel, Workspace};

const NEVER_GATHERED: &str = "training checkpoint that was never gathered";

#[test]
fn one_devices_part_of_the_tensors() {
    let changes: [fn(&mut TinyModel); 5] = [
        |model| model.add(EMBEDDING, &[4352]),
        |model| model.add("model.layers.1.mlp.up_proj.weight", &[2048]),
        |model| model.add("model.layers.0._fsdp_wrapped_module._flat_param", &[999]),
        // DeepSpeed ZeRO-3 leaves only placeholders.
        |model| model.add(EMBEDDING, &[0]),
        // FSDP 2 splits the first axis.
        |model| {
            for tensor in model.tensors.values_mut() {
                tensor.shape[0] /= 4;
                tensor.values.truncate(tensor.shape.iter().product());
            }
        },
    ];
    for change in changes {
        let mut saved = TinyModel::llama();
        change(&mut saved);
        let advice = [NEVER_GATHERED, "merge-weights", "zero_to_fp32.py"];
        let run = refused(&Workspace::with(&saved), &advice);
        assert!(!run.stderr.contains("vocab"), "{}", run.stderr);
    }
}

#[test]
fn each_frameworks_files_are_named_unless_whole_weights_lie_beside_them() {
    for (file, advice) in [
        (
            "global_step9/zero_pp_rank_0_mp_rank_00_model_states.pt",
            "zero_to_fp32.py",
        ),
        (
            "pytorch_model_fsdp_0/__0_0.distcp",
            "merge-weights model/pytorch_model_fsdp_0 OUT",
        ),
        ("pytorch_model_fsdp_rank1.bin", "FULL_STATE_DICT"),
        ("mp_rank_00/model_optim_rng.pt", "Megatron"),
        ("model_world_size_8_rank_0.pt", "verl.model_merger"),
        (
            "shard-00002-model-00001-of-00001.safetensors",
            "consolidate_safetensors_files",
        ),
    ] {
        let healthy = TinyModel::llama();
        let saved = Workspace::with(&healthy);
        saved.write(&format!("model/{file}"), "state");
        same_as(&healthy, &saved);
        fs::remove_file(saved.path("out.gguf")).unwrap();
        for absent in ["model/model.safetensors", "model/config.json"] {
            fs::remove_file(saved.path(absent)).unwrap();
            refused(&saved, &[NEVER_GATHERED, file, advice]);
        }
    }
}

#[test]
fn a_trainers_output_folder_names_its_last_checkpoint() {
    let saved = Workspace::new();
    for step in [900, 1000] {
        saved.save(&format!("model/checkpoint-{step}"), &TinyModel::llama());
        saved.write(&format!("model/checkpoint-{step}/zero_to_fp32.py"), "");
    }
    refused(&saved, &["subfolder checkpoint-1000 holds a model"]);
    saved
        .run("--model model/checkpoint-1000 out.gguf")
        .succeeds();
}
