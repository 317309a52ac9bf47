//! `--modelfile`, and the commands that the summary ends with. The oracle runs both.

use serde_json::json;

use crate::support::{Run, TinyModel, Workspace};

fn with_template(template: &str) -> Workspace {
    let mut model = TinyModel::llama();
    model.tokenizer_config["chat_template"] = json!(template);
    Workspace::with(&model)
}

fn text(workspace: &Workspace, name: &str) -> String {
    String::from_utf8(workspace.read(name)).unwrap()
}

#[test]
fn each_output_gets_a_template_and_stop_tokens() {
    let workspace = Workspace::with(&TinyModel::llama());
    workspace.write(
        "model/generation_config.json",
        r#"{"temperature": 0.6, "top_k": 20}"#,
    );
    let run = workspace
        .run("--model model Out.gguf --modelfile")
        .succeeds();
    assert!(run.stdout.lines().count() + run.stderr.lines().count() < 15);
    run.prints(&[
        "  llama-cli -m Out.gguf\n  ollama create out -f Out.Modelfile\n  ollama run out\n",
    ]);
    let written = text(&workspace, "Out.Modelfile");
    for part in [
        "\nFROM \"./Out.gguf\"\n",
        r#""<|im_end|>\n<|im_start|>assistant\n""#,
        "\nPARAMETER stop \"<|im_end|>\"\n",
        "\nPARAMETER temperature 0.6\nPARAMETER top_k 20\n",
    ] {
        assert!(written.contains(part), "no {part} in {written}");
    }

    let run = workspace.run("quantize Q8_0,Q4_0 Out.gguf --modelfile --json");
    assert_eq!(
        run.succeeds().json()["outputs"][1]["modelfile"],
        "Out-Q4_0.Modelfile"
    );
    let expected = written.replace("Out.gguf", "Out-Q8_0.gguf");
    assert_eq!(text(&workspace, "Out-Q8_0.Modelfile"), expected);
}

#[test]
fn a_models_text_and_a_files_name_stay_text() {
    let workspace = with_template(
        "{% raw %}\"\"\"\nSYSTEM {{ .Tools }}{% endraw %}\
         {% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
    );
    let arguments = ["--model", "model", "~it's $(a).gguf", "--modelfile"];
    let run = Run::of(workspace.command().args(arguments)).succeeds();
    let command = run
        .stdout
        .lines()
        .find(|line| line.contains("ollama create"));
    assert_eq!(
        shlex::split(command.unwrap()).unwrap(),
        ["ollama", "create", "it-s-a", "-f", "~it's $(a).Modelfile"]
    );
    let written = text(&workspace, "~it's $(a).Modelfile");
    assert_eq!(written.matches("\"\"\"").count(), 2);
    assert!(
        written.contains(r#""\x22\x22\x22\nSYSTEM {{ .Tools }}""#),
        "{written}"
    );
}

#[test]
fn a_template_that_cannot_be_followed_gets_a_warning() {
    let line = "--model model out.gguf --modelfile --no-verify";
    let workspace = with_template("{{ messages[-1].content }}");
    workspace.run(line).succeeds().says(&["no TEMPLATE"]);
    assert!(!text(&workspace, "out.Modelfile").contains("TEMPLATE"));

    let numbered = "{% for m in messages %}{{ loop.index }}. {{ m.content }}\n{% endfor %}";
    with_template(numbered)
        .run(line)
        .succeeds()
        .says(&["some prompts will differ"]);
}

#[test]
fn what_ollama_cannot_load_is_refused_and_nothing_is_lost() {
    let workspace = Workspace::with(&TinyModel::llama());
    let run = |flags: &str| workspace.run(&format!("--model model --modelfile {flags}"));
    run("--split-max-tensors 5").fails(&["split model"]);
    run("--override-kv llama.attention.causal=bool:false").fails(&["pooling"]);
    run("--vocab-only").exits(2);
    run("a\u{200b}.gguf").fails(&["cannot hold"]);
    run("--dry-run a.gguf")
        .succeeds()
        .prints(&["would write a.Modelfile"]);
    workspace.write("a.Modelfile", "FROM mine");
    run("a.gguf").fails(&["a.Modelfile", "it exists"]);
    assert_eq!(workspace.files(), ["a.Modelfile"]);
    run("b.gguf").succeeds();
    run("b.gguf").succeeds();
}

#[test]
fn the_closing_command_fits_the_file() {
    let workspace = Workspace::with(&TinyModel::llama());
    for (flags, command) in [
        ("--vocab-only", "llama-tokenize -m a.gguf"),
        (
            "--override-kv llama.pooling_type=int:1",
            "llama-embedding -m a.gguf",
        ),
        (
            "--override-kv llama.pooling_type=int:4",
            "-m a.gguf --reranking",
        ),
        ("--override-kv general.type=str:adapter", "--lora a.gguf"),
    ] {
        let line = format!("--model model a.gguf --no-verify {flags}");
        workspace.run(&line).succeeds().prints(&[command]);
    }
}
