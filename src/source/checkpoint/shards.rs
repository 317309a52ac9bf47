//! Decides which files hold a model's weights. Two sets of weights are never mixed.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result, abridged};
use crate::report::Reporter;
use crate::source::Repository;

const LFS_SIGNATURE: &[u8] = b"version https://git-lfs";
/// The specification keeps a pointer file below this size.
const LFS_MAX_BYTES: u64 = 1024;
/// What accelerate calls FSDP's full state dict.
const GATHERED_BY_ACCELERATE: &str = "pytorch_model_fsdp.bin";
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

    /// The sets of files such as `model-00001-of-00002.safetensors` that lack no shard.
    fn whole_sets(&self, repository: &dyn Repository) -> Vec<Vec<String>> {
        let mut sets = BTreeMap::<usize, BTreeMap<usize, String>>::new();
        for name in repository.files().keys() {
            if let Some((number, count)) = self.place_of(name) {
                sets.entry(count).or_default().insert(number, name.clone());
            }
        }
        sets.retain(|&count, set| set.keys().copied().eq(1..=count));
        Vec::from_iter(sets.into_values().map(|set| set.into_values().collect()))
    }

    /// A shard's number, and how many there are.
    fn place_of(&self, name: &str) -> Option<(usize, usize)> {
        let numbers = name.strip_prefix(self.shard)?.strip_suffix(self.ending)?;
        let (number, count) = numbers.split_once("-of-")?;
        Some((number.parse().ok()?, count.parse().ok()?))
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
        return unindexed_files(repository, format, reporter);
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
        (false, false) => {
            let mut others = format.whole_sets(repository);
            others.retain(|set| set.iter().all(|name| !indexed.contains(name)));
            let found = indexed.len() - absent.len();
            let expected = format!("expected {} shards, found {found}", indexed.len());
            let cause = format!("{expected}; missing: {}", abridged(absent));
            match &others[..] {
                [] => Err(Error::invalid(
                    index,
                    cause,
                    "Download the missing files into the same folder.",
                )),
                // Exporters copy the source's index, and a save leaves an earlier one in place.
                [set] if found == 0 => {
                    reporter.warn(&format!(
                        "{index} names {} shards that are absent; using the whole set that is \
                         there: {}",
                        indexed.len(),
                        abridged(set)
                    ));
                    Ok(set.clone())
                }
                [set, ..] => Err(Error::invalid(
                    index,
                    format!(
                        "{cause}. A whole set of other shards is there: {}",
                        abridged(set)
                    ),
                    "To use that set, move the index and all other shards out of the folder. \
                     Otherwise download the missing files.",
                )),
            }
        }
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

fn unindexed_files(
    repository: &dyn Repository,
    format: &Format,
    reporter: &dyn Reporter,
) -> Result<Vec<String>> {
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
    let sets = format.whole_sets(repository);
    let is_beside_other_shards = |set: &[String]| {
        let count = |name: &String| Some(format.place_of(name)?.1);
        numbered
            .iter()
            .filter_map(count)
            .any(|count| count != set.len())
    };
    let refuse = |cause: String, remedy| Err(Error::invalid(repository.label(), cause, remedy));
    match all.len() {
        0 if repository.has(GATHERED_BY_ACCELERATE) => Ok(vec![GATHERED_BY_ACCELERATE.into()]),
        0 if !with_ending(".gguf").is_empty() => refuse(
            "it holds GGUF files, not safetensors".into(),
            "Name the original model, or use `convert quantize` on one of the files.",
        ),
        0 => refuse(
            "it has no .safetensors file and no pytorch_model.bin, so no tensors".into(),
            "Download the weights, or pass --vocab-only for the tokenizer alone.",
        ),
        1 => Ok(all),
        _ if let [one, other, ..] = &sets[..] => refuse(
            format!(
                "it holds two sets of weights, and no index says which to use: {}, or {}",
                abridged(one),
                abridged(other)
            ),
            "Keep only one set of weights in the folder.",
        ),
        _ if let [set] = &sets[..]
            && is_beside_other_shards(set) =>
        {
            reporter.warn(&format!(
                "{} also holds part of another set of shards; using the whole set: {}",
                repository.label(),
                abridged(set)
            ));
            Ok(set.clone())
        }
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
            || name.starts_with("tokenizer.")
            || name.contains("tiktoken")
            || name == "tekken.json";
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
