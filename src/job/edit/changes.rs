//! From what the user asks for to the keys that differ.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::error::{Error, Problems, Result};
use crate::gguf::{Metadata, Value, keys};
use crate::report::Reporter;
use crate::text;

/// These say where the tensors lie.
const LAYOUT_KEYS: [&str; 4] = [
    keys::ALIGNMENT,
    keys::SPLIT_COUNT,
    keys::SPLIT_INDEX,
    keys::SPLIT_TENSOR_COUNT,
];

pub struct EditOptions {
    pub settings: Vec<Setting>,
    pub removals: Vec<String>,
    pub chat_template: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Setting {
    pub key: String,
    /// One of `Value::type_name`'s. Without it, the key keeps the type that it has.
    pub ty: Option<String>,
    pub text: String,
}

pub struct Change {
    pub key: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl EditOptions {
    /// Leaves out the keys that already have the value asked for.
    pub(super) fn changes(
        &self,
        metadata: &Metadata,
        file: &Path,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Change>> {
        let mut problems = Problems::default();
        let mut wanted = Vec::new();
        for setting in &self.settings {
            let value = problems.keep(value_of(setting, metadata, file));
            wanted.extend(value.map(|value| (setting.key.as_str(), Some(value))));
        }
        if let Some(path) = &self.chat_template {
            let template = problems.keep(read_template(path));
            wanted.extend(template.map(|text| (keys::tokenizer::CHAT_TEMPLATE, Some(text.into()))));
            if let Some(names) = metadata.get(keys::tokenizer::CHAT_TEMPLATE_NAMES) {
                reporter.note(&format!(
                    "--chat-template does not replace the named templates {names}"
                ));
            }
        }
        for key in &self.removals {
            match metadata.get(key) {
                Some(_) => wanted.push((key, None)),
                None => problems.push(no_such_key(key, metadata, file, "Check its spelling.")),
            }
        }

        let (mut seen, mut changes) = (HashSet::new(), Vec::new());
        for (key, after) in wanted {
            let before = metadata.get(key).cloned();
            if LAYOUT_KEYS.contains(&key) {
                let remedy = "To split or merge a model, use `convert quantize COPY`.";
                problems.push(Error::invalid(
                    key,
                    "it records where the tensors lie in the file, and `edit` does not move them",
                    remedy,
                ));
            } else if !seen.insert(key) {
                problems.push(Error::invalid(
                    key,
                    "it is changed twice",
                    "Name each key once.",
                ));
            } else if before != after {
                changes.push(Change {
                    key: key.into(),
                    before,
                    after,
                });
            }
        }
        problems.into_result().map(|()| changes)
    }
}

fn value_of(
    Setting { key, ty, text }: &Setting,
    metadata: &Metadata,
    file: &Path,
) -> Result<Value> {
    let Some(ty) = ty.as_deref().or(metadata.get(key).map(Value::type_name)) else {
        let remedy = format!(
            "To add it, give its type, as in --set {key}:string=TEXT or --set {key}:u32=1."
        );
        return Err(no_such_key(key, metadata, file, &remedy));
    };
    Value::parse(ty, text).ok_or_else(|| {
        Error::invalid(
            key,
            format!("{text:?} is not a value of the type {ty}"),
            "Write numbers, true, false and arrays as in JSON. KEY:TYPE=VALUE changes the type.",
        )
    })
}

fn no_such_key(key: &str, metadata: &Metadata, file: &Path, remedy: &str) -> Error {
    let cause = format!("it has {}", metadata.describe_absence(key));
    Error::invalid(file.display(), cause, remedy)
}

fn read_template(path: &Path) -> Result<String> {
    // As a conversion reads a template file.
    let template = text::read_text(path)?.replace("\r\n", "\n");
    let cause = if template.trim().is_empty() {
        "it is empty"
    } else if serde_json::from_str::<text::JsonObject>(&template).is_ok() {
        "it is a JSON file, not a template"
    } else {
        return Ok(template);
    };
    let remedy = "Give a file that holds the Jinja text alone, such as chat_template.jinja.";
    Err(Error::invalid(path.display(), cause, remedy))
}
