//! Older versions of sentence-transformers save the model in a subfolder, such as `0_Transformer`,
//! which `modules.json` names.

use std::collections::BTreeMap;

use serde_json::Value;

use super::relisted::Relisted;
use crate::error::Result;
use crate::source::Repository;
use crate::text;

const MODULES: &str = "modules.json";

/// Files that only make sense together, so that all come from one folder.
#[derive(PartialEq)]
enum Group {
    Weights,
    Tokenizer,
}

impl Group {
    fn of(name: &str) -> Option<Self> {
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        match name {
            _ if name.contains('/') => None,
            _ if has(&[".safetensors", "pytorch_model"]) => Some(Self::Weights),
            _ if has(&["token", "vocab", "merges", "piece"]) => Some(Self::Tokenizer),
            _ => None,
        }
    }
}

/// `repository` as newer versions would have saved it. Any other comes back as it is.
pub fn with_transformer_at_top<'a>(
    repository: Box<dyn Repository + 'a>,
) -> Result<Box<dyn Repository + 'a>> {
    let Some(folder) = transformer_folder(&*repository)? else {
        return Ok(repository);
    };
    let listed = repository.files();
    let lift = |path: &String| Some((path.strip_prefix(&folder)?.to_owned(), path.clone()));
    let mut paths: BTreeMap<String, String> = listed.keys().filter_map(lift).collect();
    // The model card at the top describes the whole model.
    paths.retain(|name, _| !(name == "README.md" && listed.contains_key(name)));
    let groups = Vec::from_iter(paths.keys().filter_map(|name| Group::of(name)));
    let mut files = listed.clone();
    files.retain(|name, _| Group::of(name).is_none_or(|group| !groups.contains(&group)));
    files.extend((paths.iter()).map(|(name, path)| (name.clone(), listed[path])));
    Ok(Box::new(Relisted::new(repository, paths, files)))
}

/// The first module's folder, with a `/` at its end, if the model's weights are in it.
fn transformer_folder(repository: &dyn Repository) -> Result<Option<String>> {
    let split = repository.files().keys().filter_map(|p| p.rsplit_once('/'));
    let with_weights = split.filter(|(_, name)| Group::of(name) == Some(Group::Weights));
    let folders = Vec::from_iter(with_weights.map(|(folder, _)| folder));
    if folders.is_empty() || !repository.has(MODULES) {
        return Ok(None);
    }
    let modules: Value = text::read_json(&repository.fetch(MODULES)?, "JSON")?;
    let path = modules[0]["path"].as_str().unwrap_or_default();
    let path = path.trim_start_matches("./").trim_end_matches('/');
    Ok(folders.contains(&path).then(|| format!("{path}/")))
}
