//! Reads each form in which a tokenizer is published into one description.

mod json;
mod patterns;
mod plain;
mod plamo;
mod ranks;
mod rwkv;
mod sentencepiece;
mod settings;
mod tekken;
mod templates;
mod tiktoken;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

pub use rwkv::bytes_of as rwkv_bytes;
pub use settings::Settings;
pub use templates::{Templates, mistral_template};

use crate::error::{Error, Result};
use crate::source::Repository;
use crate::text;

/// Sixteen times the largest published vocabulary.
pub const MAX_TOKENS: usize = 1 << 22;

/// How SentencePiece spells a space.
pub const SPACE_MARK: &str = "▁";

/// The text of an id that stands for nothing.
pub fn padding(id: usize) -> String {
    format!("[PAD{id}]")
}

/// What a `tokenizer.json` says, or would say.
pub struct Definition {
    /// What messages call the file that it came from.
    pub file: String,
    pub model: Model,
    /// The steps of the normalizer, as `tokenizer.json` writes them, with sequences flattened.
    pub normalizer: Vec<Value>,
    /// The same for the pre-tokenizer.
    pub pre_tokenizer: Vec<Value>,
    pub added_tokens: Vec<AddedToken>,
    /// What the post-processor adds.
    pub frame: Frame,
    /// By id, if the file has its own.
    pub scores: Option<Vec<f32>>,
    /// The merges were derived from ranks, which other converters do in other ways.
    pub has_ranks: bool,
    /// An ordinary token at which the model's replies end.
    pub turn_end: Option<u32>,
    /// Of a tokenizer in one of Mistral's own forms. It decides how a conversation is written.
    pub mistral_version: Option<u32>,
}

impl Definition {
    /// One that gives the text to its model as it is.
    fn new(file: String, model: Model) -> Self {
        Self {
            file,
            model,
            normalizer: Vec::new(),
            pre_tokenizer: Vec::new(),
            added_tokens: Vec::new(),
            frame: Frame::default(),
            scores: None,
            has_ranks: false,
            turn_end: None,
            mistral_version: None,
        }
    }

    /// Supplies what a tokenizer's class has built in: tokens for the `roles` that the settings
    /// leave out, and those that it puts before every text. Absent tokens are passed over.
    fn assume_roles(&mut self, roles: &[(&str, &str)], opening: &[&str], settings: &mut Settings) {
        let id = |text: &str| self.model.id(text);
        for (key, text) in roles.iter().filter(|(_, text)| id(text).is_some()) {
            settings.assume_token(key, text);
        }
        self.frame.before = opening.iter().filter_map(|text| id(text)).collect();
    }
}

pub enum Model {
    Bpe {
        vocab: Vocab,
        merges: Merges,
        options: BpeOptions,
    },
    WordPiece {
        vocab: Vocab,
        unknown: String,
        max_word_chars: usize,
    },
    Unigram {
        pieces: Vec<(String, f64)>,
        unknown: Option<usize>,
        byte_fallback: bool,
    },
    /// With its tokens escaped, as in a GGUF file.
    Rwkv(Vocab),
    /// Its scores are the definition's.
    Plamo(Vocab),
}

impl Model {
    fn id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Bpe { vocab, .. }
            | Self::WordPiece { vocab, .. }
            | Self::Rwkv(vocab)
            | Self::Plamo(vocab) => vocab.get(token).copied(),
            Self::Unigram { pieces, .. } => {
                let place = pieces.iter().position(|(text, _)| text == token)?;
                Some(place as u32)
            }
        }
    }

    pub fn unknown_token(&self) -> Option<&str> {
        match self {
            Self::Bpe { options, .. } => options.unknown.as_deref(),
            Self::WordPiece { unknown, .. } => Some(unknown),
            Self::Unigram {
                pieces, unknown, ..
            } => Some(&pieces.get((*unknown)?)?.0),
            Self::Rwkv(_) => None,
            Self::Plamo(_) => Some(plamo::UNKNOWN),
        }
    }
}

#[derive(Default)]
pub struct BpeOptions {
    pub unknown: Option<String>,
    pub fuse_unknown: bool,
    pub byte_fallback: bool,
    /// A word that is a token is taken whole.
    pub ignore_merges: bool,
}

/// The ids that are put around every text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
}

impl Frame {
    pub fn around(&self, ids: &[u32]) -> Vec<u32> {
        [&self.before, ids, &self.after].concat()
    }
}

/// Reads the most complete form that the repository has.
pub fn read(repository: &dyn Repository, settings: &mut Settings) -> Result<Definition> {
    let has = |name| repository.has(name);
    if has(json::FILE) {
        json::read(repository, settings)
    } else if has(tekken::FILE) {
        tekken::read(repository, settings)
    } else if let Some(name) = sentencepiece::file_in(repository) {
        let bytes = text::read_bytes(&repository.fetch(name)?)?;
        match tiktoken::is_tiktoken(&bytes) {
            true => tiktoken::read(repository, name, settings),
            false => sentencepiece::read(repository, name, &bytes, settings),
        }
    } else if has(rwkv::FILE) {
        rwkv::read(repository, settings)
    } else if plain::BPE_FILES.into_iter().all(has) {
        plain::read_bpe(repository, settings)
    } else if has(plain::WORD_PIECE_FILE) {
        plain::read_word_piece(repository, settings)
    } else if let Some(name) = (repository.files().keys()).find(|name| tiktoken::is_named(name)) {
        tiktoken::read(repository, name, settings)
    } else if has(tiktoken::GROK_FILE) {
        tiktoken::read_grok(repository, settings)
    } else if has(plamo::FILE) {
        plamo::read(repository, settings)
    } else {
        Err(Error::invalid(
            repository.label(),
            "has no tokenizer.json, tokenizer.model, vocab.json with merges.txt, vocab.txt, \
             tekken.json or other vocabulary",
            "Copy the tokenizer files from the model that this one was trained from.",
        ))
    }
}

/// Whether there is a SentencePiece model, whichever file is read.
pub fn has_sentencepiece_model(repository: &dyn Repository) -> bool {
    (sentencepiece::FILES.iter()).any(|name| repository.has(name))
}

/// In lower case: the tokenizer class, or else the model type from which transformers picks it.
fn class_name(repository: &dyn Repository, settings: &Settings) -> Result<String> {
    let config = repository.json_object("config.json")?.unwrap_or_default();
    let class = settings.get("tokenizer_class").and_then(Value::as_str);
    let is_generic = |class: &&str| {
        class.starts_with("PreTrainedTokenizer") || class.starts_with("TokenizersBackend")
    };
    let class = class.filter(|class| !is_generic(class));
    let name = class.or_else(|| config.get("model_type")?.as_str());
    Ok(name.unwrap_or_default().to_lowercase())
}

pub fn has_tokenizer_json(repository: &dyn Repository) -> bool {
    repository.has(json::FILE)
}

/// For a large file. `what` completes "not ...".
fn read_json<T: DeserializeOwned>(
    repository: &dyn Repository,
    name: &str,
    what: &str,
) -> Result<T> {
    let text = repository.text(name)?.unwrap_or_default();
    serde_json::from_str(&text)
        .map_err(|error| damaged(&repository.describe(name), format!("not {what}: {error}")))
}

/// The step of a pre-tokenizer that makes each match a word of its own.
fn isolating(pattern: &str) -> Value {
    json!({
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": false,
    })
}

pub fn damaged(file: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(file, cause, "Correct the file, or download it again.")
}

/// For a tokenizer that is sound, but of a sort that llama.cpp lacks.
pub fn unsupported(file: &str, what: &str) -> Error {
    Error::invalid(
        file,
        format!("{what}, which a GGUF file cannot describe"),
        "Only byte-level BPE, SentencePiece, WordPiece and Unigram tokenizers can be converted.",
    )
}
