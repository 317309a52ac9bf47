//! `convert tokenize`.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Run, TinyModel, Workspace};

const TEXT: &str = "the naïve 中文\r\n  -12 ";

fn converted(model: &TinyModel) -> Workspace {
    let workspace = Workspace::with(model);
    workspace
        .run("--model model m.gguf --vocab-only")
        .succeeds();
    workspace
}

fn tokenize(workspace: &Workspace, arguments: &[&str]) -> Run {
    Run::of(
        workspace
            .command()
            .args(["tokenize", "m.gguf"])
            .args(arguments),
    )
}

fn ids(run: Run) -> Vec<u32> {
    let stdout = run.succeeds().stdout;
    stdout
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .collect()
}

fn source(model: &TinyModel) -> tokenizers::Tokenizer {
    model.tokenizer.to_string().parse().unwrap()
}

#[test]
fn encodes_as_the_source_does_and_decodes_exactly() {
    let model = TinyModel::llama();
    let workspace = converted(&model);
    let run = tokenize(&workspace, &[TEXT, "--no-add-special"]);
    let printed = run.stdout.clone();
    assert_eq!(
        ids(run),
        source(&model).encode(TEXT, false).unwrap().get_ids()
    );
    assert_eq!(tokenize(&workspace, &["--decode", &printed]).stdout, TEXT);
}

#[test]
fn an_argument_a_file_and_standard_input_agree() {
    let workspace = converted(&TinyModel::llama());
    let expected = ids(tokenize(&workspace, &[TEXT]));
    let marked = format!("\u{FEFF}{TEXT}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [TEXT.as_bytes(), marked.as_bytes(), &utf16] {
        workspace.write("text", bytes);
        assert_eq!(ids(tokenize(&workspace, &["--file", "text"])), expected);
        let mut command = workspace.command();
        command.stdin(File::open(workspace.path("text")).unwrap());
        assert_eq!(ids(Run::of(command.args(["tokenize", "m.gguf"]))), expected);
    }
}

#[test]
fn special_tokens_are_added_and_parsed_unless_switched_off() {
    let mut model = TinyModel::llama();
    model.tokenizer_config["add_bos_token"] = json!(true);
    let (workspace, source) = (converted(&model), source(&model));
    let tokens = ["<|endoftext|>", "a", "<|im_end|>"];
    let [bos, a, end] = tokens.map(|token| source.token_to_id(token).unwrap());
    assert_eq!(
        tokenize(&workspace, &["a<|im_end|>", "--json"]).json(),
        json!({"ids": [bos, a, end], "tokens": tokens, "text": tokens.concat(), "stop_ids": [bos, end]})
    );
    assert_eq!(
        ids(tokenize(&workspace, &["a<|im_end|>", "--no-add-special"])),
        [a, end]
    );
    let as_text = ids(tokenize(&workspace, &["a<|im_end|>", "--no-parse-special"]));
    assert!(as_text.starts_with(&[bos, a]) && !as_text.contains(&end));

    let list = format!("[{bos}, {a}, {end}]");
    let hidden = tokenize(&workspace, &["--decode", &list, "--no-parse-special"]);
    assert_eq!(hidden.stdout, "a");
}

#[test]
fn json_lines_gives_one_result_for_each_line() {
    let workspace = converted(&TinyModel::llama());
    let results = |arguments: &[&str]| -> Vec<Value> {
        let stdout = tokenize(&workspace, arguments).succeeds().stdout;
        stdout.lines().map(|line| line.parse().unwrap()).collect()
    };
    let each = [TEXT, ""].map(|text| tokenize(&workspace, &[text, "--json"]).json());
    workspace.write("texts", format!("{}\r\n\r\n\"\"\r\n", json!(TEXT)));
    assert_eq!(results(&["--json-lines", "--file", "texts"]), each);
    let arrays = format!("{}\n{}", each[0]["ids"], each[1]["ids"]);
    assert_eq!(results(&["--json-lines", "--decode", &arrays]), each);
}

#[test]
fn bad_input_is_refused_with_its_place() {
    let workspace = converted(&TinyModel::llama());
    workspace.write("latin1", b"caf\xE9");
    workspace.write("long", vec![b'a'; (16 << 20) + 1]);
    workspace.write("lines", "\"fine\"\nbare words\n");
    for (line, parts) in [
        ("--file absent", ["absent", "cannot open"]),
        ("--file latin1", ["latin1", "not valid UTF-8"]),
        ("--file long", ["long", "16 MiB"]),
        (
            "--file lines --json-lines",
            ["lines, line 2", "JSON string"],
        ),
        (
            "--decode [1,two]",
            ["the argument", "\"two\" is not a token id"],
        ),
        ("--decode 1,99999", ["the argument", "no token 99999"]),
    ] {
        let run = workspace
            .run(&format!("tokenize m.gguf {line}"))
            .fails(&parts);
        assert_eq!(run.stdout, "");
    }
    workspace.run("tokenize m.gguf text --file lines").exits(2);
}

#[test]
fn a_tokenizer_that_is_not_modelled_gives_no_ids() {
    let workspace = Workspace::with(&TinyModel::llama());
    let line = "--model model m.gguf --vocab-only --pre mmbert";
    workspace.run(line).succeeds();
    tokenize(&workspace, &["a"]).fails(&["m.gguf", "not modelled", "llama-tokenize"]);
}
