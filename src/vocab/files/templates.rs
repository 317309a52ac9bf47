//! Finds a model's chat templates and writes them as they are.

use std::collections::BTreeMap;

use serde_json::Value;

use super::settings::Settings;
use crate::error::{Error, Result};
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Strings};
use crate::source::Repository;

const DEFAULT: &str = "default";
const KEY: &str = "chat_template";

/// Chat templates by name.
#[derive(Default)]
pub struct Templates(BTreeMap<String, String>);

impl Templates {
    /// As in transformers, `.jinja` files replace whatever `tokenizer_config.json` holds.
    /// `chat_template.json` belongs to a processor, so it comes last.
    pub fn read(repository: &dyn Repository, settings: &Settings) -> Result<Self> {
        let mut templates = BTreeMap::new();
        for file in repository.files().keys() {
            if let Some(name) = template_name(file)
                && let Some(text) = repository.text(file)?
            {
                // Python reads text files so, and Jinja treats both line ends alike.
                templates.insert(name.to_owned(), text.replace("\r\n", "\n"));
            }
        }
        if !templates.is_empty() {
            return Ok(Self(templates));
        }
        let (file, value) = match settings.get(KEY).filter(|value| !value.is_null()) {
            Some(value) => ("tokenizer_config.json", Some(value.clone())),
            None => {
                let file = "chat_template.json";
                let object = repository.json_object(file)?;
                (file, object.and_then(|mut object| object.remove(KEY)))
            }
        };
        from_json(&value.unwrap_or_default())
            .map(Self)
            .ok_or_else(|| {
                Error::invalid(
                    repository.describe(file),
                    format!("`{KEY}` is neither a text nor a list of named templates"),
                    "Correct it, or save the template as chat_template.jinja.",
                )
            })
    }

    pub fn default_template(&self) -> Option<&str> {
        self.0.get(DEFAULT).map(String::as_str)
    }

    pub fn mention(&self, token: &str) -> bool {
        self.0.values().any(|template| template.contains(token))
    }

    pub fn write(&self, metadata: &mut Metadata) {
        let mut names = Strings::default();
        for (name, template) in self.0.iter().filter(|(name, _)| *name != DEFAULT) {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let key = format!("{}.{name}", keys::CHAT_TEMPLATE);
            if metadata.set(key, template.as_str()).is_none() {
                names.push(name);
            }
        }
        if names.len() > 0 {
            metadata.set(keys::CHAT_TEMPLATE_NAMES, names);
        }
        if let Some(template) = self.default_template() {
            metadata.set(keys::CHAT_TEMPLATE, template);
        }
    }
}

/// A template for plain conversations, in the form that a version of Mistral's tokenizers gives
/// them. Version 1 has no markers, and those after 13 write settings before the first turn.
pub fn mistral_template(version: u32) -> Option<String> {
    let (marks_system, rest) = (version >= 7, include_str!("mistral_chat.jinja"));
    (2..=13)
        .contains(&version)
        .then(|| format!("{{%- set marks_system = {marks_system} -%}}\n{rest}"))
}

fn template_name(file: &str) -> Option<&str> {
    match file.strip_suffix(".jinja")? {
        KEY => Some(DEFAULT),
        stem => stem.strip_prefix("additional_chat_templates/"),
    }
}

fn from_json(value: &Value) -> Option<BTreeMap<String, String>> {
    let entry = |name: &str, text: &Value| Some((name.to_owned(), text.as_str()?.to_owned()));
    match value {
        Value::Null => Some(BTreeMap::new()),
        Value::Array(list) => (list.iter())
            .map(|item| entry(item["name"].as_str()?, &item["template"]))
            .collect(),
        Value::Object(map) => map.iter().map(|(name, text)| entry(name, text)).collect(),
        text => Some([entry(DEFAULT, text)?].into()),
    }
}
