//! Users' architecture files.

use serde_json::json;

use crate::support::{Run, TinyModel, Workspace};

const OTTER: &str = "schema = 1\nextends = 'llama'\nclasses = ['OtterForCausalLM']\n";
const CONVERT: &str = "--model model out.gguf --outtype f32 --arch-dir rules";

fn otter() -> TinyModel {
    let mut model = TinyModel::llama();
    model.config["architectures"] = json!(["OtterForCausalLM"]);
    model.config["model_type"] = json!("otter");
    model
}

fn convert(model: &TinyModel, rules: &str) -> (Workspace, Run) {
    let workspace = Workspace::with(model);
    workspace.write("rules/otter.toml", rules);
    let run = workspace.run(CONVERT);
    (workspace, run)
}

#[test]
fn a_renamed_model_needs_one_small_file() {
    let (workspace, run) = convert(
        &otter(),
        &format!("\u{feff}{}", OTTER.replace('\n', "\r\n")),
    );
    run.succeeds();
    workspace
        .run("archs --arch-dir rules")
        .succeeds()
        .prints(&["OtterForCausalLM", "Qwen3ForCausalLM"]);
    let (llama, _) = convert(&TinyModel::llama(), OTTER);
    assert!(workspace.read("out.gguf") == llama.read("out.gguf"));

    workspace.write("model/otter.toml", OTTER);
    workspace
        .run("--model model")
        .fails(&["OtterForCausalLM is unknown"]);
}

#[test]
fn a_file_can_build_on_the_one_that_it_overrides() {
    let workspace = Workspace::with(&TinyModel::llama());
    let rules = "schema = 1\nextends = 'llama'\nclasses = ['LlamaForCausalLM']\nunproven = 'a trial'\n\
        keys.context_length = 'twice'\nkeys.extra = { value = [1, 2], type = 'i32' }\n\
        values = { twice = '2 * once', once = 'max_position_embeddings' }";
    workspace.write("rules/llama.toml", rules);
    workspace
        .run(CONVERT)
        .succeeds()
        .says(&["not proven", "a trial"]);
    let described = workspace.inspect("out.gguf");
    assert_eq!(described["metadata"]["llama.context_length"], 256);
    assert_eq!(described["metadata_types"]["llama.extra"], "[i32]");
}

#[test]
fn operations_combine() {
    let mut model = otter();
    model.add("a", &[2, 3]);
    model.add("b", &[2, 1]);
    *model.values("a") = vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    *model.values("b") = vec![6.0, 7.0];
    let rules = "[tensors]\n\
        one = { from = ['a', 'b'], shape = '[2, 3], [2, 1]', ops = 'concat(1) | permute(1, 0) | slice(0, 2, 4) | add(1)' }\n\
        two = { from = 'b', shape = '2, 1', ops = 'reshape(2) | pad(0, 3) | stack(x | reshape(2) | sub_mean | pad(0, 3))' }\n\
        three = { values = [0], ops = 'neg_exp' }\n\
        four = { from = 'b', shape = '2, 1', ops = 'pow(2) | mul(x) | add(x) | clamp(0, 300)' }\n\
        five = { values = [0, 1000], ops = 'softplus' }\n\
        six = { values = [0, 2], ops = 'sinusoids(4) | reshape(8)' }";
    let (workspace, run) = convert(&model, &format!("{OTTER}{rules}"));
    run.succeeds();
    let tensors = workspace.tensors("out.gguf");
    assert_eq!(tensors["one"].floats(), [3.0, 6.0, 7.0, 8.0]);
    assert_eq!(tensors["two"].floats(), [6.0, 7.0, 0.0, -0.5, 0.5, 0.0]);
    assert_eq!(tensors["three"].floats(), [-1.0]);
    assert_eq!(tensors["four"].floats(), [222.0, 300.0]);
    assert_eq!(tensors["five"].floats(), [std::f32::consts::LN_2, 1000.0]);
    let waves = [2f64.sin(), 2e-4f64.sin(), 2f64.cos(), 2e-4f64.cos()].map(|v| v as f32);
    let table = [[0.0, 0.0, 1.0, 1.0], waves].concat();
    assert_eq!(tensors["six"].floats(), table);
}

#[test]
fn mistakes_in_a_file_are_named() {
    let norm = "[tensors.x]\nfrom = 'model.norm.weight'\nshape = '64'";
    let cases = [
        ("clases = []".into(), "clases"),
        ("[tensors.x]\nform = 'a'".into(), "form"),
        ("[tensors.x]\nfrom = 'a'".into(), "`from` and `shape`"),
        ("remove = ['nothing']".into(), "nothing"),
        ("keys.novel = 1".into(), "type of novel"),
        ("keys.block_count = 'layer_count'".into(), "layer_count"),
        ("values = { a = 'b', b = 'a' }".into(), "is missing"),
        ("keys.block_count = '1 +'".into(), "1 +"),
        (format!("{norm}\nops = 'reshape(5)'"), "cannot reshape"),
        (format!("{norm}\nops = 'rotary(0)'"), "rotary(0)"),
        (format!("{norm}\nops = 'clamp(1, 0)'"), "lower one first"),
        (format!("{norm}\nops = 'sinusoids(3)'"), "even width"),
        (format!("{norm}\nops = 'mul(x | pad(0, 65))'"), "differ"),
        (format!("{norm}\nops = 'spin'"), "spin"),
        ("tensors.x = { values = [], ops = 'rotary(1)' }".into(), "empty"),
        (
            "[checks.slow]\nnote_if = true\nmessage = '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'".into(),
            "fuel",
        ),
    ];
    for (rules, cause) in cases as [(String, _); _] {
        convert(&otter(), &format!("{OTTER}{rules}"))
            .1
            .fails(&["otter.toml", cause]);
    }
    convert(&otter(), &OTTER.replace("= 1", "= 2\nnew = 0"))
        .1
        .fails(&["schema 2", "Update"]);
    convert(&otter(), &OTTER.replace("llama", "lama"))
        .1
        .fails(&["extends lama"]);
}

/// Built-in files have gained entries since the first release, which such files know nothing of.
#[test]
fn files_written_for_fewer_built_in_entries_still_work() {
    let mut qwen3 = TinyModel::llama();
    qwen3.config["architectures"] = json!(["Qwen3ForCausalLM"]);
    qwen3.config["model_type"] = json!("qwen3");
    qwen3.config["head_dim"] = json!(16);
    for (layer, norm) in [(0, "q"), (0, "k"), (1, "q"), (1, "k")] {
        let name = format!("model.layers.{layer}.self_attn.{norm}_norm.weight");
        qwen3.add(&name, &[16]);
    }
    let first_pooled = "schema = 1\nfiles = { modules = 'none', pooling = 'none' }\n\
        values = { pooling_mode = \"''\", pooling_number = 'none', further_modules = [] }";
    let without_pooling = "schema = 1\nextends = 'qwen3'\nclasses = ['Qwen3ForCausalLM']\n\
        remove = ['modules', 'pooling', 'pooling_mode', 'pooling_number', 'further_modules', \
            'pooling_type', 'card', '_name_or_path']\n\
        values.is_reranker = false\n\
        tensors.'output.weight' = { from = 'lm_head.weight', shape = 'vocab_size, hidden_size' }";
    let (usual, run) = convert(&qwen3, OTTER);
    run.succeeds();
    for (name, rules) in [("pooled", first_pooled), ("qwen3", without_pooling)] {
        let workspace = Workspace::with(&qwen3);
        workspace.write(&format!("rules/{name}.toml"), rules);
        workspace.run(CONVERT).succeeds();
        assert!(
            workspace.read("out.gguf") == usual.read("out.gguf"),
            "{name}"
        );
    }
}
