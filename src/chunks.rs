//! Cuts a text into sequences of equal length, the same ones that llama-perplexity and
//! llama-imatrix take.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::path::Path;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::text;
use crate::tokenizer::{self, EncodeOptions, TokenId, TokenizerError};

/// Unless the model's context is shorter.
const CHUNK_LEN: u64 = 512;
const LEAST_CHUNK_LEN: u64 = 8;
/// Encoding takes some tens of bytes of memory for each byte of text.
const MAX_ENCODED_BYTES: usize = 16 << 20;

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
        let context = metadata
            .architecture_key("context_length")
            .and_then(|len| len.as_u64());
        let len = context
            .unwrap_or(CHUNK_LEN)
            .clamp(LEAST_CHUNK_LEN, CHUNK_LEN) as usize;
        let about = |error: TokenizerError| error.about(label);
        let tokenizer = tokenizer::load(metadata).map_err(about)?;
        let (opening, _) = tokenizer.vocabulary().prompt_frame().map_err(about)?;
        let options = EncodeOptions {
            add_special: true,
            parse_special: false,
        };
        // A chunk to spare keeps the place where the text is cut from changing any token in use.
        let enough = most.get().saturating_add(1).saturating_mul(len);
        let mut tokens = text.encode_start(enough, |start| {
            tokenizer.encode(start, options).map_err(about)
        })?;
        let is_blank = text.content.trim().is_empty();
        if is_blank || tokens.len() < len {
            let cause = match is_blank {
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

impl Display for Chunks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.count() == 1 { "" } else { "s" };
        write!(out, "{} chunk{plural} of {} tokens", self.count(), self.len)
    }
}

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            label: path.display().to_string(),
            content: text::read_text(path)?,
        })
    }

    /// At least `enough` tokens, or all that there are.
    fn encode_start(
        &self,
        enough: usize,
        encode: impl Fn(&str) -> Result<Vec<TokenId>>,
    ) -> Result<Vec<TokenId>> {
        let mut bytes = enough;
        loop {
            bytes = bytes.saturating_mul(6).min(MAX_ENCODED_BYTES);
            let start = &self.content[..self.content.floor_char_boundary(bytes)];
            let is_whole = start.len() == self.content.len();
            if !is_whole && enough > MAX_ENCODED_BYTES {
                return Err(self.too_long());
            }
            let tokens = encode(&start.replace("\r\n", "\n"))?;
            if is_whole || tokens.len() >= enough {
                return Ok(tokens);
            } else if bytes == MAX_ENCODED_BYTES {
                return Err(self.too_long());
            }
        }
    }

    fn too_long(&self) -> Error {
        let cause = format!(
            "no more than {} MiB of a text can be used",
            MAX_ENCODED_BYTES >> 20
        );
        Error::invalid(
            &self.label,
            cause,
            "Take its start with --chunks, such as --chunks 200.",
        )
    }
}
