//! What a model is called, from its folder or Hub id.

use crate::gguf::{Metadata, keys};
use crate::source::Repository;

/// A name read by the GGUF convention: base, size, fine-tune and version, joined by hyphens.
pub struct ModelName {
    parts: Vec<String>,
    size_at: Option<usize>,
}

impl ModelName {
    /// With an adapter, its name follows the base model's, unless it begins with that anyway.
    pub fn of(repository: &dyn Repository) -> Self {
        let mut name = Self::without_adapter(repository);
        for adapter in repository.overlaid() {
            let adapter = Self::without_adapter(adapter);
            if adapter.parts.len() > name.parts.len() && adapter.parts.starts_with(&name.parts) {
                name = adapter;
            } else {
                name.parts.extend(adapter.parts);
            }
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

    pub(super) fn write(&self, weight_count: u64, metadata: &mut Metadata) {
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
