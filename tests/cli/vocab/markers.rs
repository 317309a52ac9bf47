//! Markers that swallow whitespace, which llama.cpp knows only by the model's name.

use serde_json::json;

use super::fixtures::*;
use crate::support::{TinyModel, Workspace};

fn like_phi3(strips: bool) -> TinyModel {
    let mut model = marked_bpe(true);
    let rows = marked_tokens().len();
    let tokens = model.tokenizer["added_tokens"].as_array_mut().unwrap();
    tokens[2]["rstrip"] = json!(strips);
    for (text, id) in ["<|endoftext|>", "<|user|>", "<|end|>"].iter().zip(rows..) {
        let rstrip = strips && id > rows;
        tokens.push(json!({"id": id, "content": text, "special": true, "rstrip": rstrip}));
    }
    set_rows(&mut model, rows as u64 + 3);
    let template = "{% for m in messages %}<|user|>\n{{ m.content }}<|end|>\n{% endfor %}";
    model.tokenizer_config["chat_template"] = json!(template);
    model
}

#[test]
fn the_name_says_phi3_exactly_when_markers_swallow_whitespace() {
    for (model, folder, name) in [
        (like_phi3(true), "Phi-3-mini", "Phi-3 mini"),
        (like_phi3(true), "phi3-tuned", "phi3 tuned"),
        (like_phi3(true), "my-tune", "my tune (Phi-3)"),
        (like_phi3(false), "Phi3-like", "Phi 3 like"),
        (TinyModel::llama(), "dolphi3-qwen", "dolphi 3 qwen"),
    ] {
        let workspace = Workspace::new();
        workspace.save(folder, &model);
        let run = workspace.run(&format!("--model {folder} out.gguf"));
        run.succeeds().prints(&["token ids", "chat template"]);
        assert_eq!(
            workspace.inspect("out.gguf")["metadata"]["general.name"],
            name
        );
    }
}

#[test]
fn a_name_that_undoes_this_warns_with_a_better_one() {
    let run = Workspace::with(&like_phi3(true))
        .run("--model model out.gguf --override-kv general.name=str:Mine");
    let run = run
        .succeeds()
        .says(&["a chat prompt does not get", "\"Mine (Phi-3)\" mends this"]);
    assert!(!run.stderr.contains("no GGUF file can mend"));
}

#[test]
fn a_chat_prompt_that_no_file_gets_right_warns() {
    let mut model = TinyModel::llama();
    model.tokenizer["added_tokens"][2]["rstrip"] = json!(true);
    Workspace::with(&model).convert_vocabulary().says(&[
        "a chat prompt does not get the source's ids: llama.cpp has other rules for added tokens",
    ]);
}

#[test]
fn a_chat_prompt_that_a_new_file_gets_right_fails() {
    let flag = "--override-kv tokenizer.ggml.add_space_prefix=bool:false";
    Workspace::with(&like_phi3(false))
        .run(&format!("--model model out.gguf {flag}"))
        .fails(&["the chat template check failed: a chat prompt does not get"]);
}
