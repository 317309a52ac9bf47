//! Cuts a text into sequences of equal length, the same ones that llama-perplexity and
//! llama-imatrix take.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::text::LazyText;
use crate::tokenizer::{self, EncodeOptions, TokenId, TokenizerError};

/// Unless the model's context is shorter.
const CHUNK_LEN: u64 = 512;
const LEAST_CHUNK_LEN: u64 = 8;
/// Encoding takes some tens of bytes of memory for each byte of text.
const MAX_ENCODED_BYTES: usize = 16 << 20;

/// What is read, and what messages and metadata call it.
pub struct Text {
    pub label: String,
    content: Mutex<LazyText>,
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
        Self::mix(std::slice::from_ref(text), most, label, metadata)
    }

    /// As `cut`, taking a chunk from each text in turn. When one text ends, the others go on.
    pub fn mix(
        texts: &[Text],
        most: NonZeroUsize,
        label: &str,
        metadata: &Metadata,
    ) -> Result<Self> {
        if most.get() < texts.len() {
            let count = texts.len();
            return Err(Error::invalid(
                format!("--chunks {most}"),
                format!("each of the {count} texts needs at least one chunk"),
                format!("Give --chunks {count} or more."),
            ));
        }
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
        let encode = |start: &str| tokenizer.encode(start, options).map_err(about);
        let encoded = texts.iter().map(|text| text.tokens(most, len, encode));
        let encoded: Vec<Vec<TokenId>> = encoded.collect::<Result<_>>()?;
        let rounds = encoded.iter().map(|tokens| tokens.len() / len).max();
        let in_turn = (0..rounds.unwrap_or(0)).flat_map(|round| {
            (encoded.iter()).filter_map(move |tokens| tokens.chunks_exact(len).nth(round))
        });
        let mut tokens = Vec::from_iter(in_turn.take(most.get())).concat();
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
    pub fn new(label: &str, content: &str) -> Self {
        Self {
            label: label.into(),
            content: Mutex::new(content.to_owned().into()),
        }
    }

    /// Reads no further than the chunks that are cut from it.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            label: path.display().to_string(),
            content: Mutex::new(LazyText::open(path)?),
        })
    }

    /// For a file's metadata, where the folders should stay private.
    pub fn file_name(&self) -> String {
        let name = Path::new(&self.label).file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Enough for `most` chunks of `len` tokens, or all that there are. Refuses less than a chunk.
    fn tokens(
        &self,
        most: NonZeroUsize,
        len: usize,
        encode: impl Fn(&str) -> Result<Vec<TokenId>>,
    ) -> Result<Vec<TokenId>> {
        let mut content = self.content.lock().expect("no holder panics");
        // A chunk to spare keeps the place where the text is cut from changing any token in use.
        let enough = most.get().saturating_add(1).saturating_mul(len);
        let mut bytes = enough;
        let cause = loop {
            bytes = bytes.saturating_mul(6).min(MAX_ENCODED_BYTES);
            let (start, is_whole) = content.start(bytes)?;
            if !is_whole && enough > MAX_ENCODED_BYTES {
                return Err(self.too_long());
            } else if is_whole && start.trim().is_empty() {
                break "it holds no text".into();
            }
            let tokens = encode(&start.replace("\r\n", "\n"))?;
            if is_whole && tokens.len() < len {
                break format!(
                    "it has only {} tokens, and one chunk takes {len}",
                    tokens.len()
                );
            } else if is_whole || tokens.len() >= enough {
                return Ok(tokens);
            } else if bytes == MAX_ENCODED_BYTES {
                return Err(self.too_long());
            }
        };
        let remedy = "Give a longer text; about 100 kB is usual.";
        Err(Error::invalid(&self.label, cause, remedy))
    }

    fn too_long(&self) -> Error {
        let cause = format!(
            "no more than {} MiB of a text can be used",
            MAX_ENCODED_BYTES >> 20
        );
        Error::invalid(
            &self.label,
            cause,
            "Use only its start, for example with --chunks 200.",
        )
    }
}
