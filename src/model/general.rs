//! The `general.*` keys, from a model's name, its card and its generation settings.

use std::path::Path;

use serde_json::Value as Json;

use super::name::ModelName;
use crate::error::Result;
use crate::gguf::{Metadata, Strings, Value, keys};
use crate::report::Reporter;
use crate::source::Repository;
use crate::source::numbers::{number, whole_number};
use crate::text::{self, JsonObject};

const CARD: &str = "README.md";
const GENERATION: &str = "generation_config.json";
const HUB: &str = "https://huggingface.co";

/// What describes the model without changing what it computes, so a broken card only warns.
pub fn general_keys(
    repository: &dyn Repository,
    weight_count: u64,
    reporter: &dyn Reporter,
) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    metadata.set(keys::TYPE, "model");
    ModelName::of(repository).write(weight_count, &mut metadata);
    if let Some(id) = repository.hub_id() {
        metadata.set("general.source.repo_url", format!("{HUB}/{id}"));
    }
    if repository.has(CARD) {
        match read_card(&repository.fetch(CARD)?) {
            Some(card) => write_card(&card, &mut metadata),
            None => reporter.warn(&format!(
                "{} is not UTF-8 or its header is not YAML; the licence and tags are left out",
                repository.describe(CARD)
            )),
        }
    }
    if let Some(generation) = repository.json_object(GENERATION)? {
        let file = repository.describe(GENERATION);
        write_sampling(&generation, &file, &mut metadata, reporter);
    }
    Ok(metadata)
}

/// The YAML between the first two lines of three hyphens; null if the card has none.
fn read_card(path: &Path) -> Option<Json> {
    let text = text::read_text(path).ok()?;
    let mut lines = text.trim_start().lines();
    let is_fence = |line: &str| line.trim_end() == "---";
    if !lines.next().is_some_and(is_fence) {
        return Some(Json::Null);
    }
    let header: Vec<&str> = lines.take_while(|line| !is_fence(line)).collect();
    // Norwegian is `no`, which older YAML reads as false.
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(&header.join("\n"), options).ok()
}

fn write_card(card: &Json, metadata: &mut Metadata) {
    let texts = |field: &str| -> Vec<&str> {
        match &card[field] {
            Json::Array(items) => items.iter().filter_map(Json::as_str).collect(),
            one => Vec::from_iter(one.as_str()),
        }
    };
    for field in ["license", "license_name", "license_link"] {
        if let text @ [_, ..] = &texts(field)[..] {
            metadata.set(
                format!("general.{}", field.replace('_', ".")),
                text.join(","),
            );
        }
    }
    let tags = [texts("tags"), texts("pipeline_tag")].concat();
    for (key, list) in [
        ("general.tags", tags),
        ("general.languages", texts("language")),
    ] {
        if !list.is_empty() {
            metadata.set(key, Strings::from_iter(list));
        }
    }
    for (field, key, place) in [
        ("base_model", "base_model", ""),
        ("datasets", "dataset", "datasets/"),
    ] {
        let ids = texts(field);
        if !ids.is_empty() {
            metadata.set(format!("general.{key}.count"), ids.len() as u32);
        }
        for (index, id) in ids.into_iter().enumerate() {
            let prefix = format!("general.{key}.{index}");
            match id.split_once('/') {
                Some((owner, name)) if !owner.is_empty() && !name.contains('/') => {
                    metadata.set(format!("{prefix}.name"), name);
                    metadata.set(format!("{prefix}.organization"), owner);
                    metadata.set(format!("{prefix}.repo_url"), format!("{HUB}/{place}{id}"))
                }
                _ => metadata.set(format!("{prefix}.name"), id),
            };
        }
    }
}

/// llama.cpp takes these as the model's default sampling.
fn write_sampling(
    generation: &JsonObject,
    file: &str,
    metadata: &mut Metadata,
    reporter: &dyn Reporter,
) {
    let whole: fn(&Json) -> Option<Value> = |json| whole_number(json).map(Value::I32);
    let real: fn(&Json) -> Option<Value> = |json| {
        let number = number(json)? as f32;
        number.is_finite().then_some(Value::F32(number))
    };
    for (field, key, read, kind) in [
        ("top_k", "top_k", whole, "a whole number"),
        ("top_p", "top_p", real, "a number"),
        ("min_p", "min_p", real, "a number"),
        ("temperature", "temp", real, "a number"),
    ] {
        let Some(json) = generation.get(field).filter(|json| !json.is_null()) else {
            continue;
        };
        match read(json) {
            Some(value) => drop(metadata.set(format!("general.sampling.{key}"), value)),
            None => reporter.warn(&format!(
                "{file}: {field} is {:.60}, which is not {kind} that fits in 32 bits, so the \
                 runtime's default applies",
                json.to_string()
            )),
        }
    }
}
