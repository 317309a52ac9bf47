//! Class names and settings in `config.json` that are unusual, imprecise or mistyped.

use serde_json::{Value, json};

use crate::support::{Run, TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf --outtype f32";

/// A null removes the setting.
pub fn configured(mut model: TinyModel, settings: Value) -> TinyModel {
    let config = model.config.as_object_mut().unwrap();
    config.extend(settings.as_object().unwrap().clone());
    config.retain(|_, value| !value.is_null());
    model
}

pub fn convert(model: &TinyModel, files: &[(&str, Value)]) -> (Workspace, Run) {
    let workspace = Workspace::with(model);
    for (name, content) in files {
        workspace.write(&format!("model/{name}"), content.to_string());
    }
    let run = workspace.run(CONVERT);
    (workspace, run)
}

/// The keys of the file that the model converts to.
pub fn keys(model: &TinyModel, files: &[(&str, Value)]) -> Value {
    let (workspace, run) = convert(model, files);
    run.succeeds();
    workspace.inspect("out.gguf")["metadata"].take()
}

fn llama(settings: Value) -> TinyModel {
    configured(TinyModel::llama(), settings)
}

fn with_layer_norms(mut model: TinyModel, names: &[&str], size: usize) -> TinyModel {
    for (layer, name) in (0..2).flat_map(|layer| names.iter().map(move |name| (layer, name))) {
        model.add(&format!("model.layers.{layer}.{name}.weight"), &[size]);
    }
    model
}

fn with_qk_norms(model: TinyModel) -> TinyModel {
    with_layer_norms(model, &["self_attn.q_norm", "self_attn.k_norm"], 16)
}

pub fn qwen3() -> TinyModel {
    let settings =
        json!({"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": 16});
    with_qk_norms(llama(settings))
}

pub fn gemma2() -> TinyModel {
    let mut model = llama(json!({
        "architectures": ["Gemma2ForCausalLM"], "model_type": "gemma2",
        "head_dim": 16, "query_pre_attn_scalar": 16,
    }));
    model.tensors.remove("lm_head.weight");
    let norms = ["pre_feedforward_layernorm", "post_feedforward_layernorm"];
    with_layer_norms(model, &norms, 64)
}

pub fn gemma3() -> TinyModel {
    let settings = json!({"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text"});
    with_qk_norms(configured(gemma2(), settings))
}

pub fn renamed(mut model: TinyModel, rename: impl Fn(&str) -> String) -> TinyModel {
    let tensors = std::mem::take(&mut model.tensors).into_iter();
    model.tensors = (tensors.map(|(name, weights)| (rename(&name), weights))).collect();
    model
}

/// Converts to the very file that `plain` does.
#[track_caller]
fn same(model: &TinyModel, plain: &TinyModel) -> Run {
    let [(workspace, run), (expected, _)] = [model, plain].map(|model| convert(model, &[]));
    let run = run.succeeds();
    assert!(workspace.read("out.gguf") == expected.read("out.gguf"));
    run
}

#[test]
fn a_class_that_training_decorated_converts_in_silence() {
    for class in [
        "FSDPLlamaForCausalLM",
        "AutoModelForCausalLM",
        "PeftModelForCausalLM",
        "LlamaForCausalLMWithValueHead",
        "OptimizedModule",
        "llamaForCausalLM",
    ] {
        let model = llama(json!({"architectures": [class]}));
        let run = same(&model, &TinyModel::llama());
        assert!(!run.stderr.contains(class), "{}", run.stderr);
    }
}

#[test]
fn a_class_named_after_its_family_converts_with_a_warning() {
    for class in [
        "MyLlamaForCausalLM",
        "Llama3.1ForCausalLM",
        "LlamaForCausalLMv2",
    ] {
        let model = llama(json!({"architectures": [class]}));
        same(&model, &TinyModel::llama()).says(&[class, "by its model_type, llama"]);
    }
}

#[test]
fn a_class_that_may_compute_otherwise_is_refused() {
    let own_code = json!({"AutoModelForCausalLM": "modeling.MyLlamaForCausalLM"});
    for (class, cause) in [
        ("MyLlamaForCausalLM", "is unknown"),
        ("LlamaBiModel", "is unknown"),
        ("LlamaForTokenClassification", "not with this head"),
    ] {
        let model = llama(json!({"architectures": [class], "auto_map": own_code}));
        convert(&model, &[]).1.fails(&[class, cause]);
    }
}

#[test]
fn the_tensors_decide_between_a_class_and_a_type_that_disagree() {
    let wrong_class = configured(qwen3(), json!({"architectures": ["Qwen2ForCausalLM"]}));
    same(&wrong_class, &qwen3()).says(&["going by the type"]);
    same(
        &configured(qwen3(), json!({"model_type": "llama"})),
        &qwen3(),
    );
}

#[test]
fn an_unknown_class_is_compared_by_its_type_or_tensors() {
    let hint = |model: TinyModel, settings| convert(&configured(model, settings), &[]).1;
    let spelled_alike = json!({"architectures": ["GemmyForCausalLM"]});
    let run = hint(qwen3(), spelled_alike).fails(&["model_type, the nearest are Qwen3ForCausalLM"]);
    assert!(!run.stderr.contains("Gemma"), "{}", run.stderr);

    let novel = json!({"architectures": ["GemmyForCausalLM"], "model_type": "gemmy"});
    hint(qwen3(), novel.clone()).fails(&["names of its tensors", "Qwen3ForCausalLM"]);
    hint(TinyModel::llama(), novel.clone()).fails(&["names of its tensors", "LlamaForCausalLM"]);
    let alien = renamed(qwen3(), |name| format!("trunk.{name}"));
    hint(alien, novel).fails(&["no known family"]);
}

fn inside(outer: Value, mut text: TinyModel, tower: &str) -> TinyModel {
    let text_config = std::mem::replace(&mut text.config, outer);
    text.config["text_config"] = text_config;
    text.add(&format!("{tower}.patch.weight"), &[4, 4]);
    text
}

#[test]
fn the_outer_class_decides() {
    let mut text = llama(json!({"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}));
    for (layer, (part, size)) in
        (0..2).flat_map(|l| [("q", 64), ("k", 32), ("v", 32)].map(|p| (l, p)))
    {
        text.add(
            &format!("model.layers.{layer}.self_attn.{part}_proj.bias"),
            &[size],
        );
    }
    text.config["rope_scaling"] = json!({"type": "mrope", "mrope_section": [2, 3, 3]});
    let outer = json!({"architectures": ["Qwen2_5_VLForConditionalGeneration"], "model_type": "qwen2_5_vl"});
    let found = keys(&inside(outer, text, "visual"), &[]);
    assert_eq!(found["general.architecture"], "qwen2vl");
}

#[test]
fn the_text_model_of_a_multimodal_one_converts() {
    let llava = json!({"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava"});
    let text = renamed(TinyModel::llama(), |name| format!("language_model.{name}"));
    same(
        &inside(llava, text.clone(), "vision_tower"),
        &TinyModel::llama(),
    )
    .says(&["the projector is left out"]);

    let novel = json!({"architectures": ["OwlForConditionalGeneration"], "model_type": "owl"});
    same(
        &inside(novel.clone(), text.clone(), "vision_tower"),
        &TinyModel::llama(),
    )
    .says(&["owl is unknown"]);
    (convert(&inside(novel, text, "cross_attention"), &[]).1).fails(&["cross_attention"]);

    let smol =
        json!({"architectures": ["Idefics3ForConditionalGeneration"], "model_type": "idefics3"});
    let text = llama(json!({"architectures": ["VLlama3ForCausalLM"]}));
    let text = renamed(text, |name| name.replace("model.", "model.text_model."));
    same(
        &inside(smol, text, "model.vision_model"),
        &TinyModel::llama(),
    );
}

#[test]
fn older_rope_keys_amend_those_for_each_type_of_layer() {
    let settings = json!({
        "rope_theta": null,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 3000.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 200.0},
        },
    });
    let found = keys(&configured(gemma3(), settings), &[]);
    assert_eq!(found["gemma3.rope.freq_base"], 3000.0);
    assert_eq!(found["gemma3.rope.freq_base_swa"], 200.0);
    assert_eq!(found["gemma3.rope.scaling.factor"], 8.0);
}

#[test]
fn a_rope_base_that_transformers_discards_gets_a_warning() {
    let model = llama(json!({
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
        "rope_parameters": {"rope_type": "default", "rope_theta": 3000.0},
    }));
    (convert(&model, &[]).1.succeeds()).says(&["is 50000 and not 3000"]);
}

#[test]
fn gemma_4_keeps_its_suppressed_tokens() {
    for class in ["Gemma4UnifiedForCausalLM", "Gemma4ForCausalLM"] {
        let model = llama(json!({"architectures": [class], "model_type": null}));
        let workspace = Workspace::with(&model);
        let generation = json!({"suppress_tokens": [5, 7]});
        workspace.write("model/generation_config.json", generation.to_string());
        workspace
            .run("--model model out.gguf --vocab-only")
            .succeeds();
        let found = workspace.inspect("out.gguf");
        let key = "tokenizer.ggml.suppress_tokens";
        assert_eq!(found["metadata"][key], json!([5, 7]));
        assert_eq!(found["metadata_types"][key], "[i32]");
    }
}

#[test]
fn a_huge_time_step_limit_is_no_limit() {
    for class in ["Mamba2", "NemotronH", "GraniteMoeHybrid"] {
        for (limit, is_limit) in [(1e308, false), (3.4e38, false), (100.0, true)] {
            let model = llama(json!({
                "architectures": [format!("{class}ForCausalLM")], "model_type": null,
                "time_step_limit": [0.0, limit], "hybrid_override_pattern": "M*",
                "layer_types": ["mamba", "attention"],
            }));
            let said = convert(&model, &[]).1.stderr;
            assert_eq!(
                said.contains("time_step_limit"),
                is_limit,
                "{class}: {said}"
            );
        }
    }
}

#[test]
fn a_list_or_string_in_place_of_a_number_is_named() {
    for (name, value, kind) in [
        ("max_position_embeddings", json!([256]), "a list"),
        ("rms_norm_eps", json!([1e-6]), "a list"),
        ("sliding_window", json!([8]), "a list"),
        ("intermediate_size", json!([64]), "a list"),
        ("intermediate_size", json!([64, 64]), "a list"),
        ("num_hidden_layers", json!([2]), "a list"),
        ("num_key_value_heads", json!([2, 2]), "a list"),
        ("final_logit_softcapping", json!([30.0]), "a list"),
        ("rope_theta", json!([10000.0]), "a list"),
        ("rope_theta", json!("10000.0"), "a string"),
        ("rms_norm_eps", json!("1e-6"), "a string"),
        ("num_attention_heads", json!("4"), "a string"),
        ("tie_word_embeddings", json!("false"), "the string"),
    ] {
        let (workspace, run) = convert(&configured(gemma3(), json!({name: value})), &[]);
        run.fails(&[name, kind]);
        assert!(workspace.files().is_empty());
    }
}
