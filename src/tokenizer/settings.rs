//! Reads the tokenizer's keys, as strict about their types as llama.cpp is.

use super::{Result, TokenId, refused};
use crate::gguf::keys::{self, tokenizer as key};
use crate::gguf::{Metadata, Value};

/// Reads `key` if it is there. `read` gives `None` for a value of the wrong type.
pub fn typed<'a, T>(
    metadata: &'a Metadata,
    key: &str,
    expected: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = metadata.get(key) else {
        return Ok(None);
    };
    match read(value) {
        None => refused(format!(
            "{key} has the type {}, and llama.cpp needs {expected}",
            value.type_name()
        )),
        found => Ok(found),
    }
}

pub fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    value.map_or_else(|| refused(format!("{key} is missing")), Ok)
}

pub fn text(metadata: &Metadata, key: &str) -> Result<Option<String>> {
    typed(metadata, key, "string", |value| match value {
        Value::String(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    })
}

fn flag(metadata: &Metadata, key: &str) -> Result<Option<bool>> {
    typed(metadata, key, "bool", |value| match value {
        Value::Bool(flag) => Some(*flag),
        _ => None,
    })
}

/// What the file says. `None` leaves a setting to the kind and the pre-tokenizer.
pub struct Settings {
    pub bos: Option<TokenId>,
    pub eos: Option<TokenId>,
    pub unknown: Option<TokenId>,
    pub separator: Option<TokenId>,
    /// The ends of a turn and of a message.
    pub turn_ends: [Option<TokenId>; 2],
    /// For filling in the middle: prefix, suffix, middle, padding, repository and file separator.
    pub infill: [Option<TokenId>; 6],
    pub add_bos: Option<bool>,
    pub add_eos: Option<bool>,
    pub add_space_prefix: Option<bool>,
    pub clean_spaces: Option<bool>,
    /// Unless it is `never`, which changes nothing.
    pub prepend_scheme: Option<String>,
    pub remove_extra_whitespace: bool,
    pub nfc: bool,
    pub lowercase: bool,
    pub strip_accents: bool,
    /// In lower case. llama.cpp recognises a few models by it.
    pub model_name: String,
    pub architecture: String,
}

impl Settings {
    pub fn read(metadata: &Metadata, token_count: usize) -> Result<Self> {
        let flag = |key| flag(metadata, key);
        // llama.cpp passes over an id that is out of range.
        let id = |key| {
            let id = typed(metadata, key, "u32", |value| match value {
                Value::U32(id) => Some(*id),
                _ => None,
            });
            id.map(|id| id.filter(|&id| (id as usize) < token_count))
        };
        // These change no ids, but a wrong type stops the file from loading.
        id(key::PADDING_ID)?;
        id(key::MASK_ID)?;
        id(key::TOKEN_TYPE_COUNT)?;
        flag(key::ADD_SEPARATOR)?;

        let mut infill = [None; 6];
        let older_keys = key::OLDER_INFILL_IDS.into_iter().enumerate();
        for (role, key) in key::INFILL_IDS.into_iter().enumerate().chain(older_keys) {
            infill[role] = id(key)?.or(infill[role]);
        }
        let usually_lowers = metadata.text(key::MODEL) != Some("whitespace");
        let lowercase = flag(key::LOWERCASE)?.unwrap_or(usually_lowers);
        let model_name = text(metadata, keys::NAME)?.unwrap_or_default();
        Ok(Self {
            bos: id(key::BOS_ID)?,
            eos: id(key::EOS_ID)?,
            unknown: id(key::UNKNOWN_ID)?,
            separator: id(key::SEPARATOR_ID)?,
            turn_ends: [id(key::EOT_ID)?, id(key::EOM_ID)?],
            infill,
            add_bos: flag(key::ADD_BOS)?,
            add_eos: flag(key::ADD_EOS)?,
            add_space_prefix: flag(key::ADD_SPACE_PREFIX)?,
            clean_spaces: flag(key::CLEAN_SPACES)?,
            prepend_scheme: text(metadata, key::PREPEND_SCHEME)?.filter(|scheme| scheme != "never"),
            remove_extra_whitespace: flag(key::REMOVE_EXTRA_WHITESPACE)?.unwrap_or(false),
            nfc: flag(key::NFC)?.unwrap_or(false),
            lowercase,
            strip_accents: flag(key::STRIP_ACCENTS)?.unwrap_or(lowercase),
            model_name: model_name.to_ascii_lowercase(),
            architecture: text(metadata, keys::ARCHITECTURE)?.unwrap_or_default(),
        })
    }
}
