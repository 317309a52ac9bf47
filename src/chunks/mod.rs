//! Cuts texts into sequences of equal length, the same ones that llama-perplexity and
//! llama-imatrix take.
//!
//! A text is a plain file or JSON records. `records` finds each record, `document` understands it,
//! and `rendering` joins them into one text, with the conversations in the model's `chat_template`.

mod built_in;
mod chat_template;
mod conversation;
mod document;
mod format;
mod held_back;
mod records;
mod rendering;
mod text;

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::num::NonZeroUsize;

pub use built_in::test_text;
pub use text::Text;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::report::Reporter;
use crate::tokenizer::{self, TokenId, Tokenizer};

/// Unless the model's context is shorter.
const USUAL_CHUNK_LEN: usize = 512;
pub const LEAST_CHUNK_LEN: usize = 8;
const USUAL_TOKENS: usize = 128 * USUAL_CHUNK_LEN;

#[derive(Clone, PartialEq)]
pub struct Chunks {
    /// Whole chunks, at least one.
    pub tokens: Vec<TokenId>,
    pub len: usize,
    /// For each chunk, the label of its text.
    labels: Vec<String>,
}

impl Chunks {
    pub fn count(&self) -> usize {
        self.tokens.len() / self.len
    }

    /// The labels of the texts that they come from.
    pub fn texts(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(self.labels.iter().cloned()))
    }

    /// The chunks from `first` on, with those of each text together. The texts take turns, so a
    /// sample of every nth chunk could otherwise come from only one of them.
    pub fn by_text(&self, first: usize) -> Vec<&[TokenId]> {
        let mut chunks = Vec::from_iter(self.labelled().skip(first));
        chunks.sort_by_key(|&(label, _)| label);
        Vec::from_iter(chunks.into_iter().map(|(_, chunk)| chunk))
    }

    fn labelled(&self) -> impl Iterator<Item = (&str, &[TokenId])> {
        (self.labels.iter().map(String::as_str)).zip(self.tokens.chunks(self.len))
    }

    fn gather<'a>(len: usize, chunks: impl Iterator<Item = (&'a str, &'a [TokenId])>) -> Self {
        let (labels, chunks): (Vec<&str>, Vec<_>) = chunks.unzip();
        Self {
            tokens: chunks.concat(),
            len,
            labels: Vec::from_iter(labels.into_iter().map(String::from)),
        }
    }
}

impl Display for Chunks {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.count() == 1 { "" } else { "s" };
        write!(out, "{} chunk{plural} of {} tokens", self.count(), self.len)
    }
}

#[derive(Clone, Copy, Default)]
pub struct ChunkOptions {
    /// The most chunks to take. By default, as many as hold `USUAL_TOKENS`.
    pub count: Option<NonZeroUsize>,
    pub len: Option<usize>,
    /// Read the spelling of a special token in a text as that token.
    pub parse_special: bool,
}

/// Cuts texts for one model.
pub struct Chunker<'a> {
    /// Of the model.
    label: &'a str,
    metadata: &'a Metadata,
    tokenizer: Box<dyn Tokenizer>,
    /// The tokens that the model wants before a text, and after it.
    frame: (Option<TokenId>, Option<TokenId>),
    options: ChunkOptions,
    len: usize,
    reporter: &'a dyn Reporter,
}

impl<'a> Chunker<'a> {
    pub fn new(
        options: ChunkOptions,
        label: &'a str,
        metadata: &'a Metadata,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let context = metadata.architecture_key("context_length");
        let context = context.and_then(|len| usize::try_from(len.as_u64()?).ok());
        let longest = context.unwrap_or(usize::MAX).max(LEAST_CHUNK_LEN);
        let len = options.len.unwrap_or(USUAL_CHUNK_LEN.min(longest));
        if len > longest {
            return Err(Error::invalid(
                label,
                format!("its context holds {longest} tokens, so a chunk cannot have {len}"),
                format!("Give --chunk-len {longest} or less."),
            ));
        }
        let tokenizer = tokenizer::load(metadata).map_err(|error| error.about(label))?;
        let frame = tokenizer.vocabulary().prompt_frame();
        Ok(Self {
            label,
            metadata,
            frame: frame.map_err(|error| error.about(label))?,
            tokenizer,
            options,
            len,
            reporter,
        })
    }

    /// The chunks that are asked for.
    pub fn count(&self) -> usize {
        (self.options.count).map_or(USUAL_TOKENS.div_ceil(self.len), NonZeroUsize::get)
    }

    /// Takes a chunk from each text in turn. When one text ends, the others go on.
    pub fn cut(&self, texts: &[Text]) -> Result<Chunks> {
        self.cut_at_most(texts, self.count())
    }

    /// As much of the text as `cut` tokenizes, with its conversations rendered.
    pub fn rendered(&self, text: &Text) -> Result<String> {
        text.encode(self, self.count()).map(|(text, _)| text)
    }

    fn cut_at_most(&self, texts: &[Text], most: usize) -> Result<Chunks> {
        let len = self.len;
        if self.count() < texts.len() {
            let count = texts.len();
            return Err(Error::invalid(
                format!("--chunks {}", self.count()),
                format!("each of the {count} texts needs at least one chunk"),
                format!("Give --chunks {count} or more."),
            ));
        }
        let encoded = texts.iter().map(|text| Ok(text.encode(self, most)?.1));
        let encoded: Vec<Vec<TokenId>> = encoded.collect::<Result<_>>()?;
        let rounds = encoded.iter().map(|tokens| tokens.len() / len).max();
        let in_turn = (0..rounds.unwrap_or(0)).flat_map(|round| {
            (texts.iter().zip(&encoded)).filter_map(move |(text, tokens)| {
                Some((&*text.label, tokens.chunks_exact(len).nth(round)?))
            })
        });
        let mut chunks = Chunks::gather(len, in_turn.take(most));
        if let (Some(opening), _) = self.frame {
            (chunks.tokens.iter_mut().step_by(len)).for_each(|first| *first = opening);
        }
        Ok(chunks)
    }
}
