//! Tokenizer files in, `tokenizer.*` keys out.

mod engine;
mod files;
mod settings;
mod source;
mod special;
pub mod table;
mod templates;
mod tokens;

pub use source::SourceTokenizer;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::report::Reporter;
use crate::source::Repository;
use crate::text::JsonObject;
use files::MAX_TOKENS;

/// What the rest of the model asks of its vocabulary.
pub struct Request<'a> {
    /// `config.json`, with `text_config` merged over it.
    pub config: &'a JsonObject,
    /// The rows of the token embedding, if there are tensors.
    pub embedding_rows: Option<u64>,
    /// The pre-tokenizer name that the user gave.
    pub forced_pre: Option<&'a str>,
}

/// Every `tokenizer.*` key.
pub fn metadata(
    source: &SourceTokenizer,
    request: &Request,
    reporter: &dyn Reporter,
) -> Result<Metadata> {
    let count = token_count(source, request)?;
    let roles = special::role_keys(source, request.config, count, reporter)?;
    let table = table::Table::load()?;
    let hashes = source.fingerprints()?;
    let row = hashes.iter().find_map(|hash| table.find(hash));
    let pre = match (request.forced_pre, row) {
        (Some(name), _) => name,
        (None, Some(row)) => {
            reporter.note(&format!("pre-tokenizer `{}`, found by its hash", row.name));
            &row.name
        }
        (None, None) if !source.kind.has_merges() => "default",
        (None, None) => {
            let cause = format!("no known pre-tokenizer has the hash {}", hashes[0]);
            return Err(Error::invalid(&source.file, cause, "Name one with --pre."));
        }
    };
    let mut metadata = tokens::vocabulary_keys(source, source.kind, pre, count);
    metadata.extend(roles);
    source.templates.write(&mut metadata);
    Ok(metadata)
}

/// llama.cpp's `chkhsh`, from a repository's tokenizer files alone.
pub fn fingerprint(repository: &dyn Repository) -> Result<String> {
    SourceTokenizer::open(repository)?.fingerprint()
}

/// A runtime needs one token for each row of the embedding.
fn token_count(source: &SourceTokenizer, request: &Request) -> Result<usize> {
    let declared = request.config.get("vocab_size").and_then(|n| n.as_u64());
    let without_tensors = declared.unwrap_or(0).max(source.token_count as u64);
    let count = request.embedding_rows.unwrap_or(without_tensors);
    if count > MAX_TOKENS as u64 {
        return Err(Error::invalid(
            &source.file,
            format!("the model asks for {count} tokens, and the limit is {MAX_TOKENS}"),
            "Check `vocab_size` in config.json.",
        ));
    }
    Ok(count as usize)
}
