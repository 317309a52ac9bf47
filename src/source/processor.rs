//! How a multimodal model prepares pictures and sound, from the files that transformers saves.
//!
//! Version 4 saves those settings in `preprocessor_config.json`. Version 5 nests them in
//! `processor_config.json`, and prefers that file when it loads.

use serde_json::Value;

use super::Repository;
use super::save::mistral;
use crate::error::{Result, abridged};
use crate::report::Reporter;
use crate::text::JsonObject;

pub(super) const NESTED: &str = "processor_config.json";
pub(super) const PLAIN: &str = "preprocessor_config.json";

pub struct Processor {
    /// The processor's own settings, which may be empty.
    pub own: JsonObject,
    pub image: Option<JsonObject>,
    pub audio: Option<JsonObject>,
    /// The names of the files that they come from.
    pub files: Vec<&'static str>,
}

impl Processor {
    pub fn read(repository: &dyn Repository, reporter: &dyn Reporter) -> Result<Self> {
        let plain = repository.json_object(PLAIN)?;
        let own = match repository.json_object(NESTED)? {
            None if plain.is_none() && mistral::is_in(repository) => {
                mistral::read_processor(repository)?
            }
            own => own.unwrap_or_default(),
        };
        let part = |names: &[&str], class_key: &str| {
            let Some(nested) = names.iter().find_map(|name| own.get(*name)?.as_object()) else {
                return plain.clone();
            };
            let rival = plain.as_ref().filter(|plain| plain.contains_key(class_key));
            let differing = rival.map_or(Vec::new(), |rival| differences(nested, rival));
            if !differing.is_empty() {
                reporter.warn(&format!(
                    "{} and {PLAIN} disagree on {}; going by {NESTED}, as transformers does",
                    repository.describe(NESTED),
                    abridged(differing)
                ));
            }
            Some(nested.clone())
        };
        Ok(Self {
            image: part(&["image_processor"], "image_processor_type"),
            audio: part(
                &["feature_extractor", "audio_processor"],
                "feature_extractor_type",
            ),
            files: Vec::from_iter([NESTED, PLAIN].into_iter().filter(|it| repository.has(it))),
            own,
        })
    }
}

/// The settings that both state, with different values. Classes are renamed between versions.
fn differences<'a>(one: &'a JsonObject, other: &JsonObject) -> Vec<&'a String> {
    let differs = |(name, value): &(&String, &Value)| {
        let names_class = name.ends_with("_type") || name.ends_with("_class");
        !names_class && other.get(*name).is_some_and(|other| !same(value, other))
    };
    one.iter().filter(differs).map(|(name, _)| name).collect()
}

/// A null is a setting that is not stated, and 1 is the same as 1.0.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Null, _) | (_, Value::Null) => true,
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => differences(one, other).is_empty(),
        _ => one == other,
    }
}
