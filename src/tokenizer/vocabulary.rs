//! A file's tokens, as they are once llama.cpp has loaded them.

use std::borrow::Cow;
use std::sync::Arc;

use super::roles::Roles;
use super::settings::{Settings, required, text};
use super::stored::Stored;
use super::table::Lengths;
use super::{
    Flag, Kind, PreTokenizer, Result, Support, TokenId, TokenType, TokenizerError, refused,
};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer as key;

/// The other values of `tokenizer.ggml.model` that llama.cpp loads.
const UNMODELLED_MODELS: [&str; 6] = [
    "hybriddna",
    "no_vocab",
    "none",
    "plamo3",
    "test",
    "whitespace",
];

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
            "whitespace" if name == Some(model.clone()) => (Kind::WhitespaceBpe, None),
            "rwkv" => (Kind::Rwkv, None),
            "plamo2" => (Kind::Plamo, None),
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

    /// The same, for showing.
    pub fn spelling(&self, id: TokenId) -> Option<Cow<'_, str>> {
        self.text(id).map(String::from_utf8_lossy)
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

    /// BOS and EOS as a chat template is given them: empty for one that the model lacks.
    pub fn bos_and_eos_text(&self) -> [Cow<'_, str>; 2] {
        [self.bos(), self.eos()].map(|id| id.and_then(|id| self.spelling(id)).unwrap_or_default())
    }

    /// The tokens at which generation stops, in ascending order.
    pub fn stop_tokens(&self) -> &[TokenId] {
        &self.roles.stops
    }

    /// The ids that `add_special` puts before and after the text.
    pub fn prompt_frame(&self) -> Result<(Option<TokenId>, Option<TokenId>)> {
        let added = |wanted: bool, id: Option<TokenId>, key: &str| match id {
            None if wanted => refused(format!(
                "{key} names no token, so llama.cpp aborts when it adds one"
            )),
            _ => Ok(id.filter(|_| wanted)),
        };
        let roles = &self.roles;
        Ok(match self.kind {
            // llama.cpp does not look at the flags of these kinds.
            Kind::Rwkv | Kind::Plamo => (None, None),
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

    pub(super) fn token_lengths(&self) -> Lengths {
        Lengths::of((0..).map_while(|id| self.text(id)))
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

fn loadable(name: &str) -> Result<&'static PreTokenizer> {
    match PreTokenizer::named(name) {
        Some(rule) if rule.support != Support::Refused => Ok(rule),
        _ => refused(format!(
            "the llama.cpp that this version knows has no pre-tokenizer {name:?}"
        )),
    }
}
