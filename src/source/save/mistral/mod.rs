//! Mistral's own format: `params.json`, `consolidated.safetensors`, and `tekken.json` or a
//! SentencePiece model with a version. It is read as the same model in transformers' format.
//!
//! - `params`: gives the config.
//! - `media`: adds the settings of the parts for images and sound.
//! - `tensors`: gives the names, and the order of rows.

mod media;
mod params;
mod tensors;

use std::collections::BTreeMap;

pub use self::params::{read_config, read_processor};
pub use self::tensors::restore;
use super::relisted::Relisted;
use crate::error::{Error, Result};
use crate::source::Repository;

pub const PARAMS: &str = "params.json";
const CONFIG: &str = "config.json";
const INDEX: &str = "consolidated.safetensors.index.json";

/// Whether it is read in this format. One that has both formats is not, until `alone` hides the other.
pub fn is_in(repository: &dyn Repository) -> bool {
    let is_own = |name: &String| is_own_weights(name) || is_own_tokenizer(name);
    repository.has(PARAMS) && !repository.has(CONFIG) && repository.files().keys().any(is_own)
}

/// `repository` in this format if it has no weights in another. Any other comes back as it is.
pub fn if_no_other<'a>(repository: Box<dyn Repository + 'a>) -> Result<Box<dyn Repository + 'a>> {
    let names = || repository.files().keys();
    let has_others = repository.has(CONFIG)
        && names().any(|name| is_other_weights(name) && !name.ends_with(".json"));
    let has_own = names().any(|name| is_own_weights(name) && name != INDEX);
    match repository.has(PARAMS) && has_own && !has_others {
        true => alone(repository),
        false => Ok(repository),
    }
}

/// `repository` without the files of transformers' format, where this one has its own.
pub fn alone<'a>(repository: Box<dyn Repository + 'a>) -> Result<Box<dyn Repository + 'a>> {
    let mut files = repository.files().clone();
    let has_tokenizer = files.keys().any(|name| is_own_tokenizer(name));
    files.retain(|name, _| match name.as_str() {
        CONFIG => false,
        "tokenizer.json" | "tokenizer.model" => !has_tokenizer,
        _ => !is_other_weights(name),
    });
    let mut paths = BTreeMap::new();
    if let Some(&len) = files.get(INDEX) {
        let usual = String::from("model.safetensors.index.json");
        files.insert(usual.clone(), len);
        paths.insert(usual, INDEX.into());
    }
    let relisted = Relisted::new(repository, paths, files);
    if !is_in(&relisted) {
        return Err(Error::invalid(
            relisted.label(),
            "it is not in Mistral's format, which has params.json beside consolidated.safetensors",
            "Leave out --mistral-format, or download those files.",
        ));
    }
    Ok(Box::new(relisted))
}

/// 7 for `tokenizer.model.v7`, and for `tokenizer.model.v7m1`.
pub fn sentencepiece_version(name: &str) -> Option<u32> {
    let (stem, version) = name.rsplit_once(".model.v")?;
    let number = version.split('m').next()?;
    number.parse().ok().filter(|_| !stem.contains('/'))
}

fn is_own_tokenizer(name: &str) -> bool {
    name == "tekken.json" || sentencepiece_version(name).is_some()
}

fn is_own_weights(name: &str) -> bool {
    name.starts_with("consolidated") && name.contains(".safetensors")
}

fn is_other_weights(name: &str) -> bool {
    !name.contains('/')
        && !is_own_weights(name)
        && (name.contains(".safetensors") || name.starts_with("pytorch_model"))
}
