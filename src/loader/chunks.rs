//! Cuts a text into sequences of equal length, the same ones that llama-perplexity and
//! llama-imatrix take.

use std::num::NonZeroUsize;

use super::tokenizer::{self, EncodeOptions, TokenId};
use crate::error::{Error, Result};
use crate::gguf::Metadata;

/// Unless the model's context is shorter.
const CHUNK_LEN: u64 = 512;
const LEAST_CHUNK_LEN: u64 = 8;

/// What is read, and what messages and metadata call it.
pub struct Text {
    pub label: String,
    pub content: String,
}

#[derive(Clone, PartialEq)]
pub struct Chunks {
    /// Whole chunks, at least one.
    pub tokens: Vec<TokenId>,
    pub len: usize,
}

impl Chunks {
    /// The first `most` chunks, by the tokenizer of the model that `label` names.
    pub fn cut(text: &Text, most: NonZeroUsize, label: &str, metadata: &Metadata) -> Result<Self> {
        let tokenize = || {
            let tokenizer = tokenizer::load(metadata)?;
            let options = EncodeOptions {
                add_special: true,
                parse_special: false,
            };
            let (opening, _) = tokenizer.vocabulary().added_tokens()?;
            Ok((tokenizer.encode(&text.content, options)?, opening))
        };
        let (mut tokens, opening) =
            tokenize().map_err(|error: tokenizer::TokenizerError| error.about(label))?;
        let context = metadata
            .architecture_key("context_length")
            .and_then(|len| len.as_u64());
        let len = context
            .unwrap_or(CHUNK_LEN)
            .clamp(LEAST_CHUNK_LEN, CHUNK_LEN) as usize;
        if tokens.len() < len {
            let cause = match text.content.trim().is_empty() {
                true => "it holds no text".into(),
                false => format!(
                    "it has only {} tokens, and one chunk takes {len}",
                    tokens.len()
                ),
            };
            let remedy = "Give a longer text: some 100 kB is usual.";
            return Err(Error::invalid(&text.label, cause, remedy));
        }
        tokens.truncate((tokens.len() / len).min(most.get()) * len);
        if let Some(opening) = opening {
            tokens
                .iter_mut()
                .step_by(len)
                .for_each(|first| *first = opening);
        }
        Ok(Self { tokens, len })
    }

    pub fn count(&self) -> usize {
        self.tokens.len() / self.len
    }
}
