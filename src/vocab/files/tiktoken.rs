//! tiktoken's own files, with a line for each token: its bytes in Base64, and its rank.
//!
//! The split rule and the special tokens are in the publisher's code, which is never run. So they
//! are those that the tokenizer's class is known to have, and any other class is refused.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ranks::Ranks;
use super::{Definition, Settings, class_name, damaged, patterns, read_json};
use crate::error::{Error, Result};
use crate::source::Repository;

pub const GROK_FILE: &str = "tokenizer.tok.json";

/// What a publisher's code adds to the file.
struct Class {
    pattern: &'static str,
    /// How many tokens the published file has.
    ranks: u64,
    /// These follow the last rank.
    specials: fn() -> Vec<String>,
    /// The tokens for roles that the settings may leave out.
    roles: &'static [(&'static str, &'static str)],
    /// The tokens that are put before every text.
    opening: &'static [&'static str],
    composes_accents: bool,
}

const QWEN: Class = Class {
    pattern: patterns::QWEN2,
    ranks: 151_643,
    specials: || numbered("endoftext im_start im_end", "extra", 0..205),
    roles: &[
        ("bos_token", "<|endoftext|>"),
        ("eos_token", "<|endoftext|>"),
    ],
    opening: &[],
    composes_accents: true,
};
const HUNYUAN: Class = Class {
    ranks: 127_957,
    specials: || numbered("endoftext startoftext bos eos pad", "extra", 0..205),
    roles: &[("bos_token", "<|bos|>"), ("eos_token", "<|eos|>")],
    ..QWEN
};
/// Its settings name its special tokens, as do those of GLM-4.
const KIMI: Class = Class {
    pattern: patterns::KIMI,
    ranks: 163_584,
    specials: Vec::new,
    roles: &[("bos_token", "[BOS]"), ("eos_token", "[EOS]")],
    opening: &[],
    composes_accents: false,
};
const GLM4: Class = Class {
    pattern: patterns::LLAMA3,
    ranks: 151_329,
    roles: &[("eos_token", "<|endoftext|>")],
    opening: &["[gMASK]", "<sop>"],
    ..KIMI
};
const LLAMA4: Class = Class {
    pattern: patterns::O200K,
    ranks: 200_000,
    specials: || numbered("begin_of_text end_of_text", "", 0..0),
    ..LLAMA3
};
const LLAMA3: Class = Class {
    pattern: patterns::LLAMA3,
    ranks: 128_000,
    specials: || {
        let named = "begin_of_text end_of_text reserved_special_token_0 reserved_special_token_1 \
            finetune_right_pad_id reserved_special_token_2 start_header_id end_header_id eom_id \
            eot_id python_tag";
        numbered(named, "reserved_special_token", 3..248)
    },
    roles: &[
        ("bos_token", "<|begin_of_text|>"),
        ("eos_token", "<|end_of_text|>"),
    ],
    opening: &["<|begin_of_text|>"],
    composes_accents: false,
};

/// Tokens spelt `<|name|>`: the `named` ones, then one for each number.
fn numbered(named: &str, stem: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    let names = named.split(' ').map(String::from);
    let names = names.chain(numbers.map(|number| format!("{stem}_{number}")));
    names.map(|name| format!("<|{name}|>")).collect()
}

fn class_of(repository: &dyn Repository, name: &str, settings: &Settings) -> Result<Class> {
    let class = class_name(repository, settings)?;
    Ok(match (name, class.trim_end_matches("fast")) {
        ("qwen.tiktoken", "qwentokenizer" | "qwen") => QWEN,
        ("hy.tiktoken", "hytokenizer") => HUNYUAN,
        ("tiktoken.model", "tiktokentokenizer") => KIMI,
        ("tokenizer.model", "chatglm4tokenizer" | "chatglm") => GLM4,
        ("tokenizer.model", "llama" | "llamatokenizer") => LLAMA3,
        ("tokenizer.model", "llama4" | "llama4_text") => LLAMA4,
        _ => {
            return Err(Error::invalid(
                repository.describe(name),
                format!(
                    "a tiktoken file does not say how text is split, and that is not known for \
                     the tokenizer class or model type {class:?}"
                ),
                "Add the model's tokenizer.json, or the tokenizer_config.json that names its class.",
            ));
        }
    })
}

/// Whether its name alone shows it to be such a file. `tokenizer.model` may be one too.
pub fn is_named(name: &str) -> bool {
    name == "tiktoken.model" || (name.ends_with(".tiktoken") && !name.contains('/'))
}

/// Whether the file begins as tiktoken's do. No SentencePiece model does.
pub fn is_tiktoken(bytes: &[u8]) -> bool {
    let line = bytes.split(|&byte| byte == b'\n').next();
    let line = line.and_then(|line| str::from_utf8(line).ok());
    line.is_some_and(|line| entry(line.trim_start_matches('\u{feff}')).is_some())
}

fn entry(line: &str) -> Option<(Vec<u8>, u32)> {
    let (token, rank) = line.trim_end().split_once(' ')?;
    Some((BASE64_STANDARD.decode(token).ok()?, rank.parse().ok()?))
}

pub fn read(
    repository: &dyn Repository,
    name: &str,
    settings: &mut Settings,
) -> Result<Definition> {
    let (file, class) = (
        repository.describe(name),
        class_of(repository, name, settings)?,
    );
    let lines = repository.text(name)?.unwrap_or_default();
    let lines = (1..)
        .zip(lines.lines())
        .filter(|(_, line)| !line.is_empty());
    let entries = lines.map(|(number, line)| {
        let cause = || format!("line {number} is not a token in Base64 and its rank");
        entry(line).ok_or_else(|| damaged(&file, cause()))
    });
    let mut tokens = entries.collect::<Result<Vec<_>>>()?;
    // Hunyuan's code ignores the ranks in the file, and numbers the distinct tokens.
    if name == "hy.tiktoken" {
        let mut seen = HashSet::new();
        tokens.retain(|(bytes, _)| seen.insert(bytes.clone()));
        (tokens.iter_mut().zip(0..)).for_each(|(token, id)| token.1 = id);
    }
    // A file that is cut off after a line looks whole, and would shift the special tokens.
    let (found, published) = (tokens.len() as u64, class.ranks);
    if found < published && stated_size(repository)? >= Some(published) {
        let cause = format!("it is cut off: it has {found} of this tokenizer's {published} tokens");
        return Err(damaged(&file, cause));
    }
    let ranks = Ranks {
        specials: (tokens.len() as u32..).zip((class.specials)()).collect(),
        tokens,
        pattern: class.pattern.into(),
    };
    let mut definition = ranks.into_definition(file, settings)?;
    definition.assume_roles(class.roles, class.opening, settings);
    (definition.normalizer).extend(class.composes_accents.then(|| json!({"type": "NFC"})));
    Ok(definition)
}

fn stated_size(repository: &dyn Repository) -> Result<Option<u64>> {
    let config = Value::from(repository.json_object("config.json")?);
    let places = [
        "/text_config/vocab_size",
        "/vocab_size",
        "/padded_vocab_size",
    ];
    Ok(places.iter().find_map(|it| config.pointer(it)?.as_u64()))
}

#[derive(Deserialize)]
struct GrokFile {
    regular_tokens: Vec<GrokToken>,
    special_tokens: Vec<GrokToken>,
    word_split: String,
    pat_str: Option<String>,
}

#[derive(Deserialize)]
struct GrokToken {
    bytes: Vec<u8>,
    token: u32,
}

/// Grok 2 keeps the same in JSON, with its special tokens and the name of its split rule.
pub fn read_grok(repository: &dyn Repository, settings: &mut Settings) -> Result<Definition> {
    let file = repository.describe(GROK_FILE);
    let parsed: GrokFile = read_json(repository, GROK_FILE, "a tokenizer")?;
    let usual = (parsed.word_split == "V1").then(|| patterns::QWEN2.to_owned());
    let unknown = || format!("its word_split is {:?}, not \"V1\"", parsed.word_split);
    let special = |it: &GrokToken| (it.token, String::from_utf8_lossy(&it.bytes).into_owned());
    let ranks = Ranks {
        pattern: (parsed.pat_str.or(usual)).ok_or_else(|| damaged(&file, unknown()))?,
        specials: parsed.special_tokens.iter().map(special).collect(),
        tokens: Vec::from_iter((parsed.regular_tokens.into_iter()).map(|it| (it.bytes, it.token))),
    };
    let mut definition = ranks.into_definition(file, settings)?;
    let roles = [
        ("eos_token", "<|eos|>"),
        ("eot_token", "<|separator|>"),
        ("pad_token", "<|pad|>"),
    ];
    definition.assume_roles(&roles, &[], settings);
    Ok(definition)
}
