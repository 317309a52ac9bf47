//! Decides which files hold a model's weights. Two sets of weights are never mixed.

use std::collections::BTreeSet;

use crate::error::{Error, Result, abridged};
use crate::report::Reporter;
use crate::source::Repository;

const LFS_SIGNATURE: &[u8] = b"version https://git-lfs";
/// The specification keeps a pointer file below this size.
const LFS_MAX_BYTES: u64 = 1024;
/// In peft's order of preference.
pub const ADAPTER_FILES: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];

/// The names that transformers gives to one format's files.
struct Format {
    single: &'static str,
    index: &'static str,
    /// How a shard's name starts.
    shard: &'static str,
    ending: &'static str,
}

const SAFETENSORS: Format = Format {
    single: "model.safetensors",
    index: "model.safetensors.index.json",
    shard: "model-",
    ending: ".safetensors",
};
const PICKLES: Format = Format {
    single: "pytorch_model.bin",
    index: "pytorch_model.bin.index.json",
    shard: "pytorch_model-",
    ending: ".bin",
};

impl Format {
    fn is_usual_name(&self, name: &str) -> bool {
        name == self.single || (name.starts_with(self.shard) && name.ends_with(self.ending))
    }

    fn has_weights_in(&self, repository: &dyn Repository) -> Result<bool> {
        Ok(repository.files().keys().any(|f| self.is_usual_name(f))
            || indexed_files(repository, self)?
                .is_some_and(|all| all.iter().any(|f| repository.has(f))))
    }
}

/// Pickles are used only where there are no safetensors. An index alone does not count: a download
/// of `*.json` brings that of the other format too.
fn format_of(repository: &dyn Repository) -> Result<&'static Format> {
    let has_pickles = || {
        repository.has(PICKLES.index) || repository.files().keys().any(|f| PICKLES.is_usual_name(f))
    };
    let is_pickled = has_pickles() && !SAFETENSORS.has_weights_in(repository)?;
    Ok(if is_pickled { &PICKLES } else { &SAFETENSORS })
}

pub fn weight_files(repository: &dyn Repository, reporter: &dyn Reporter) -> Result<Vec<String>> {
    let format = format_of(repository)?;
    let Some(indexed) = indexed_files(repository, format)? else {
        return unindexed_files(repository, format);
    };
    let single = format.single;
    let absent: Vec<&String> = indexed.iter().filter(|f| !repository.has(f)).collect();
    let single_is_rival = repository.has(single) && !indexed.contains(single);
    let index = repository.describe(format.index);
    match (absent.is_empty(), single_is_rival) {
        (true, false) => Ok(indexed.into_iter().collect()),
        (true, true) => {
            reporter.warn(&format!(
                "using the shards that {index} names, not {single} beside it; \
                 move the index away to use that file"
            ));
            Ok(indexed.into_iter().collect())
        }
        (false, true) => {
            reporter.warn(&format!(
                "{index} names shards that are absent; using {single}"
            ));
            Ok(vec![single.into()])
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
fn indexed_files(repository: &dyn Repository, format: &Format) -> Result<Option<BTreeSet<String>>> {
    let Some(index) = repository.json_object(format.index)? else {
        return Ok(None);
    };
    let map = index.get("weight_map").and_then(|map| map.as_object());
    let names = map.and_then(|map| map.values().map(|f| f.as_str().map(String::from)).collect());
    names.map(Some).ok_or_else(|| {
        Error::invalid(
            repository.describe(format.index),
            "it has no \"weight_map\" from tensor names to file names",
            "Download the file again.",
        )
    })
}

fn unindexed_files(repository: &dyn Repository, format: &Format) -> Result<Vec<String>> {
    if repository.has(format.single) {
        return Ok(vec![format.single.into()]);
    }
    let with_ending = |ending: &str| -> Vec<String> {
        let names = repository.files().keys();
        let top_level = names.filter(|name| name.ends_with(ending) && !name.contains('/'));
        top_level.cloned().collect()
    };
    let all = with_ending(format.ending);
    let numbered: Vec<String> = (all.iter().filter(|name| name.starts_with(format.shard)))
        .cloned()
        .collect();
    let refuse = |cause: String, remedy| Err(Error::invalid(repository.label(), cause, remedy));
    match all.len() {
        0 if !with_ending(".gguf").is_empty() => refuse(
            "it holds GGUF files, not safetensors".into(),
            "Name the original model, or use `convert quantize` on one of the files.",
        ),
        0 => refuse(
            "it has no .safetensors file and no pytorch_model.bin, so no tensors".into(),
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
    let has_safetensors = (repository.files().keys()).any(|name| SAFETENSORS.is_usual_name(name));
    let is_pickle_of_weights = |name: &str| {
        PICKLES.is_usual_name(name)
            || (name == ADAPTER_FILES[1] && !repository.has(ADAPTER_FILES[0]))
    };
    for (name, &len) in repository.files() {
        let is_input = name.ends_with(".safetensors")
            || (is_pickle_of_weights(name) && !has_safetensors)
            || name.starts_with("tokenizer.");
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
