//! A model's `config.json`.

use serde_json::Value;

use super::shards;
use crate::error::{Error, Result};
use crate::source::Repository;
use crate::text::JsonObject;

const FILE: &str = "config.json";

pub struct Config {
    /// What messages call the file.
    pub label: String,
    /// With those of `text_config` laid over the rest.
    pub settings: JsonObject,
}

impl Config {
    pub fn read(repository: &dyn Repository) -> Result<Self> {
        // Every use of a model starts here, so no parser meets a pointer first.
        shards::refuse_lfs_pointers(repository)?;
        let Some(mut settings) = repository.json_object(FILE)? else {
            return Err(Error::invalid(
                repository.label(),
                "it has no config.json",
                "Name the folder or repository that holds the model in transformers' format.",
            ));
        };
        if let Some(Value::Object(mut text)) = settings.remove("text_config") {
            // transformers writes a null here, which must not hide the outer setting.
            let outer = ["architectures", "quantization_config"];
            text.retain(|key, value| !(outer.contains(&key.as_str()) && value.is_null()));
            // The head belongs to the outer model, which ties it whatever the text model says.
            if settings.get("tie_word_embeddings") == Some(&Value::Bool(true)) {
                text.remove("tie_word_embeddings");
            }
            settings.extend(text);
        }
        let label = repository.describe(FILE);
        Ok(Self { label, settings })
    }

    /// The name of the Python class, without its module.
    pub fn class(&self) -> Option<&str> {
        let class = self.settings.get("architectures")?.get(0)?.as_str()?;
        class.rsplit('.').next()
    }

    pub fn model_type(&self) -> Option<&str> {
        self.settings.get("model_type")?.as_str()
    }
}
