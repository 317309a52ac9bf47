//! PEFT adapters: merged, exported, or refused. The oracle tests judge the results against peft.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{TinyModel, Workspace};

const MERGE: &str = "--model model --lora tune out.gguf --outtype f32 --no-verify";
const EXPORT: &str = "--model model --lora tune --lora-only out.gguf";
pub const QUERY: &str = "model.layers.1.self_attn.q_proj";
pub const RANK: usize = 4;

/// Factors for one module of [`TinyModel::llama`].
pub struct TinyAdapter {
    pub config: Value,
    /// Holds the adapter's tensors alone.
    pub weights: TinyModel,
}

impl TinyAdapter {
    pub fn new() -> Self {
        let mut weights = TinyModel::llama();
        weights.tensors.clear();
        weights.dtype = Dtype::F32;
        let config = json!({
            "peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK,
            "base_model_name_or_path": "model", "layer_replication": null,
        });
        (Self { config, weights })
            .with(&format!("{QUERY}.lora_A.weight"), &[RANK, 64])
            .with(&format!("{QUERY}.lora_B.weight"), &[64, RANK])
    }

    pub fn with(mut self, name: &str, shape: &[usize]) -> Self {
        (self.weights).add(&format!("base_model.model.{name}"), shape);
        self
    }

    pub fn set(mut self, option: &str, value: Value) -> Self {
        self.config[option] = value;
        self
    }

    pub fn files(&self) -> [(String, Vec<u8>); 2] {
        let weights = self.weights.files().remove("model.safetensors").unwrap();
        let config = self.config.to_string().into();
        [
            ("adapter_config.json".into(), config),
            ("adapter_model.safetensors".into(), weights),
        ]
    }

    pub fn save(&self, workspace: &Workspace, folder: &str) {
        for (name, bytes) in self.files() {
            workspace.write(&format!("{folder}/{name}"), bytes);
        }
    }

    /// In `tune`, beside the base in `model`.
    pub fn workspace(&self) -> Workspace {
        let workspace = Workspace::with(&TinyModel::llama());
        self.save(&workspace, "tune");
        workspace
    }

    /// Every sum here is exact in f32.
    pub fn merged(&self) -> TinyModel {
        let factor = |name| {
            &self.weights.tensors[&format!("base_model.model.{QUERY}.lora_{name}.weight")].values
        };
        let (a, b) = (factor("A"), factor("B"));
        let mut model = TinyModel::llama();
        model.dtype = Dtype::F32;
        for (at, value) in (model.values(&format!("{QUERY}.weight")).iter_mut()).enumerate() {
            let products = (0..RANK).map(|k| b[at / 64 * RANK + k] * a[k * 64 + at % 64]);
            *value += 2.0 * products.sum::<f32>();
        }
        model
    }
}

#[test]
fn a_merge_equals_a_model_merged_beforehand_on_any_threads() {
    let adapter = TinyAdapter::new();
    let workspace = adapter.workspace();
    workspace.save("merged", &adapter.merged());
    (workspace.run("--model merged wanted.gguf --outtype f32 --no-verify")).succeeds();
    for threads in [1, 5] {
        (workspace.run(&format!("{MERGE} --threads {threads}"))).succeeds();
        assert!(workspace.tensors("out.gguf") == workspace.tensors("wanted.gguf"));
    }
}

#[test]
fn verify_needs_the_same_adapter() {
    let workspace = TinyAdapter::new().workspace();
    for line in [MERGE, EXPORT] {
        workspace.run(line).succeeds();
        (workspace.run("verify out.gguf --model model --lora tune")).succeeds();
    }
    (workspace.run("verify out.gguf --model model")).fails(&["it is an adapter", "--lora"]);
    let other = TinyAdapter::new().set("lora_alpha", json!(9));
    workspace.write("tune/adapter_config.json", other.config.to_string());
    (workspace.run("verify out.gguf --model tune")).fails(&["blk.1.attn_q.weight.lora_b"]);
    workspace.run(MERGE).succeeds();
    (workspace.run("verify out.gguf --model model")).fails(&["blk.1.attn_q.weight"]);
}

#[test]
fn an_adapter_folder_given_as_the_model() {
    let workspace = TinyAdapter::new().workspace();
    workspace.write("tune/config.json", "{}");
    workspace.run(MERGE).succeeds();
    (workspace.run("--model tune again.gguf --outtype f32 --no-verify"))
        .succeeds()
        .says(&["tune is an adapter for model"]);
    assert!(workspace.read("again.gguf") == workspace.read("out.gguf"));

    for base in [json!("/content/gone"), json!(null), json!("tune")] {
        let adapter = TinyAdapter::new().set("base_model_name_or_path", base);
        workspace.write("tune/adapter_config.json", adapter.config.to_string());
        (workspace.run("--model tune")).fails(&["--model BASE --lora ADAPTER"]);
    }
    (workspace.run("--model tune --lora tune")).fails(&["not a base model"]);
    (workspace.run("--model model --lora model")).fails(&["no adapter_config.json"]);
    (workspace.run("--model model --lora-only")).fails(&["not an adapter"]);
    workspace.write("model/adapter_config.json", "{}");
    (workspace.run("--model model --dry-run --no-verify"))
        .succeeds()
        .says(&["not merged unless you add --lora model"]);
}

#[test]
fn what_cannot_be_merged_is_refused_by_name() {
    let set = |option, value| TinyAdapter::new().set(option, value);
    let with = |name: &str, shape: &[usize]| TinyAdapter::new().with(name, shape);
    let tokens = with(
        "model.embed_tokens.token_adapter.trainable_tokens_delta",
        &[1, 64],
    );
    let mut empty = TinyAdapter::new();
    empty.weights.tensors.clear();
    for (adapter, message) in [
        (set("peft_type", json!("LOHA")), "LOHA"),
        (
            set("use_next_years_trick", json!(true)),
            "use_next_years_trick",
        ),
        (
            set("alora_invocation_tokens", json!([1])),
            "depends on the input",
        ),
        (
            set("init_lora_weights", json!("pissa_niter_4")),
            "pissa_niter_4",
        ),
        (set("r", json!(8)), "lora_A of the shape [4, 64]"),
        (set("r", json!("four")), "not a LoRA configuration"),
        (set("rank_pattern", json!({"(": 1})), "pattern \"(\""),
        (set("use_dora", json!(true)), "use_dora"),
        (
            with("score.weight", &[2, 64]),
            "no weight for base_model.model.score",
        ),
        (with(&format!("{QUERY}.lora_E"), &[4]), "lora_E"),
        (with(&format!("{QUERY}.lora_B.bias"), &[64]), "lora_B.bias"),
        (
            with(&format!("{QUERY}.lora_B.weight"), &[32, 4]),
            "give [64, 4]",
        ),
        (
            with(&format!("{QUERY}.lora_A.default.weight"), &[4, 64]),
            "two names",
        ),
        (with("lm_head.lora_A.weight", &[4, 64]), "lm_head lacks"),
        (with("model.norm.weight", &[32]), "the base model's [64]"),
        (
            tokens.set("trainable_token_indices", json!([999])),
            "token 999",
        ),
        (empty, "no tensors"),
    ] {
        let workspace = adapter.workspace();
        workspace.run(MERGE).fails(&["tune/adapter_", message]);
        assert_eq!(workspace.files(), [""; 0]);
    }
}

#[test]
fn a_base_weight_with_too_many_axes_is_refused() {
    let bias = format!("{QUERY}.bias");
    let mut base = TinyModel::llama();
    base.config["attention_bias"] = json!(true);
    base.add("model.layers.0.self_attn.q_proj.bias", &[64]);
    base.add(&bias, &[1, 1, 1, 1, 1, 1, 1, 1, 64]);
    let adapter = TinyAdapter::new().with(&format!("{QUERY}.lora_B.bias"), &[64]);
    let workspace = adapter.workspace();
    workspace.save("model", &base);
    workspace.run(MERGE).fails(&[&bias, "has the shape"]);
}

#[test]
fn a_clone_without_git_lfs() {
    let workspace = TinyAdapter::new().workspace();
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    workspace.write("tune/adapter_model.safetensors", pointer);
    workspace.run(MERGE).fails(&["tune: Git LFS pointers"]);
    let [from, to] = ["safetensors", "bin"].map(|e| format!("tune/adapter_model.{e}"));
    std::fs::rename(workspace.path(&from), workspace.path(&to)).unwrap();
    workspace.run(MERGE).fails(&["tune: Git LFS pointers"]);
}

#[test]
fn a_vision_tower_is_left_out_under_its_old_and_new_names() {
    const MODULE: &str = "encoder.layers.0.self_attn.q_proj";
    let mut base = TinyModel::llama();
    base.add(
        &format!("vision_tower.vision_model.{MODULE}.weight"),
        &[8, 8],
    );
    let rules =
        "schema = 1\nextends = 'llama'\nclasses = ['Seeing']\n[drop]\n'vision_tower.*' = {}";
    base.config["architectures"] = json!(["Seeing"]);
    for tower in ["model.vision_tower.vision_model", "model.vision_tower"] {
        let adapter = TinyAdapter::new()
            .with(&format!("{tower}.{MODULE}.lora_A.weight"), &[RANK, 8])
            .with(&format!("{tower}.{MODULE}.lora_B.weight"), &[8, RANK]);
        let workspace = adapter.workspace();
        workspace.save("model", &base);
        workspace.write("arch/seeing.toml", rules);
        workspace
            .run(&format!("{MERGE} --arch-dir arch"))
            .succeeds();
        let export = workspace.run(&format!("{EXPORT} --arch-dir arch"));
        export.succeeds().says(&[tower, "left out"]);
    }
}

#[test]
fn the_adapters_template_wins_and_the_bases_fills_in() {
    let workspace = TinyAdapter::new().workspace();
    let keys = || {
        (workspace.run(&format!("{MERGE} --vocab-only"))).succeeds();
        workspace.inspect("out.gguf")["metadata"].take()
    };
    let (template, eos) = ("tokenizer.chat_template", "tokenizer.ggml.eos_token_id");
    let before = keys();
    let mut settings = json!({"eos_token": "<|im_start|>"});
    workspace.write("tune/tokenizer_config.json", settings.to_string());
    let after = keys();
    assert_ne!(after[eos], before[eos]);
    assert!(before[template].is_string() && after[template] == before[template]);

    workspace.write("model/chat_template.jinja", "the base's");
    assert_eq!(keys()[template], "the base's");
    settings["chat_template"] = json!("the adapter's");
    workspace.write("tune/tokenizer_config.json", settings.to_string());
    assert_eq!(keys()[template], "the adapter's");
}

#[test]
fn the_adapters_sentence_transformers_modules_count() {
    let workspace = TinyAdapter::new().workspace();
    let pooling = || {
        (workspace.run(&format!("{MERGE} --vocab-only"))).succeeds();
        workspace.inspect("out.gguf")["metadata"]["llama.pooling_type"].take()
    };
    let save = |folder: &str, module: &str, mode: &str| {
        let modules = json!([
            {"path": "", "type": "sentence_transformers.models.Transformer"},
            {"path": module, "type": "sentence_transformers.models.Pooling"},
        ]);
        workspace.write(&format!("{folder}/modules.json"), modules.to_string());
        let config = json!({ mode: true }).to_string();
        workspace.write(&format!("{folder}/{module}/config.json"), config);
    };
    save("model", "1_Pooling", "pooling_mode_mean_tokens");
    assert_eq!(pooling(), 1);
    save("tune", "1_Pooling", "pooling_mode_lasttoken");
    assert_eq!(pooling(), 3);
    std::fs::remove_file(workspace.path("model/modules.json")).unwrap();
    assert_eq!(pooling(), 3);
}

#[test]
fn an_export_has_the_factors_alone() {
    let workspace = TinyAdapter::new().workspace();
    (workspace.run("--model tune --lora-only --outtype f16")).succeeds();
    let tensors = workspace.tensors("model-tune-LoRA-F16.gguf");
    let found = tensors
        .iter()
        .map(|(name, t)| format!("{name} {} {:?}", t.ty, t.shape));
    let wanted = [
        "blk.1.attn_q.weight.lora_a F16 [64, 4]",
        "blk.1.attn_q.weight.lora_b F16 [4, 64]",
    ];
    assert_eq!(Vec::from_iter(found), wanted);
    (workspace.run(&format!("{EXPORT} --outtype Q4_K_M"))).fails(&["f32, f16 and bf16"]);
    (workspace.run(&format!("{EXPORT} --split-max-tensors 1"))).fails(&["from one file"]);
    let workspace = TinyAdapter::new()
        .with("model.norm.weight", &[64])
        .workspace();
    (workspace.run(EXPORT)).fails(&["cannot hold whole weights", "model.norm.weight"]);
}

#[test]
fn the_output_cannot_replace_the_adapter() {
    let workspace = TinyAdapter::new().workspace();
    let before = workspace.read("tune/adapter_model.safetensors");
    for line in [MERGE, EXPORT] {
        (workspace.run(&line.replace("out.gguf", "tune/adapter_model.safetensors"))).exits(1);
    }
    assert!(workspace.read("tune/adapter_model.safetensors") == before);
}
