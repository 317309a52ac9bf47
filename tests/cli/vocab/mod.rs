//! Tokenizers as people bring them. Each test changes one thing in a healthy model.

mod checks;
mod fixtures;
mod forms;
mod generation;
mod markers;
mod names;
mod prompt_end;
mod roles;
mod templates;

use serde_json::Value;

use crate::support::{Run, TinyModel, Workspace};

const CONVERT: &str = "--model model out.gguf";

impl Workspace {
    fn convert_vocabulary(&self) -> Run {
        self.run(CONVERT).succeeds()
    }

    /// The `tokenizer.*` keys of the output, without `tokenizer.` and `ggml.`.
    fn tokenizer_keys(&self) -> Value {
        let file = self.inspect("out.gguf");
        let keys = file["metadata"].as_object().unwrap().iter();
        let keys = keys.filter_map(|(key, value)| {
            let key = key.strip_prefix("tokenizer.")?.trim_start_matches("ggml.");
            Some((key.to_owned(), value.clone()))
        });
        Value::Object(keys.collect())
    }

    /// The output's tokens for `text`, with spaces between.
    fn tokens_of(&self, text: &str) -> String {
        let run = Run::of(
            self.command()
                .args(["tokenize", "out.gguf", "--json", text]),
        );
        let (ids, keys) = (run.succeeds().json()["ids"].take(), self.tokenizer_keys());
        let ids = ids.as_array().unwrap().iter();
        let tokens = ids.map(|id| {
            keys["tokens"][id.as_u64().unwrap() as usize]
                .as_str()
                .unwrap()
        });
        Vec::from_iter(tokens).join(" ")
    }

    fn remove_from_model(&self, name: &str) {
        std::fs::remove_file(self.path("model").join(name)).unwrap();
    }
}

fn keys_of(model: &TinyModel) -> Value {
    keys_with(model, &[])
}

/// With further files in the model's folder.
fn keys_with(model: &TinyModel, files: &[(&str, &str)]) -> Value {
    let workspace = Workspace::with(model);
    for (name, text) in files {
        workspace.write(&format!("model/{name}"), text);
    }
    workspace.convert_vocabulary();
    workspace.tokenizer_keys()
}

#[track_caller]
fn assert_refused(workspace: &Workspace, parts: &[&str]) {
    workspace.run(CONVERT).fails(parts);
    assert_eq!(workspace.files(), [""; 0]);
}
