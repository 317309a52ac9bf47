//! Reads text: the small files of a model whole and within a size limit, and long texts in part.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use fancy_regex::Regex;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The largest published `tokenizer.json` files have about 40 MiB.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_NESTING: i64 = 64;
const BLOCK_BYTES: u64 = 1 << 16;

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(Error::io(path, "open"))?;
    let size = file.metadata().map_err(Error::io(path, "read"))?.len();
    let mut bytes = Vec::new();
    if size <= MAX_FILE_BYTES {
        bytes.reserve(size as usize);
        // A pipe reports no size, so the read is bounded too.
        let read = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
        read.map_err(Error::io(path, "read"))?;
    }
    if size.max(bytes.len() as u64) > MAX_FILE_BYTES {
        return Err(Error::invalid(
            path.display(),
            format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20),
            "Check that this is the right file.",
        ));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?, path)
}

/// UTF-8, or whatever a byte-order mark announces.
pub fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(undecodable(path.display(), encoding)),
    }
}

fn undecodable(subject: impl Display, encoding: &'static Encoding) -> Error {
    Error::invalid(
        subject,
        format!("not valid {} text", encoding.name()),
        "Save it as UTF-8, or download it again.",
    )
}

/// A text of any length, which is read and decoded only as far as it is asked for.
pub struct LazyText {
    text: String,
    /// `None` once `text` is all of it.
    rest: Option<(PathBuf, File, Decoder)>,
}

impl LazyText {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io(path, "open"))?;
        let mut opened = Self {
            text: String::new(),
            rest: Some((path.into(), file, encoding_rs::UTF_8.new_decoder())),
        };
        // So that a folder or a binary file is refused before any other work.
        opened.start(0)?;
        Ok(opened)
    }

    /// At most `len` bytes, and whether that is the whole text.
    pub fn start(&mut self, len: usize) -> Result<(&str, bool)> {
        while self.text.len() <= len
            && let Some((path, file, decoder)) = &mut self.rest
        {
            let mut block = Vec::new();
            let read = file.take(BLOCK_BYTES).read_to_end(&mut block);
            let is_last = read.map_err(Error::io(path, "read"))? < BLOCK_BYTES as usize;
            if self.text.is_empty() {
                refuse_binary(path, &block)?;
            }
            let room = decoder.max_utf8_buffer_length(block.len());
            self.text.reserve(room.expect("a block is small"));
            let (outcome, _) =
                decoder.decode_to_string_without_replacement(&block, &mut self.text, is_last);
            if outcome != DecoderResult::InputEmpty {
                let line = self.text.matches('\n').count() + 1;
                let subject = format!("{}, line {line}", path.display());
                return Err(undecodable(subject, decoder.encoding()));
            } else if is_last {
                self.rest = None;
            }
        }
        let start = &self.text[..self.text.floor_char_boundary(len)];
        Ok((start, start.len() == self.text.len()))
    }
}

/// The formats that data sets come in, by the bytes that their files start with.
fn refuse_binary(path: &Path, start: &[u8]) -> Result<()> {
    const EXPORT: &str = "Export it as JSONL, for example with `Dataset.to_json` of Python's \
                          `datasets` library.";
    const UNPACK: &str = "Unpack it, and give the text or JSONL file that it holds.";
    let (kind, remedy) = match start {
        [b'G', b'G', b'U', b'F', ..] if start.contains(&0) => ("a GGUF", "Give a plain text file."),
        [b'P', b'A', b'R', b'1', ..] if start.contains(&0) => ("a Parquet", EXPORT),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            ("an Arrow", EXPORT)
        }
        [0x1f, 0x8b, ..] => ("a gzip", UNPACK),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("a Zstandard", UNPACK),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("an xz", UNPACK),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("a bzip2", UNPACK),
        [b'P', b'K', 3, 4, ..] => ("a ZIP", UNPACK),
        [b'%', b'P', b'D', b'F', b'-', ..] => ("a PDF", "Extract its text, as pdftotext does."),
        // UTF-16 without its byte-order mark would pass for UTF-8.
        [0, ..] | [_, 0, ..] => ("a binary", "If it holds text, save it as UTF-8."),
        _ => return Ok(()),
    };
    let cause = format!("it is {kind} file, not a text");
    Err(Error::invalid(path.display(), cause, remedy))
}

impl From<String> for LazyText {
    fn from(text: String) -> Self {
        Self { text, rest: None }
    }
}

pub type JsonObject = serde_json::Map<String, serde_json::Value>;

pub fn read_json_object(path: &Path) -> Result<JsonObject> {
    read_json(path, "a JSON object")
}

/// Reads a configuration file. Python writes bare `Infinity` and `NaN` into these, so they are
/// parsed as JSON5, and such numbers become null.
pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let invalid = |cause| {
        Error::invalid(
            path.display(),
            cause,
            "Correct the file, or download it again.",
        )
    };
    let text = read_text(path)?;
    if nesting(&text) > MAX_NESTING {
        return Err(invalid(format!(
            "nested past the limit of {MAX_NESTING} levels"
        )));
    }
    json5::from_str(&text).map_err(|error| invalid(format!("not {what}: {error}")))
}

/// json5 has no limit of its own, and would overflow the stack.
fn nesting(json: &str) -> i64 {
    static STRING_COMMENT_OR_BRACKET: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//[^\r\n\u2028\u2029]*|/\*.*?\*/|[\[\]{}]"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let tokens = STRING_COMMENT_OR_BRACKET.find_iter(json).flatten();
    let depths = tokens.scan(0, |depth, token| {
        *depth += i64::from(matches!(token.as_str(), "[" | "{"));
        *depth -= i64::from(matches!(token.as_str(), "]" | "}"));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
