//! `convert imatrix`. The oracle judges its values.

use serde_json::json;

use crate::support::{TinyModel, Workspace};

/// With chunks of 8 tokens, `m.gguf`, and `texts/t.txt`, which has more than one batch of them.
fn workspace(mut model: TinyModel) -> Workspace {
    model.config["max_position_embeddings"] = json!(8);
    let workspace = Workspace::with(&model);
    workspace.run("--model model m.gguf --no-verify").succeeds();
    workspace.write("texts/t.txt", String::from_iter('!'..='z'));
    workspace
}

#[test]
fn counts_each_experts_tokens_and_serves_a_quantization() {
    let mut model = TinyModel::sarvam();
    model.values("model.layers.1.mlp.gate.expert_bias")[3] = -8.0;
    let workspace = workspace(model);
    let run = workspace
        .run("imatrix m.gguf --text texts/t.txt --chunks 9")
        .succeeds();
    run.says(&["will take about", "received no tokens"])
        .prints(&["9 chunks of 8"]);
    let keys = &workspace.inspect("imatrix.gguf")["metadata"];
    assert_eq!(keys["imatrix.datasets"], json!(["t.txt"]));
    assert_eq!(
        [&keys["imatrix.chunk_count"], &keys["imatrix.chunk_size"]],
        [9, 8]
    );
    let tensors = workspace.tensors("imatrix.gguf");
    assert_eq!(tensors["blk.0.ffn_up.weight.counts"].floats(), [72.0]);
    assert_eq!(tensors["blk.1.ffn_down_exps.weight.in_sum2"].shape, [32, 4]);
    let counts = tensors["blk.1.ffn_down_exps.weight.counts"].floats();
    assert_eq!((counts.iter().sum::<f32>(), counts[3]), (2.0 * 72.0, 0.0));

    workspace
        .run("imatrix model --text texts/t.txt --chunks 9 -o s.gguf --threads 3")
        .succeeds();
    assert_eq!(workspace.read("s.gguf"), workspace.read("imatrix.gguf"));
    let quantized = workspace
        .run("quantize Q4_0 m.gguf q.gguf --imatrix s.gguf")
        .succeeds();
    assert!(!quantized.stderr.contains("no entry"));
}

#[test]
fn needs_no_text_and_replaces_no_input() {
    let workspace = workspace(TinyModel::llama_sized(32, 1));
    let result = workspace
        .run("imatrix m.gguf --chunks 2 --json")
        .succeeds()
        .json();
    assert_eq!([&result["entries"], &result["chunks"]], [7, 2]);
    for output in ["m.gguf", "texts/t.txt"] {
        let line = format!("imatrix m.gguf --text texts/t.txt -o {output}");
        workspace.run(&line).fails(&["would replace the input"]);
    }
    workspace
        .run("imatrix model -o m.gguf")
        .fails(&["is not an importance matrix"]);
    workspace
        .run("imatrix model -o model/config.json")
        .fails(&["not a GGUF file"]);
    workspace.write("empty.txt", "");
    workspace
        .run("imatrix model --text empty.txt -o new.gguf")
        .fails(&["empty.txt", "no text"]);
    assert!(!workspace.path("new.gguf").exists());
}
