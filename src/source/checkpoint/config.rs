//! A model's `config.json`.

use serde_json::Value;

use super::shards;
use crate::error::{Error, Result};
use crate::source::Repository;
use crate::source::save::class::contained_text_type;
use crate::source::save::mistral;
use crate::text::JsonObject;

const FILE: &str = "config.json";
/// The names under which multimodal models keep their text model's settings.
const TEXT_CONFIGS: &[&str] = &[
    "text_config",
    "language_config",
    "lfm",
    "llm_config",
    "lm_config",
];
/// Models that also speak keep all that reads text, images and sound here.
const THINKER_CONFIG: &str = "thinker_config";
const OF_THE_HEAD: &[&str] = &["architectures", "id2label", "label2id", "num_labels"];

pub struct Config {
    /// What messages call the file.
    pub label: String,
    /// With those of `text_config` laid over the rest.
    pub settings: JsonObject,
    /// The `model_type` of the model around `text_config`, if there is one.
    pub outer_type: Option<String>,
    /// The class that `text_config` names.
    pub text_class: Option<String>,
}

impl Config {
    pub fn is_in(repository: &dyn Repository) -> bool {
        repository.has(FILE) || mistral::is_in(repository)
    }

    pub fn read(repository: &dyn Repository) -> Result<Self> {
        // Every use of a model starts here, so no parser meets a pointer first.
        shards::refuse_lfs_pointers(repository)?;
        let (file, settings) = match mistral::is_in(repository) {
            true => (mistral::PARAMS, Some(mistral::read_config(repository)?)),
            false => (FILE, repository.json_object(FILE)?),
        };
        let Some(mut settings) = settings else {
            return Err(Error::invalid(
                repository.label(),
                "it has no config.json",
                "Name the folder or repository that holds the model in transformers' format.",
            ));
        };
        let (mut outer_type, mut text_class) = (None, None);
        if let Some(Value::Object(mut thinker)) = settings.remove(THINKER_CONFIG) {
            thinker.retain(|key, value| {
                !(value.is_null() || key == "model_type" || OF_THE_HEAD.contains(&key.as_str()))
            });
            settings.extend(thinker);
        }
        let text_config = TEXT_CONFIGS.iter().find_map(|name| settings.remove(*name));
        if let Some(Value::Object(mut text)) = text_config {
            outer_type = text_of(&settings, "model_type").map(String::from);
            text_class = class_of(&text).map(String::from);
            // transformers writes a null here, which must not hide the outer setting.
            text.retain(|key, value| !(key == "quantization_config" && value.is_null()));
            // The head belongs to the outer model, whatever the text model says.
            if outer_type.is_some() || class_of(&settings).is_some() {
                text.retain(|key, _| !OF_THE_HEAD.contains(&key.as_str()));
            }
            if settings.get("tie_word_embeddings") == Some(&Value::Bool(true)) {
                text.remove("tie_word_embeddings");
            }
            settings.extend(text);
        }
        // Drafts in the speculators library's format keep their layer's settings apart.
        if let Some(Value::Object(mut layer)) = settings.remove("transformer_layer_config") {
            layer.extend(settings);
            settings = layer;
        }
        Ok(Self {
            label: repository.describe(file),
            settings,
            outer_type,
            text_class,
        })
    }

    /// The name of the outermost Python class, without its module.
    pub fn class(&self) -> Option<&str> {
        class_of(&self.settings)
    }

    /// That of the text model.
    pub fn model_type(&self) -> Option<&str> {
        text_of(&self.settings, "model_type")
    }

    /// Whether it describes a tower for pictures or sound.
    pub fn has_media(&self) -> bool {
        let is_stated = |name: &&str| self.settings.get(*name).is_some_and(Value::is_object);
        let is_container = self
            .outer_type
            .as_deref()
            .and_then(contained_text_type)
            .is_some();
        is_container || ["vision_config", "audio_config"].iter().any(is_stated)
    }

    /// Whether the model's own Python files define a class of this name.
    pub fn has_own_code_for(&self, class: &str) -> bool {
        let paths = self.settings.get("auto_map").and_then(Value::as_object);
        let mut paths = paths.into_iter().flat_map(|map| map.values());
        paths.any(|path| path.as_str().map(without_module) == Some(class))
    }
}

fn class_of(settings: &JsonObject) -> Option<&str> {
    let classes = settings.get("architectures")?;
    classes
        .get(0)
        .unwrap_or(classes)
        .as_str()
        .map(without_module)
}

fn without_module(path: &str) -> &str {
    // No class starts with a digit, so `Qwen2.5ForCausalLM` is left whole.
    match path.rsplit_once('.') {
        Some((_, class)) if !class.starts_with(|c: char| c.is_ascii_digit()) => class,
        _ => path,
    }
}

fn text_of<'a>(settings: &'a JsonObject, name: &str) -> Option<&'a str> {
    settings.get(name)?.as_str()
}
