//! The `general.*` keys, from a model's name, its card and its generation settings.

use serde_json::Value as Json;

use crate::error::Result;
use crate::gguf::{Metadata, Strings, keys};
use crate::report::Reporter;
use crate::source::Repository;

const CARD: &str = "README.md";
const HUB: &str = "https://huggingface.co";

/// A name read by the GGUF convention: base, size, fine-tune and version, joined by hyphens.
pub struct ModelName {
    parts: Vec<String>,
    size_at: Option<usize>,
}

impl ModelName {
    /// With an adapter, its name follows the base model's, unless it begins with that anyway.
    pub fn of(repository: &dyn Repository) -> Self {
        let mut name = Self::without_adapter(repository);
        if let Some(adapter) = repository.adapter() {
            let adapter = Self::without_adapter(adapter.repository());
            if adapter.parts.len() > name.parts.len() && adapter.parts.starts_with(&name.parts) {
                return adapter;
            }
            name.parts.extend(adapter.parts);
        }
        name
    }

    fn without_adapter(repository: &dyn Repository) -> Self {
        let folder = || repository.folder()?.canonicalize().ok();
        let name = match repository.hub_id() {
            Some(id) => id.rsplit('/').next().map(String::from),
            None => folder().and_then(|f| Some(f.file_name()?.to_string_lossy().into_owned())),
        };
        Self::parse(name.as_deref().unwrap_or("model"))
    }

    fn parse(name: &str) -> Self {
        let parts = name.split(['-', ' ']).filter(|part| !part.is_empty());
        let parts: Vec<String> = parts.map(String::from).collect();
        let size_at = parts.iter().position(|part| is_size(part));
        Self { parts, size_at }
    }

    /// The file's name without its type, such as `SmolLM2-135M-Instruct`.
    pub fn file_stem(&self, weight_count: u64) -> String {
        let added = (self.size_at.is_none() && weight_count > 0).then(|| size_label(weight_count));
        Vec::from_iter(self.parts.iter().cloned().chain(added)).join("-")
    }

    /// For `general.name`, such as `SmolLM2 135M Instruct`.
    pub fn title(&self) -> String {
        self.parts.join(" ")
    }

    fn write(&self, weight_count: u64, metadata: &mut Metadata) {
        metadata.set(keys::NAME, self.title());
        let Some(at) = self.size_at else {
            if weight_count > 0 {
                metadata.set("general.size_label", size_label(weight_count));
            }
            return;
        };
        let after = self.parts[at + 1..].iter().map(String::as_str);
        let (version, finetune): (Vec<&str>, _) = after.partition(|part| is_version(part));
        let fields = [
            ("general.basename", self.parts[..at].join("-")),
            (
                "general.size_label",
                self.parts[at].to_uppercase().replace('X', "x"),
            ),
            ("general.finetune", finetune.join("-")),
            ("general.version", version.join("-")),
        ];
        for (key, text) in fields.into_iter().filter(|(_, text)| !text.is_empty()) {
            metadata.set(key, text);
        }
    }
}

fn is_decimal(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.bytes().all(|b| b.is_ascii_digit() || b == b'.')
}

/// Such as `135M`, `1.7b` or `8x7B`.
fn is_size(part: &str) -> bool {
    part.strip_suffix(['M', 'B', 'T', 'm', 'b'])
        .is_some_and(|n| n.split('x').all(is_decimal))
}

fn is_version(part: &str) -> bool {
    part.strip_prefix(['v', 'V']).is_some_and(is_decimal)
}

/// Two digits at least: `1.7B`, `135M`.
pub fn size_label(weight_count: u64) -> String {
    let count = weight_count as f64;
    let units = [(1e12, 'T'), (1e9, 'B'), (1e6, 'M')];
    let (unit, letter) = units
        .into_iter()
        .find(|&(unit, _)| count > unit)
        .unwrap_or((1e3, 'K'));
    let decimals = usize::from(count / unit < 9.5);
    format!("{:.decimals$}{letter}", count / unit)
}

/// What describes the model without changing what it computes, so a broken card only warns.
pub fn general_keys(
    repository: &dyn Repository,
    weight_count: u64,
    reporter: &dyn Reporter,
) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    metadata.set("general.type", "model");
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
    if let Some(generation) = repository.json_object("generation_config.json")? {
        write_sampling(&generation.into(), &mut metadata);
    }
    Ok(metadata)
}

/// The YAML between the first two lines of three hyphens; null if the card has none.
fn read_card(path: &std::path::Path) -> Option<Json> {
    let text = crate::text::read_text(path).ok()?;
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
fn write_sampling(generation: &Json, metadata: &mut Metadata) {
    if let Some(top_k) = generation["top_k"]
        .as_i64()
        .and_then(|k| i32::try_from(k).ok())
    {
        metadata.set("general.sampling.top_k", top_k);
    }
    for (field, key) in [
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("temperature", "temp"),
    ] {
        if let Some(number) = generation[field].as_f64() {
            metadata.set(format!("general.sampling.{key}"), number as f32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_by_the_convention() {
        let mut metadata = Metadata::default();
        let name = ModelName::parse("Mixtral-8x7b-Instruct-v0.1");
        name.write(1, &mut metadata);
        let fields = ["basename", "size_label", "finetune", "version"];
        let fields = fields.map(|field| metadata.text(&format!("general.{field}")).unwrap());
        assert_eq!(fields, ["Mixtral", "8x7B", "Instruct", "v0.1"]);
        assert_eq!(name.file_stem(1), "Mixtral-8x7b-Instruct-v0.1");
        assert_eq!(
            ModelName::parse("my tune").file_stem(1_711_000_000),
            "my-tune-1.7B"
        );
    }
}
