//! Reads a file's lists: tokens, types, scores and merges.

use super::charsmap::Charsmap;
use super::settings::{Settings, required, typed};
use super::table::StringTable;
use super::{Flag, Kind, PreTokenizer, Result, TokenType, refused};
use crate::gguf::keys::tokenizer as key;
use crate::gguf::{Array, Metadata, Strings, Value};

/// All that does not depend on the pre-tokenizer.
pub struct Stored {
    pub model: String,
    pub tokens: StringTable,
    /// As the file declares them.
    pub types: Vec<TokenType>,
    /// Empty if the file has none.
    pub scores: Vec<f32>,
    /// Each is two tokens with a space between. Its position is its rank.
    pub merges: StringTable,
    pub charsmap: Charsmap,
    pub settings: Settings,
}

impl Stored {
    pub fn read(
        metadata: &Metadata,
        model: String,
        kind: Kind,
        rule: Option<&PreTokenizer>,
    ) -> Result<Self> {
        let tokens = token_table(required(key::TOKENS, strings(metadata, key::TOKENS)?)?)?;
        let count = tokens.len();
        let types = typed(metadata, key::TOKEN_TYPES, "[i32]", |value| match value {
            Value::Array(Array::I32(codes)) => {
                Some(codes.iter().copied().map(TokenType::from_code).collect())
            }
            _ => None,
        })?;
        let types = one_each(key::TOKEN_TYPES, types, count)?;
        let types = types.unwrap_or_else(|| vec![TokenType::Normal; count]);
        let scores = typed(metadata, key::SCORES, "[f32]", |value| match value {
            Value::Array(Array::F32(scores)) => Some(scores.clone()),
            Value::Array(Array::I32(scores)) => Some(scores.iter().map(|&n| n as f32).collect()),
            _ => None,
        })?;

        let listed = match rule {
            None if kind != Kind::WhitespaceBpe => None,
            Some(rule) if rule.has(Flag::MergesOptional) => strings(metadata, key::MERGES)?,
            _ => Some(required(key::MERGES, strings(metadata, key::MERGES)?)?),
        };
        let mut merges = StringTable::new(listed.map_or(0, Strings::len));
        for merge in listed.into_iter().flat_map(Strings::iter) {
            merges.push(before_nul(merge));
        }
        Ok(Self {
            model,
            tokens,
            types,
            scores: one_each(key::SCORES, scores, count)?.unwrap_or_default(),
            merges,
            charsmap: match kind {
                Kind::Unigram => Charsmap::read(metadata)?,
                _ => Charsmap::default(),
            },
            settings: Settings::read(metadata, count)?,
        })
    }
}

fn strings<'a>(metadata: &'a Metadata, key: &str) -> Result<Option<&'a Strings>> {
    typed(metadata, key, "[string]", |value| match value {
        Value::Array(Array::String(strings)) => Some(strings),
        _ => None,
    })
}

fn one_each<T>(key: &str, mut values: Option<Vec<T>>, count: usize) -> Result<Option<Vec<T>>> {
    if let Some(values) = &mut values {
        let found = values.len();
        if found < count {
            return refused(format!("{key} has {found} entries for {count} tokens"));
        }
        values.truncate(count);
    }
    Ok(values)
}

fn token_table(tokens: &Strings) -> Result<StringTable> {
    let mut table = StringTable::new(tokens.len());
    for (id, text) in tokens.iter().map(before_nul).enumerate() {
        let earlier = match text {
            [] => table.push(format!("[EMPTY_{id}]").as_bytes()),
            _ => table.push(text),
        };
        if let Some(earlier) = earlier {
            return refused(format!(
                "tokens {earlier} and {id} are both {:?}, on which llama.cpp aborts",
                String::from_utf8_lossy(table.get(earlier))
            ));
        }
    }
    Ok(table)
}

/// llama.cpp reads the entries of an array as C strings.
fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}
