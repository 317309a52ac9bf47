//! Decides which files hold a model's weights. Two sets of weights are never mixed.

use std::collections::BTreeSet;

use super::Repository;
use crate::error::{Error, Result, abridged};
use crate::report::Reporter;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const LFS_SIGNATURE: &[u8] = b"version https://git-lfs";
/// The specification keeps a pointer file below this size.
const LFS_MAX_BYTES: u64 = 1024;

pub fn weight_files(repository: &dyn Repository, reporter: &dyn Reporter) -> Result<Vec<String>> {
    let Some(indexed) = indexed_files(repository)? else {
        return unindexed_files(repository);
    };
    let absent: Vec<&String> = indexed.iter().filter(|f| !repository.has(f)).collect();
    let single_is_rival = repository.has(SINGLE) && !indexed.contains(SINGLE);
    let index = repository.describe(INDEX);
    match (absent.is_empty(), single_is_rival) {
        (true, false) => Ok(indexed.into_iter().collect()),
        (true, true) => {
            reporter.warn(&format!(
                "using the shards that {index} names, not {SINGLE} beside it; \
                 move the index away to use that file"
            ));
            Ok(indexed.into_iter().collect())
        }
        (false, true) => {
            reporter.warn(&format!(
                "{index} names shards that are absent; using {SINGLE}"
            ));
            Ok(vec![SINGLE.into()])
        }
        (false, false) => Err(Error::invalid(
            index,
            format!(
                "expected {} shards, found {}; missing: {}",
                indexed.len(),
                indexed.len() - absent.len(),
                abridged(absent)
            ),
            "Download the missing files into the same folder.",
        )),
    }
}

/// Names are only ever looked up in the repository's listing, so none can lead outside it.
fn indexed_files(repository: &dyn Repository) -> Result<Option<BTreeSet<String>>> {
    let Some(index) = repository.json_object(INDEX)? else {
        return Ok(None);
    };
    let map = index.get("weight_map").and_then(|map| map.as_object());
    let names = map.and_then(|map| map.values().map(|f| f.as_str().map(String::from)).collect());
    names.map(Some).ok_or_else(|| {
        Error::invalid(
            repository.describe(INDEX),
            "it has no \"weight_map\" from tensor names to file names",
            "Download the file again.",
        )
    })
}

fn unindexed_files(repository: &dyn Repository) -> Result<Vec<String>> {
    if repository.has(SINGLE) {
        return Ok(vec![SINGLE.into()]);
    }
    let with_ending = |ending: &str| -> Vec<String> {
        let names = repository.files().keys();
        let top_level = names.filter(|name| name.ends_with(ending) && !name.contains('/'));
        top_level.cloned().collect()
    };
    let all = with_ending(".safetensors");
    let numbered: Vec<String> = (all.iter().filter(|name| name.starts_with("model-")))
        .cloned()
        .collect();
    let refuse = |cause: String, remedy| Err(Error::invalid(repository.label(), cause, remedy));
    match all.len() {
        0 if with_ending(".bin")
            .iter()
            .any(|name| name.starts_with("pytorch_model")) =>
        {
            refuse(
                "its weights are pickled (pytorch_model.bin), and only safetensors are read".into(),
                "Load the model with transformers and call save_pretrained, which writes safetensors.",
            )
        }
        0 if !with_ending(".gguf").is_empty() => refuse(
            "it holds GGUF files, not safetensors".into(),
            "Name the original model, or use `convert quantize` on one of the files.",
        ),
        0 => refuse(
            "it has no .safetensors file, so no tensors".into(),
            "Download the weights, or pass --vocab-only for the tokenizer alone.",
        ),
        1 => Ok(all),
        // A tensor that stands twice is refused later, so two sets cannot pass as one.
        _ if !numbered.is_empty() => Ok(numbered),
        _ => refuse(
            format!("no index says which of {} to use", abridged(all)),
            "Restore model.safetensors.index.json, or keep only one set of weights in the folder.",
        ),
    }
}

/// Refuses a clone that was made without Git LFS.
pub fn refuse_lfs_pointers(repository: &dyn Repository) -> Result<()> {
    let mut pointers = Vec::new();
    for (name, &len) in repository.files() {
        let is_input = name.ends_with(".safetensors") || name.starts_with("tokenizer.");
        let pointer_sized = (LFS_SIGNATURE.len() as u64..LFS_MAX_BYTES).contains(&len);
        if is_input && pointer_sized && !name.contains('/') {
            let mut start = [0; LFS_SIGNATURE.len()];
            repository.read_at(name, &mut start, 0)?;
            if start == LFS_SIGNATURE {
                pointers.push(name);
            }
        }
    }
    if pointers.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(
        repository.label(),
        format!("Git LFS pointers stand in place of {}", abridged(pointers)),
        "Run `git lfs pull` in the folder, or pass the model's Hub id to --model.",
    ))
}
