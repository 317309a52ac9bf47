//! A file's tokens, as they are once llama.cpp has loaded them.

use std::sync::Arc;

use super::charsmap::Charsmap;
use super::roles::Roles;
use super::settings::{Settings, text, typed};
use super::table::StringTable;
use super::{Flag, PreTokenizer, Result, Support, TokenId, TokenizerError, refused};
use crate::gguf::keys::tokenizer as key;
use crate::gguf::{Array, Metadata, Strings, Value};

/// The other values of `tokenizer.ggml.model` that llama.cpp loads.
const UNMODELLED_MODELS: [&str; 8] = [
    "hybriddna",
    "no_vocab",
    "none",
    "plamo2",
    "plamo3",
    "rwkv",
    "test",
    "whitespace",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ByteBpe,
    SentencePieceBpe,
    SentencePiece,
    WordPiece,
    Unigram,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenType {
    Undefined,
    Normal,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte,
}

impl TokenType {
    fn from_code(code: i32) -> Self {
        match code {
            1 => Self::Normal,
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Undefined,
        }
    }

    pub fn is_special(self) -> bool {
        self.is_hidden() || self == Self::UserDefined
    }

    /// Whether it is read from text, and written to it, only on request.
    pub fn is_hidden(self) -> bool {
        matches!(self, Self::Control | Self::Unknown)
    }
}

/// All that does not depend on the pre-tokenizer.
pub(super) struct Stored {
    pub model: String,
    pub tokens: StringTable,
    /// As the file declares them.
    pub types: Vec<TokenType>,
    /// Empty if the file has none.
    scores: Vec<f32>,
    /// Each is two tokens with a space between. Its position is its rank.
    pub merges: StringTable,
    pub charsmap: Charsmap,
    pub settings: Settings,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Vocabulary {
    pub(super) stored: Arc<Stored>,
    pub(super) roles: Arc<Roles>,
    kind: Kind,
    pre_tokenizer: Option<&'static PreTokenizer>,
}

impl Vocabulary {
    /// A pre-tokenizer that is not modelled loads; only its tokenizer is not to be had. A BPE
    /// vocabulary that names none gets `default`.
    pub fn load(metadata: &Metadata) -> Result<Self> {
        let model = required(key::MODEL, text(metadata, key::MODEL)?)?;
        let name = text(metadata, key::PRE)?.filter(|name| !name.is_empty());
        let (kind, name) = match model.as_str() {
            "gpt2" => (Kind::ByteBpe, Some(name.as_deref().unwrap_or("default"))),
            "gemma4" => (Kind::SentencePieceBpe, Some("gemma4")),
            "llama" => (Kind::SentencePiece, None),
            "bert" => (Kind::WordPiece, None),
            "t5" => (Kind::Unigram, None),
            other if UNMODELLED_MODELS.contains(&other) => {
                let cause = format!("the tokenizer model {other:?} is not modelled");
                return Err(TokenizerError::NotModelled(cause));
            }
            other => return refused(format!("llama.cpp knows no tokenizer model {other:?}")),
        };
        let rule = name.map(loadable).transpose()?;
        let stored = Stored::read(metadata, model, kind, rule)?;
        Self::assemble(Arc::new(stored), kind, rule)
    }

    /// As if `tokenizer.ggml.pre` held another name. Only the model `gpt2` reads that key.
    pub fn with_pre_tokenizer(&self, name: &str) -> Result<Self> {
        match self.stored.model.as_str() {
            "gpt2" => Self::assemble(self.stored.clone(), self.kind, Some(loadable(name)?)),
            _ => Ok(self.clone()),
        }
    }

    fn assemble(
        stored: Arc<Stored>,
        kind: Kind,
        pre_tokenizer: Option<&'static PreTokenizer>,
    ) -> Result<Self> {
        let kind = match pre_tokenizer {
            Some(rule) if rule.has(Flag::RawText) => Kind::SentencePieceBpe,
            Some(_) => Kind::ByteBpe,
            None => kind,
        };
        Ok(Self {
            roles: Arc::new(Roles::assign(&stored, kind, pre_tokenizer)?),
            stored,
            kind,
            pre_tokenizer,
        })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Only the two kinds of BPE have one.
    pub fn pre_tokenizer(&self) -> Option<&'static PreTokenizer> {
        self.pre_tokenizer
    }

    pub fn len(&self) -> usize {
        self.stored.tokens.len()
    }

    /// As the file spells it, such as `Ġthe`. [`Self::piece`] gives what it stands for.
    pub fn text(&self, id: TokenId) -> Option<&[u8]> {
        ((id as usize) < self.len()).then(|| self.stored.tokens.get(id))
    }

    pub fn id(&self, text: impl AsRef<[u8]>) -> Option<TokenId> {
        self.stored.tokens.find(text.as_ref())
    }

    /// With the corrections that llama.cpp makes to well-known spellings.
    pub fn token_type(&self, id: TokenId) -> Option<TokenType> {
        self.roles.types.get(id as usize).copied()
    }

    pub fn bos(&self) -> Option<TokenId> {
        self.roles.bos
    }

    pub fn eos(&self) -> Option<TokenId> {
        self.roles.eos
    }

    /// The tokens at which generation stops, in ascending order.
    pub fn stop_tokens(&self) -> &[TokenId] {
        &self.roles.stops
    }

    /// The ids that `add_special` puts before and after the text.
    pub fn added_tokens(&self) -> Result<(Option<TokenId>, Option<TokenId>)> {
        let added = |wanted: bool, id: Option<TokenId>, key: &str| match id {
            None if wanted => refused(format!(
                "{key} names no token, so llama.cpp aborts when it adds one"
            )),
            _ => Ok(id.filter(|_| wanted)),
        };
        let roles = &self.roles;
        Ok(match self.kind {
            // llama.cpp does not look at the flags of this kind.
            Kind::WordPiece => (
                added(true, roles.bos, key::BOS_ID)?,
                added(true, roles.separator, key::SEPARATOR_ID)?,
            ),
            _ => (
                added(roles.add_bos, roles.bos, key::BOS_ID)?,
                added(roles.add_eos, roles.eos, key::EOS_ID)?,
            ),
        })
    }

    pub(super) fn unknown(&self) -> Result<TokenId> {
        required(key::UNKNOWN_ID, self.roles.unknown)
    }

    pub(super) fn score(&self, id: TokenId) -> f32 {
        self.stored.scores.get(id as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn byte_token(&self, byte: u8) -> Option<TokenId> {
        self.id(format!("<0x{byte:02X}>"))
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.stored.settings
    }

    pub(super) fn has(&self, flag: Flag) -> bool {
        self.pre_tokenizer.is_some_and(|rule| rule.has(flag))
    }

    pub(super) fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        (self.pre_tokenizer).map_or_else(|| Ok(vec![text]), |rule| rule.split(text))
    }
}

impl Stored {
    fn read(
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
            None => None,
            Some(rule) if rule.has(Flag::MergesOptional) => strings(metadata, key::MERGES)?,
            Some(_) => Some(required(key::MERGES, strings(metadata, key::MERGES)?)?),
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

fn loadable(name: &str) -> Result<&'static PreTokenizer> {
    match PreTokenizer::named(name) {
        Some(rule) if rule.support != Support::Refused => Ok(rule),
        _ => refused(format!(
            "llama.cpp, as far as this version knows it, has no pre-tokenizer {name:?}"
        )),
    }
}

fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    value.map_or_else(|| refused(format!("{key} is missing")), Ok)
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
