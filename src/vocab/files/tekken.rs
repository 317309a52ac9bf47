//! Mistral's `tekken.json`: ranks as in tiktoken, with the special tokens before them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::ranks::Ranks;
use super::{Definition, MAX_TOKENS, Settings, damaged, read_json};
use crate::error::Result;
use crate::source::Repository;

pub const FILE: &str = "tekken.json";

/// Files up to this version need not list their special tokens.
const LAST_WITHOUT_SPECIALS: u32 = 7;
const EARLY_SPECIALS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] \
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] \
    [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

#[derive(Deserialize)]
struct File {
    config: Config,
    vocab: Vec<Token>,
    special_tokens: Option<Vec<Special>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    /// With the special tokens. The file may list more tokens than the model has.
    default_vocab_size: u32,
    default_num_special_tokens: u32,
    version: String,
}

#[derive(Deserialize)]
struct Token {
    rank: u32,
    token_bytes: String,
}

#[derive(Deserialize)]
struct Special {
    rank: u32,
    token_str: String,
}

pub fn read(repository: &dyn Repository, settings: &mut Settings) -> Result<Definition> {
    let file = repository.describe(FILE);
    let parsed: File = read_json(repository, FILE, "a tekken tokenizer")?;
    let config = &parsed.config;
    let version = (config.version.strip_prefix('v')).and_then(|number| number.parse().ok());
    let ranks = ranks(&parsed, version).map_err(|cause| damaged(&file, cause))?;
    let mut definition = ranks.into_definition(file, settings)?;
    let roles = [
        ("bos_token", "<s>"),
        ("eos_token", "</s>"),
        ("unk_token", "<unk>"),
        ("pad_token", "<pad>"),
    ];
    definition.assume_roles(&roles, &["<s>"], settings);
    definition.mistral_version = version;
    Ok(definition)
}

fn ranks(file: &File, version: Option<u32>) -> Result<Ranks, String> {
    let (size, first) = (
        file.config.default_vocab_size,
        file.config.default_num_special_tokens,
    );
    let count = size.checked_sub(first).map(|count| count as usize);
    let listed = count.and_then(|count| file.vocab.get(..count));
    let listed = listed
        .filter(|_| size as usize <= MAX_TOKENS)
        .ok_or_else(|| {
            let count = file.vocab.len();
            format!("{first} special tokens and its {count} others do not make {size} tokens")
        })?;
    let tokens = (0..).zip(listed).map(|(rank, token)| {
        let bytes = BASE64_STANDARD.decode(&token.token_bytes).ok();
        let bytes = bytes.filter(|_| token.rank == rank);
        let cause = || format!("entry {rank} of `vocab` has another rank, or is not in Base64");
        Ok((bytes.ok_or_else(cause)?, first + rank))
    });
    let named: Vec<(u32, &str)> = match &file.special_tokens {
        Some(all) => Vec::from_iter(all.iter().map(|it| (it.rank, it.token_str.as_str()))),
        None if version.is_some_and(|version| version <= LAST_WITHOUT_SPECIALS) => {
            (0..).zip(EARLY_SPECIALS.split(' ')).collect()
        }
        None => return Err("it has no `special_tokens`, which its version needs".into()),
    };
    if let Some((id, text)) = named.iter().find(|(id, _)| *id >= first) {
        return Err(format!(
            "{text:?} has the rank {id}, but there are {first} special tokens"
        ));
    }
    let spare = (0..first).map(|id| (id, format!("<SPECIAL_{id}>")));
    let named = named.into_iter().map(|(id, text)| (id, text.to_owned()));
    let mut specials = BTreeMap::from_iter(spare);
    specials.extend(named);
    Ok(Ranks {
        tokens: tokens.collect::<Result<_, String>>()?,
        specials,
        pattern: file.config.pattern.clone(),
    })
}
