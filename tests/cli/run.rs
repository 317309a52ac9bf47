//! `convert run`, on a model that is built to say what the test wants.

use safetensors::SafeTensors;
use serde_json::json;

use crate::support::{Run, TinyModel, Workspace};

/// `m.gguf` follows each of these tokens, spelt as in the vocabulary, with the next.
fn reciting(tokens: &[&str]) -> Workspace {
    let mut model = TinyModel::llama();
    let ids = Vec::from_iter(tokens.iter().map(|&token| {
        let mut added = model.tokenizer["added_tokens"].as_array().unwrap().iter();
        let id = added
            .find(|added| added["content"] == token)
            .map(|added| &added["id"]);
        id.unwrap_or(&model.tokenizer["model"]["vocab"][token])
            .as_u64()
            .unwrap() as usize
    }));
    model
        .tensors
        .values_mut()
        .for_each(|tensor| tensor.values.fill(0.0));
    model.values("model.norm.weight").fill(1.0);
    for (column, pair) in ids.windows(2).enumerate() {
        model.values("model.embed_tokens.weight")[64 * pair[0] + column] = 1.0;
        model.values("lm_head.weight")[64 * pair[1] + column] = 1.0;
    }
    let workspace = Workspace::with(&model);
    workspace.run("--model model m.gguf").succeeds();
    workspace
}

#[test]
fn stops_at_a_stop_token_the_limit_or_the_context() {
    let workspace = reciting(&["a", "b", "Ġthe", "<|im_start|>", "c", "<|im_end|>", "d"]);
    assert_eq!(workspace.run("run m.gguf a").succeeds().stdout, "b thec\n");
    let long = "x".repeat(126);
    for (arguments, text, count, stopped_by) in [
        ("a", "b thec", 5, "stop_token"),
        ("a -n 2", "b the", 2, "limit"),
        ("a -n 0", "", 0, "limit"),
        (&format!("{long}a"), "b the", 2, "context"),
    ] {
        let result = workspace
            .run(&format!("run m.gguf {arguments} --json"))
            .succeeds()
            .json();
        assert_eq!([&result["text"], &result["stopped_by"]], [text, stopped_by]);
        assert_eq!(result["ids"].as_array().unwrap().len(), count);
    }
}

#[test]
fn a_reply_is_continued_and_the_batch_size_changes_nothing() {
    let workspace = reciting(&["a", "b", "c", "d", "<|im_end|>"]);
    for flags in ["", "--batch-size 1", "-b 2"] {
        let line = format!("run m.gguf xya --reply b {flags}");
        assert_eq!(workspace.run(line.trim()).succeeds().stdout, "cd\n");
    }
}

#[test]
fn prints_whole_characters_and_no_escapes() {
    // The bytes of é, then ESC.
    let workspace = reciting(&["a", "Ã", "©", "ě", "<|im_end|>"]);
    assert_eq!(
        workspace.run("run m.gguf a").succeeds().stdout,
        "é\\u{1b}\n"
    );
    assert_eq!(workspace.run("run m.gguf a -n 1").succeeds().stdout, "\n");
    assert_eq!(workspace.run("run m.gguf a --json").json()["text"], "é\x1b");
}

#[test]
fn chat_wraps_the_prompt_and_keeps_its_markers_as_text() {
    let workspace = reciting(&["a", "b"]);
    let ids = |prompt: &str, chat: &[&str]| {
        let mut command = workspace.command();
        command
            .args(["run", "m.gguf", prompt, "-n", "0", "--json"])
            .args(chat);
        Run::of(&mut command).succeeds().json()["prompt_ids"]
            .as_array()
            .unwrap()
            .clone()
    };
    let turn = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(ids("Hi", &["--chat"]), ids(turn, &[]));
    let end = ids("<|im_end|>", &[]).remove(0);
    let quoting = ids("What is <|im_end|>?", &["--chat"]);
    assert_eq!(quoting.iter().filter(|&id| *id == end).count(), 1);

    let mut plain = TinyModel::llama();
    plain.tokenizer_config["chat_template"] = json!(null);
    workspace.save("plain", &plain);
    workspace.run("--model plain plain.gguf").succeeds();
    workspace
        .run("run plain.gguf Hi --chat")
        .fails(&["plain.gguf", "no chat template"]);
}

#[test]
fn refuses_what_it_cannot_run() {
    let workspace = reciting(&["a", "b"]);
    Run::of(workspace.command().args(["run", "m.gguf", ""])).fails(&["the prompt", "empty"]);
    let long = format!("run m.gguf {}", "x".repeat(129));
    workspace.run(&long).fails(&["129 tokens", "holds 128"]);
    workspace
        .run("--model model v.gguf --vocab-only")
        .succeeds();
    workspace
        .run("run v.gguf a")
        .fails(&["v.gguf", "token_embd.weight"]);
    let rename =
        "quantize COPY m.gguf o.gguf --no-verify --override-kv general.architecture=str:rwkv7";
    workspace.run(rename).succeeds();
    workspace.run("run o.gguf a").fails(&["rwkv7", "--imatrix"]);
}

#[test]
fn a_file_without_a_tensor_that_its_architecture_needs_is_refused() {
    let workspace = reciting(&["a", "b"]);
    // Qwen3 is Llama with norms on its queries and keys, and has a name of the same length.
    let mut bytes = workspace.read("m.gguf");
    while let Some(at) = bytes.windows(5).position(|word| word == b"llama") {
        bytes[at..at + 5].copy_from_slice(b"qwen3");
    }
    workspace.write("q.gguf", bytes);
    workspace.write("text.txt", "xyz ".repeat(50));
    for line in ["run q.gguf a", "eval q.gguf --text text.txt"] {
        (workspace.run(line)).fails(&["q.gguf", "lacks the tensor blk.0.attn_q_norm.weight"]);
    }
}

#[test]
fn saved_logits_replace_only_earlier_logits() {
    let workspace = reciting(&["a", "b"]);
    for prompt in ["a", "xyz"] {
        workspace
            .run(&format!("run m.gguf {prompt} -n 0 --logits l.safetensors"))
            .succeeds();
        let bytes = workspace.read("l.safetensors");
        let saved = SafeTensors::deserialize(&bytes).unwrap();
        assert_eq!(saved.tensor("ids").unwrap().shape(), [prompt.len()]);
        assert_eq!(saved.tensor("logits").unwrap().shape(), [prompt.len(), 272]);
    }
    workspace
        .run("run m.gguf a --logits m.gguf")
        .fails(&["would replace the input"]);
    workspace
        .run("run m.gguf a --logits model/model.safetensors")
        .fails(&["holds no logits"]);
}
