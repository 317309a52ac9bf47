//! JSONL, the built-in text and held-back text. The oracle judges the ids and the figures.

use serde_json::{Value, json};

use crate::support::{Run, TinyModel, Workspace};

const CHAT: &str = r#"{"messages": [{"role": "user", "content": "Who keeps the light?"}, {"role": "assistant", "content": "She does."}]}"#;
const RENDERED: &str = "<|im_start|>user\nWho keeps the light?<|im_end|>\n<|im_start|>assistant\nShe does.<|im_end|>\n";
const REFUSES_SYSTEM: &str = "{% for m in messages %}{{ raise_exception('no system') if m.role == 'system' }}\
    <|im_start|>{{ m.content }}{% endfor %}";

fn workspace(template: Option<Value>) -> Workspace {
    let mut model = TinyModel::llama_sized(32, 1);
    model.config["max_position_embeddings"] = json!(16);
    if let Some(template) = template {
        model.tokenizer_config["chat_template"] = template;
    }
    let workspace = Workspace::with(&model);
    workspace.run("--model model m.gguf --no-verify").succeeds();
    workspace
}

fn print(workspace: &Workspace, name: &str, content: impl AsRef<[u8]>) -> Run {
    workspace.write(name, content);
    workspace.run(&format!("imatrix m.gguf --print-text --text {name}"))
}

#[test]
fn records_are_read_however_they_are_saved_and_named() {
    let workspace = workspace(None);
    let share_gpt = r#"{"conversations": [{"from": "Human", "value": "Who keeps the light?"}, {"from": "gpt", "value": "She does."}]}"#;
    let pair = r#"{"prompt": "Who keeps the light?", "completion": "She does.", "id": 4}"#;
    let alpaca = r#"{"instruction": "Who keeps the light?", "input": "", "output": "She does."}"#;
    let records = [CHAT, share_gpt, r#"{"text": "Dusk."}"#, pair, alpaca];
    let windows = format!("\u{feff}\r\n{}\r\n\r\n", records.join("\r\n \r\n"));
    for (name, content) in [
        ("a.jsonl", records.join("\n").into_bytes()),
        ("a.txt", windows.clone().into_bytes()),
        (
            "wide",
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        (
            "array.txt",
            format!("[\n{}\n]\n", records.join(",\n")).into(),
        ),
    ] {
        let printed = print(&workspace, name, content).succeeds().stdout;
        assert_eq!(
            printed,
            format!("{0}Dusk.\n\n{0}\n", RENDERED.repeat(2)),
            "{name}"
        );
    }
    let other = "{\"body\": \"Ships passed at midnight.\"}\n".repeat(3);
    (print(&workspace, "other.txt", &other).succeeds()).says(&["looks like JSON", "as plain text"]);
    print(&workspace, "other.jsonl", &other).fails(&["other.jsonl, line 1", "`body`"]);
    let log = other.replace("body", "prompt");
    (print(&workspace, "log.txt", &log).succeeds()).says(&["as plain text"]);
}

#[test]
fn a_prompts_input_is_kept_once() {
    let workspace = workspace(None);
    for prompt in ["Sum up.", "Sum up.\n\nA long tale."] {
        let record = json!({"prompt": prompt, "input": "A long tale.", "response": "Done."});
        (print(&workspace, "a.jsonl", record.to_string()).succeeds())
            .prints(&["user\nSum up.\n\nA long tale.<|im_end|>"]);
    }
}

#[test]
fn the_order_of_two_texts_makes_no_difference() {
    let workspace = workspace(None);
    workspace.write("a.txt", "Ships passed the tower at midnight. ".repeat(60));
    workspace.write("b.txt", "for (k = 0; k < 9; k++) { x[k] = 7; } ".repeat(60));
    let [one, other] = ["a.txt --calibrate b.txt", "b.txt --calibrate a.txt"].map(|texts| {
        let line = format!("quantize Q4_0 m.gguf q.gguf --calibrate {texts} --chunks 32");
        (workspace.run(&line).succeeds()).prints(&["held-back tokens of a.txt and b.txt"]);
        let matrix = &workspace.tensors("q.gguf")["blk.0.ffn_down.weight"];
        matrix.bytes.clone()
    });
    assert!(one == other);
    let slip = workspace.run("quantize Q4_0 m.gguf --calibrate a.txt b.txt");
    slip.fails(&["b.txt", "named as the output", "a flag of its own"]);
}

#[test]
fn bad_input_is_named() {
    let workspace = workspace(Some(json!(REFUSES_SYSTEM)));
    for (line, cause) in [
        (r#"{"text": "cut"#, "not valid JSON"),
        (r#"{"messages": ["#, "not valid JSON"),
        ("{'text': 'Python'}", "at column 2"),
        (r#"{"text": 3}"#, "`text` is not a string"),
        (r#"{"messages": []}"#, "no messages"),
        (
            r#"{"messages": [{"role": "user"}]}"#,
            "message 1: it has no `content`",
        ),
        (
            r#"{"messages": [{"role": "system", "content": "a"}]}"#,
            "rejects it",
        ),
    ] {
        for (before, number) in [(format!("{CHAT}\n\n"), 3), (String::new(), 1)] {
            let run = print(
                &workspace,
                "a.txt",
                format!("{before}{line}\n{CHAT}\n{CHAT}\n"),
            );
            run.fails(&[&format!("a.txt, line {number}:"), cause]);
        }
    }
    let latin1 = [CHAT.as_bytes(), b"\n{\"text\": \"caf\xe9\"}"].concat();
    for (content, cause) in [
        (&*latin1, "line 2: not valid UTF-8"),
        (format!("[{CHAT},\n7]").as_bytes(), "item 2 (line 2)"),
        (format!("[{CHAT}").as_bytes(), "not closed"),
        (b"[]", "holds no text"),
        (
            b"{\"text\": \"x\"}",
            "only 2 tokens, and one chunk takes 16",
        ),
        (b"PAR1\x15\0", "Export it as JSONL"),
        (b"\x1f\x8b\x08\0", "a gzip file"),
        (b"{\0}\0", "save it as UTF-8"),
    ] {
        print(&workspace, "a.json", content).fails(&[cause]);
    }
    (workspace.run("imatrix m.gguf -c 17")).fails(&["holds 16 tokens", "--chunk-len 16"]);
}

#[test]
fn nothing_is_left_out_in_silence() {
    let call = json!({"name": "tide", "arguments": {"port": "Brest"}});
    let record = json!({"tools": [{"name": "tide"}], "messages": [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "When?"}]},
        {"role": "assistant", "content": null, "thinking": "Ask.", "tool_calls": [call]},
    ]});
    let content = format!("{CHAT}\n{record}\n{record}");
    print(&workspace(None), "a.jsonl", &content)
        .succeeds()
        .says(&[
            "a.jsonl, line 2 and 1 more",
            "leaves out the tools",
            "leaves out the tool calls",
            "leaves out reasoning",
            "such as pictures",
        ]);
    (print(&workspace(Some(Value::Null)), "a.jsonl", &content).succeeds())
        .says(&["no chat template"])
        .prints(&["User: When?\nAssistant: Ask.", r#"{"port": "Brest"}"#]);
}

#[test]
fn the_built_in_conversations_are_fitted_to_a_simple_template() {
    let run =
        workspace(Some(json!(REFUSES_SYSTEM))).run("imatrix m.gguf --print-text --chunks 600");
    let run = run
        .succeeds()
        .prints(&["<|im_start|><tools>", "<tool_call>", "<think>"]);
    assert_eq!(run.stderr, "");
}

#[test]
fn only_the_start_of_a_long_file_of_records_is_read() {
    let workspace = workspace(None);
    let start = format!("{CHAT}\n").repeat(10_000);
    workspace.write_sparse("long.jsonl", start.as_bytes(), 300 << 20);
    let run = workspace.run("imatrix m.gguf --text long.jsonl --chunks 3 -c 8");
    run.succeeds().prints(&["3 chunks of 8"]);
}

#[test]
fn text_is_held_back_only_if_it_can_be_spared() {
    let workspace = workspace(None);
    let calibrate = |chunks: usize, flags: &str| {
        workspace.write("t.txt", &"bcfgjklmopquvwxyz".repeat(chunks)[..16 * chunks]);
        let line = format!("quantize Q4_0 m.gguf q.gguf --calibrate t.txt {flags}");
        let run = workspace.run(&format!("{line} --json")).succeeds();
        let held = &run.json()["outputs"][0]["held_back"];
        let keys = &workspace.inspect("q.gguf")["metadata"];
        let used = keys["quantize.calibration.token_count"].as_u64().unwrap() / 16;
        let is_own = held["texts"] == json!(["t.txt"]);
        assert_eq!(is_own, !run.stderr.contains("no text is left"));
        assert!(is_own || held["texts"] == json!(["the built-in test text"]));
        (used, held["chunks"].as_u64().filter(|_| is_own))
    };
    assert_eq!(calibrate(1, ""), (1, None));
    assert_eq!(calibrate(5, "--chunks 5"), (5, None));
    assert_eq!(calibrate(7, "--chunks 5"), (5, Some(2)));
    assert_eq!(calibrate(20, "--chunks 5"), (5, Some(4)));
    // Past 16,384 tokens there is plenty.
    assert_eq!(calibrate(1030, ""), (1026, Some(4)));

    let line = "quantize Q4_0,Q8_0 m.gguf --calibrate t.txt --chunks 2 --split-max-tensors 6";
    let run = workspace.run(line).succeeds();
    assert_eq!(
        run.stdout
            .matches("on 14 held-back tokens of t.txt: KL divergence")
            .count(),
        2
    );
    let run = workspace.run(&format!("{line} --only-split 2")).succeeds();
    assert!(
        !run.says(&["cannot be run alone"])
            .stdout
            .contains("held-back")
    );
}
