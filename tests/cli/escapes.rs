//! Text from a stranger's model must not steer the terminal, whichever command shows it.

use serde_json::json;

use crate::support::{RawGguf, Run, TinyModel, Workspace};

/// Escape, bell, return, delete, the C1 forms of CSI and OSC, and controls of direction.
const CONTROLS: &str = "\u{1b}\u{7}\r\u{7f}\u{9b}\u{9d}\u{202e}\u{2066}\u{200f}\u{61c}";

fn hostile() -> String {
    format!("evil{CONTROLS}")
}

/// The text must have been shown, and made harmless.
#[track_caller]
fn defused(run: Run) -> Run {
    let shown = format!("{}{}", run.stdout, run.stderr);
    assert!(shown.contains("evil"), "{shown}");
    assert!(!shown.contains(|c| CONTROLS.contains(c)), "{shown:?}");
    run
}

#[test]
fn names_and_values_in_a_gguf_file() {
    let (workspace, text) = (Workspace::new(), hostile());
    let gguf = RawGguf::default()
        .text("general.architecture", &text)
        .text("tokenizer.ggml.model", &text)
        .text("general.name", &text)
        .text(&text, &text)
        .tensor(&text, &[8], 0, 0);
    workspace.write("in.gguf", [gguf.header(32), vec![0; 32]].concat());
    for line in [
        "inspect in.gguf",
        "verify in.gguf",
        "quantize Q8_0 in.gguf --dry-run",
        "edit in.gguf out.gguf --set general.name=a",
        "edit in.gguf --remove evil",
        "tokenize in.gguf a",
        "run in.gguf a",
    ] {
        defused(workspace.run(line));
        defused(workspace.run(&format!("{line} --json")));
    }
    assert_eq!(workspace.inspect("in.gguf")["metadata"][&text], text);
}

#[test]
fn names_and_settings_in_a_folder() {
    let changes: [fn(&mut TinyModel); 4] = [
        |model| model.add(&hostile(), &[2]),
        |model| model.config["architectures"] = json!([hostile()]),
        |model| model.config["hidden_act"] = json!(hostile()),
        |model| {
            model.tokenizer_config["chat_template"] =
                json!(format!("{{{{ raise_exception('{}') }}}}", hostile()))
        },
    ];
    for change in changes {
        let mut model = TinyModel::llama();
        change(&mut model);
        defused(Workspace::with(&model).run("--model model --json"));
    }
}

#[test]
fn tokens_and_architecture_files() {
    let mut model = TinyModel::llama();
    model.tokenizer["added_tokens"][1]["content"] = json!(hostile());
    let workspace = Workspace::with(&model);
    workspace
        .run("--model model out.gguf --no-verify")
        .succeeds();
    workspace.write("ids", "[270]");
    for form in ["--json", "--json-lines"] {
        let run = defused(workspace.run(&format!("tokenize out.gguf --decode --file ids {form}")));
        assert_eq!(run.json()["text"], hostile());
    }

    let class = String::from_iter(
        hostile()
            .chars()
            .map(|c| format!("\\u{:04x}", u32::from(c))),
    );
    workspace.write(
        "rules/a.toml",
        format!("schema = 1\nclasses = [\"{class}\"]"),
    );
    defused(workspace.run("archs --arch-dir rules"));
    defused(workspace.run("archs --arch-dir rules --json"));
}
