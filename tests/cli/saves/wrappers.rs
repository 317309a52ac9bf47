//! Training wrappers in names, heads that only training uses, and heads that are equal or lost.

use serde_json::json;

use super::{EMBEDDING, HEAD, configure, refused, renamed, same_as};
use crate::support::{TinyModel, Workspace};

#[test]
fn a_value_head_is_left_out_with_a_note() {
    let healthy = TinyModel::llama();
    for prefix in ["", "pretrained_model.", "policy."] {
        let mut saved = renamed(&healthy, |name| format!("{prefix}{name}"));
        saved.add("v_head.summary.weight", &[1, 64]);
        saved.add("v_head.summary.bias", &[1]);
        saved.add("value_model.score.weight", &[1, 64]);
        same_as(&healthy, &Workspace::with(&saved)).says(&["note", "v_head.summary.weight"]);
    }
}

#[test]
fn wrappers_at_any_depth() {
    let renamings: [fn(&str) -> String; 6] = [
        |name| format!("_fsdp_wrapped_module.{name}").replace(".mlp", "._fsdp_wrapped_module.mlp"),
        |name| name.replace(".self_attn", "._checkpoint_wrapped_module.self_attn"),
        |name| format!("base_model.model.{name}").replace("_proj.", "_proj.base_layer."),
        |name| format!("_forward_module.model.{name}"),
        |name| format!("module.pretrained_model._orig_mod.base_model.model.{name}"),
        |name| name.replace("layers.1.", "layers.1._orig_module."),
    ];
    for healthy in [TinyModel::llama(), TinyModel::sarvam()] {
        for rename in renamings {
            same_as(&healthy, &Workspace::with(&renamed(&healthy, rename)));
        }
    }
}

#[test]
fn any_prefix_that_every_name_shares() {
    let healthy = TinyModel::llama();
    for prefix in ["student.", "module.agent.actor."] {
        let mut saved = renamed(&healthy, |name| format!("{prefix}{name}"));
        saved.add("v_head.weight", &[1, 64]);
        saved.add(&format!("{prefix}value_head.weight"), &[1, 64]);
        same_as(&healthy, &Workspace::with(&saved)).says(&["note", prefix]);

        // Nothing says which of two models is meant.
        let teacher = renamed(&healthy, |name| format!("teacher.{name}"));
        saved.tensors.extend(teacher.tensors);
        refused(&Workspace::with(&saved), &["missing"]);
    }
}

#[test]
fn pefts_trained_copy_wins_and_its_factors_are_never_dropped() {
    let healthy = TinyModel::llama();
    let mut saved = renamed(&healthy, |name| {
        let name = name.replace("lm_head.", "lm_head.modules_to_save.default.");
        name.replace("q_proj.", "q_proj.base_layer.")
    });
    let shape = healthy.tensors[HEAD].shape.clone();
    saved.add("lm_head.original_module.weight", &shape);
    same_as(&healthy, &Workspace::with(&saved));

    let factor = "model.layers.0.self_attn.q_proj.lora_A.default.weight";
    saved.add(factor, &[4, 64]);
    refused(&Workspace::with(&saved), &[factor, "merge_and_unload"]);
}

#[test]
fn an_untied_head_that_equals_the_embedding_is_tied() {
    let mut gemma2 = TinyModel::llama();
    gemma2.tensors.remove(HEAD);
    let settings = json!({
        "architectures": ["Gemma2ForCausalLM"], "model_type": "gemma2",
        "head_dim": 16, "query_pre_attn_scalar": 16,
    });
    configure(&mut gemma2, settings);
    for (layer, place) in [(0, "pre"), (0, "post"), (1, "pre"), (1, "post")] {
        let name = format!("model.layers.{layer}.{place}_feedforward_layernorm.weight");
        gemma2.add(&name, &[64]);
    }
    for healthy in [gemma2, TinyModel::cohere2()] {
        let mut saved = healthy.clone();
        saved.config["tie_word_embeddings"] = json!(false);
        refused(&Workspace::with(&saved), &[HEAD, "head was not saved"]);
        (saved.tensors).insert(HEAD.into(), healthy.tensors[EMBEDDING].clone());
        same_as(&healthy, &Workspace::with(&saved));
        saved.values(HEAD)[5] += 1.0;
        refused(&Workspace::with(&saved), &[HEAD, "differs"]);
    }
}

#[test]
fn a_model_saved_without_its_head_is_not_told_to_tie_it() {
    let healthy = TinyModel::llama();
    let mut saved = renamed(&healthy, |name| name.trim_start_matches("model.").into());
    let head = saved.tensors.remove(HEAD).unwrap();
    saved.config["architectures"] = json!(["LlamaModel"]);
    let run = refused(
        &Workspace::with(&saved),
        &["head was not saved", "LlamaModel"],
    );
    assert!(!run.stderr.contains("tie"), "{}", run.stderr);

    // As the message advises.
    saved.tensors.insert(HEAD.into(), head);
    same_as(&healthy, &Workspace::with(&saved));
}
