//! A text to run a model on, and its tokens.

use std::path::Path;
use std::sync::Mutex;

use super::format::Format;
use super::records::Records;
use super::rendering::Rendering;
use super::{Chunker, LEAST_CHUNK_LEN, built_in};
use crate::error::{Error, Result};
use crate::text::LazyText;
use crate::tokenizer::{TokenId, encode_quoted, quote, unquote};

/// Encoding takes some tens of bytes of memory for each byte of text.
const MAX_ENCODED_BYTES: usize = 16 << 20;
/// The start of a file, by which its format is told.
const JUDGED_BYTES: usize = 32 << 10;
/// The records in these are checked on opening, whether or not they will be needed.
const CHECKED_BYTES: usize = 1 << 20;

pub struct Text {
    /// What messages call it.
    pub label: String,
    content: Mutex<LazyText>,
    format: Format,
    pub(super) is_built_in: bool,
}

impl Text {
    /// Prose, code, mathematics and conversations, in many languages.
    pub fn built_in() -> Self {
        Self {
            label: "the built-in text".into(),
            content: Mutex::new(built_in::jsonl().into()),
            format: Format::Records,
            is_built_in: true,
        }
    }

    /// The text to measure a model on: the file, or else a part of the built-in text.
    pub fn for_testing(path: Option<&Path>) -> Result<Self> {
        let built_in = || Self {
            label: "the built-in test text".into(),
            content: Mutex::new(built_in::test_text().into()),
            format: Format::Plain,
            is_built_in: true,
        };
        path.map_or_else(|| Ok(built_in()), Self::read)
    }

    /// Of a large file, little more is read than the chunks that are cut from it.
    pub fn read(path: &Path) -> Result<Self> {
        let (label, mut content) = (path.display().to_string(), LazyText::open(path)?);
        let format = Format::of(path, content.start(JUDGED_BYTES)?.0);
        if format == Format::Records {
            let mut records = Records::new(&label, &mut content)?;
            while records.offset < CHECKED_BYTES && records.read()?.is_some() {}
        }
        Ok(Self {
            label,
            content: Mutex::new(content),
            format,
            is_built_in: false,
        })
    }

    /// Whether llama.cpp's tools read it as this program does.
    pub fn is_plain(&self) -> bool {
        self.format != Format::Records
    }

    /// For a file's metadata, where the folders should stay private.
    pub fn file_name(&self) -> String {
        let name = Path::new(&self.label).file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Enough text for `most` chunks, or all that there is, and its tokens. Refuses less than a chunk.
    pub(super) fn encode(&self, chunker: &Chunker, most: usize) -> Result<(String, Vec<TokenId>)> {
        let (label, mut content) = (&self.label, self.content.lock().expect("no holder panics"));
        let (text, tokens) = if self.format == Format::Records {
            let mut rendering = Rendering::new(label, &mut content, self.is_built_in, chunker)?;
            let encoded = self.encode_start(chunker, most, |len| {
                (rendering.start(len)).map(|(text, is_whole)| (text.to_owned(), is_whole))
            });
            rendering.report();
            encoded?
        } else {
            self.encode_start(chunker, most, |len| {
                let (text, is_whole) = content.start(len)?;
                let text = match text.replace("\r\n", "\n") {
                    text if chunker.options.parse_special => text,
                    text => quote(chunker.tokenizer.vocabulary(), text),
                };
                Ok((text, is_whole))
            })?
        };
        if self.format == Format::OtherJson {
            chunker.reporter.warn(&format!(
                "{label} looks like JSON, but has no field such as `messages` or `text`, so it is \
                 read as plain text, with its braces and quotes"
            ));
        }
        let unquoted = unquote(&text);
        if unquoted != text {
            chunker.reporter.note(&format!(
                "{label} spells out special tokens, which stay ordinary text; --parse-special \
                 reads them as tokens"
            ));
        }
        Ok((unquoted, tokens))
    }

    /// `start` gives at most so many bytes of the text, quoted, and whether they are all of it.
    fn encode_start(
        &self,
        chunker: &Chunker,
        most: usize,
        mut start: impl FnMut(usize) -> Result<(String, bool)>,
    ) -> Result<(String, Vec<TokenId>)> {
        // A chunk to spare keeps the place where the text is cut from changing any token in use.
        let enough = most.saturating_add(1).saturating_mul(chunker.len);
        let mut bytes = enough;
        loop {
            bytes = bytes.saturating_mul(6).min(MAX_ENCODED_BYTES);
            let (text, is_whole) = start(bytes)?;
            if !is_whole && enough > MAX_ENCODED_BYTES {
                return Err(self.too_long());
            } else if is_whole && text.trim().is_empty() {
                return Err(self.too_short(0, chunker.len));
            }
            let tokens = encode_quoted(&*chunker.tokenizer, &text);
            let tokens = tokens.map_err(|error| error.about(chunker.label))?;
            if is_whole && tokens.len() < chunker.len {
                return Err(self.too_short(tokens.len(), chunker.len));
            } else if is_whole || tokens.len() >= enough {
                return Ok((text, tokens));
            } else if bytes == MAX_ENCODED_BYTES {
                return Err(self.too_long());
            }
        }
    }

    fn too_short(&self, tokens: usize, chunk_len: usize) -> Error {
        let found = match tokens {
            0 => "it holds no text".into(),
            _ => format!("it has only {tokens} tokens"),
        };
        let remedy = match tokens {
            ..LEAST_CHUNK_LEN => "Give a longer text; about 300 kB is usual.",
            _ => "Give a longer text (about 300 kB is usual), or a shorter --chunk-len.",
        };
        let cause = format!("{found}, and one chunk takes {chunk_len}");
        Error::invalid(&self.label, cause, remedy)
    }

    fn too_long(&self) -> Error {
        let limit = MAX_ENCODED_BYTES >> 20;
        Error::invalid(
            &self.label,
            format!("no more than {limit} MiB of a text can be used"),
            "Use only its start, for example with --chunks 200.",
        )
    }
}
