//! What release 17aed80 offered, and what users stored with it. See `tests/compatibility/README.md`.

#[path = "../compatibility/tour.rs"]
#[expect(dead_code, reason = "its main function")]
mod example;

use std::fs;
use std::path::Path;

use hf2gguf::{ErrorKind, Gguf, Options};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Run, Workspace};

/// With a copy of the stored files.
fn workspace() -> Workspace {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let to = to.join(entry.file_name());
            match entry.path().is_dir() {
                true => copy(&entry.path(), &to),
                false => drop(fs::copy(entry.path(), to).unwrap()),
            }
        }
    }
    let workspace = Workspace::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/files");
    copy(&stored, &workspace.path(""));
    workspace
}

#[derive(Deserialize)]
struct Record {
    line: String,
    status: i32,
    /// Each is a path, in which `*` stands for an item of a list, then a space and a kind.
    #[serde(default)]
    fields: Vec<String>,
    /// A file, and the hash of its tensors.
    tensors: Option<(String, String)>,
}

fn has_field(value: &Value, path: &[&str], kind: &str) -> bool {
    match (path, value) {
        (["*", rest @ ..], Value::Array(items)) => items.iter().any(|v| has_field(v, rest, kind)),
        ([name, rest @ ..], _) => has_field(&value[name], rest, kind),
        ([], Value::Null) => false,
        ([], Value::Bool(_)) => kind == "bool",
        ([], Value::Number(_)) => kind == "number",
        ([], Value::String(_)) => kind == "string",
        ([], Value::Array(_)) => kind == "list",
        ([], Value::Object(_)) => kind == "object",
    }
}

fn tensor_digest(workspace: &Workspace, file: &str) -> String {
    let mut tensors = workspace.tensors(file);
    tensors.sort_keys();
    let mut hasher = Sha256::new();
    for (name, tensor) in tensors {
        hasher.update(name + &tensor.ty);
        hasher.update(tensor.bytes);
    }
    hex::encode(hasher.finalize())
}

/// The hashes also show that the types file and both importance matrices are read whole.
#[test]
fn commands_keep_their_flags_json_fields_and_tensors() {
    let records = include_str!("../compatibility/commands.json");
    let workspace = workspace();
    for record in serde_json::from_str::<Vec<Record>>(records).unwrap() {
        let (line, run) = (&record.line, workspace.run(&record.line));
        assert_eq!(run.status, Some(record.status), "{line}\n{}", run.stderr);
        let printed = if record.fields.is_empty() {
            Value::Null
        } else {
            run.json()
        };
        for field in &record.fields {
            let (path, kind) = field.split_once(' ').unwrap();
            let path = Vec::from_iter(path.split('/').skip(1));
            assert!(has_field(&printed, &path, kind), "{line}: no {field}");
        }
        if let Some((file, digest)) = record.tensors {
            assert_eq!(tensor_digest(&workspace, &file), digest, "{line}");
        }
    }
}

#[test]
fn every_built_in_name_can_be_extended_and_each_of_its_entries_removed() {
    let workspace = Workspace::new();
    let mut names = Vec::new();
    for row in include_str!("../compatibility/arch_entries.txt").lines() {
        let (name, entries) = row.split_once(' ').unwrap();
        let entries = json!(Vec::from_iter(entries.split(' ')));
        let file = format!("schema = 1\nextends = '{name}'\nclasses = ['My']\nremove = {entries}");
        workspace.write(&format!("archs/my_{name}.toml"), file);
        names.push(json!(format!("my_{name}")));
    }
    let listed = workspace
        .run("archs --arch-dir archs --json")
        .succeeds()
        .json();
    let listed = listed.as_array().unwrap();
    names.retain(|name| !listed.iter().any(|family| family["name"] == *name));
    assert!(names.is_empty(), "not listed: {names:?}");
}

#[test]
fn a_users_architecture_file_still_adds_replaces_and_removes() {
    let workspace = workspace();
    workspace.run("--model model llama.gguf").succeeds();
    let mut config: Value = serde_json::from_slice(&workspace.read("model/config.json")).unwrap();
    config["architectures"] = json!(["OtterForCausalLM"]);
    config["model_type"] = json!("otter");
    // Llama's check of this is among the removed entries.
    config["hidden_act"] = json!("otter_silu");
    workspace.write("model/config.json", config.to_string());
    let run = workspace.run("--model model otter.gguf --arch-dir archs");
    run.succeeds().says(&["an otter sees 32 tokens"]);

    let keys = &workspace.inspect("otter.gguf")["metadata"];
    assert_eq!(keys["llama.context_length"], 32);
    assert_eq!(keys["llama.otter.paws"], json!([4, 4]));
    assert_eq!(keys["llama.rope.dimension_count"], Value::Null);
    let (llama, otter) = (
        workspace.tensors("llama.gguf"),
        workspace.tensors("otter.gguf"),
    );
    assert!(llama.keys().eq(otter.keys()));
    for (name, tensor) in &otter {
        assert_eq!(*tensor != llama[name], name.contains("attn_q"), "{name}");
    }
}

#[test]
fn a_hash_table_still_names_the_pre_tokenizer() {
    let workspace = workspace();
    let mut command = workspace.command();
    command.args(["--model", "model", "out.gguf"]);
    let run = Run::of(command.env("HF2GGUF_CONFIG_DIR", "config"));
    run.succeeds().says(&["found by its hash"]);
    let keys = &workspace.inspect("out.gguf")["metadata"];
    assert_eq!(keys["tokenizer.ggml.pre"], "phi-2");
}

#[test]
fn a_calibrated_file_still_passes_and_is_copied_whole() {
    let workspace = workspace();
    let verified = workspace.run("verify calibrated.gguf --model model --json");
    let verified = verified.succeeds().json();
    assert_eq!(verified["tensors"].as_array().unwrap().len(), 20);

    workspace
        .run("quantize COPY calibrated.gguf copy.gguf")
        .succeeds();
    assert!(workspace.tensors("copy.gguf") == workspace.tensors("calibrated.gguf"));
    let [stored, copy] =
        ["calibrated.gguf", "copy.gguf"].map(|f| workspace.inspect(f)["metadata"].take());
    assert_eq!(stored["quantize.calibration.token_count"], 128);
    assert_eq!(copy, stored);
}

#[test]
fn a_stored_modelfile_and_types_file_are_known_as_ours_and_replaced() {
    let workspace = workspace();
    let stored = String::from_utf8(workspace.read("calibrated.Modelfile")).unwrap();
    let first_line = stored.lines().next().unwrap();
    workspace.write(
        "calibrated.Modelfile",
        format!("{first_line}\nFROM outdated\n"),
    );
    workspace
        .run("--model model calibrated.gguf --outtype Q4_0 --modelfile")
        .succeeds();
    let written = String::from_utf8(workspace.read("calibrated.Modelfile")).unwrap();
    assert!(written.contains("FROM \"./calibrated.gguf\""), "{written}");

    let stored = workspace.read("sized.types.txt");
    workspace
        .run("--model model sized.gguf --target-bpw 8 --chunks 1")
        .succeeds();
    assert_ne!(workspace.read("sized.types.txt"), stored);
}

#[test]
fn the_library_example_still_compiles_and_runs() {
    let workspace = workspace();
    let description = example::tour(&workspace.path("model"), &workspace.path("")).unwrap();
    let ending = "llama, 20 tensors\n[39, 68, 75, 75, 78, 11, 220, 86, 78, 81, 75, 67]";
    assert!(description.ends_with(ending), "{description}");
}

#[test]
fn the_library_items_that_the_example_leaves_out_still_work() {
    let workspace = workspace();
    let options = Options::default()
        .threads(1)
        .imatrix(workspace.path("imatrix.gguf"));
    let (source, output) = (workspace.path("model"), workspace.path("out.gguf"));
    let report: hf2gguf::Report = hf2gguf::convert(&source, &output, "Q4_0", &options).unwrap();
    assert!(!report.notes().is_empty());
    let refusal = hf2gguf::convert(&source, &output, "Q4_0", &options.clone().revision("main"));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Refused);
    let missing = Gguf::open(workspace.path("none.gguf")).unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::Io(std::io::ErrorKind::NotFound));

    let file = Gguf::open(workspace.path("calibrated.gguf")).unwrap();
    assert!(file.keys().any(|key| key == "quantize.calibration.method"));
    assert_eq!(file.integer("llama.block_count"), Some(2));
    assert_eq!(file.float("llama.rope.freq_base"), Some(10000.0));
    let is_query = |tensor: &hf2gguf::Tensor| tensor.name() == "blk.0.attn_q.weight";
    let query = file.tensors().find(is_query).unwrap();
    assert_eq!((query.type_name(), query.shape()), ("Q4_0", vec![32, 32]));
    let tokenizer: hf2gguf::Tokenizer = file.tokenizer().unwrap();
    let ids = tokenizer.encode_plain("<|end|>").unwrap();
    assert_eq!(
        (ids.len(), tokenizer.decode(&ids).unwrap()),
        (7, b"<|end|>".into())
    );
}
