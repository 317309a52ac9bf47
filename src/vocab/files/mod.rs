//! Reads each form in which a tokenizer is published into one description.

mod json;
mod plain;
mod sentencepiece;
mod settings;
mod templates;

use serde_json::Value;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

pub use settings::Settings;
pub use templates::Templates;

use crate::error::{Error, Result};
use crate::source::Repository;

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
}

impl Model {
    pub fn unknown_token(&self) -> Option<&str> {
        match self {
            Self::Bpe { options, .. } => options.unknown.as_deref(),
            Self::WordPiece { unknown, .. } => Some(unknown),
            Self::Unigram {
                pieces, unknown, ..
            } => Some(&pieces.get((*unknown)?)?.0),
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
pub fn read(repository: &dyn Repository, settings: &Settings) -> Result<Definition> {
    let has = |name| repository.has(name);
    if has(json::FILE) {
        json::read(repository, settings)
    } else if let Some(name) = sentencepiece::FILES.into_iter().find(|name| has(name)) {
        sentencepiece::read(repository, name, settings)
    } else if plain::BPE_FILES.into_iter().all(has) {
        plain::read_bpe(repository, settings)
    } else if has(plain::WORD_PIECE_FILE) {
        plain::read_word_piece(repository, settings)
    } else {
        Err(Error::invalid(
            repository.label(),
            "has no tokenizer.json, tokenizer.model, vocab.json with merges.txt, or vocab.txt",
            "Copy the tokenizer files from the model that this one was trained from.",
        ))
    }
}

/// Whether there is a SentencePiece model, whichever file is read.
pub fn has_sentencepiece_model(repository: &dyn Repository) -> bool {
    (sentencepiece::FILES.iter()).any(|name| repository.has(name))
}

pub fn has_tokenizer_json(repository: &dyn Repository) -> bool {
    repository.has(json::FILE)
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
