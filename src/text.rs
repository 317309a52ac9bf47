//! Reads the small files of a model: whole, and within a size limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use fancy_regex::Regex;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The largest published `tokenizer.json` files have about 40 MiB.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_NESTING: i64 = 64;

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
        (_, encoding, true) => Err(Error::invalid(
            path.display(),
            format!("not valid {} text", encoding.name()),
            "Save it as UTF-8, or download it again.",
        )),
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
