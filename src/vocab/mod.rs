//! Tokenizer files in, `tokenizer.*` keys out.

pub mod compare;
mod engine;
mod files;
mod identify;
mod model_name;
mod panics;
mod probes;
mod settings;
mod source;
mod special;
pub mod table;
pub mod table_update;
mod templates;
mod tokens;
mod unigram;

pub use files::{Frame, SPACE_MARK};
pub use identify::{Identity, is_known_name, is_mostly_right, is_rare};
pub use probes::marker_strings;
pub use source::SourceTokenizer;
pub use tokens::vocabulary_keys;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::report::Reporter;
use crate::source::Repository;
use files::MAX_TOKENS;

/// What the rest of the model asks of its vocabulary.
pub struct Request<'a> {
    /// The rows of the token embedding, if there are tensors.
    pub embedding_rows: Option<u64>,
    /// The pre-tokenizer name that the user gave.
    pub forced_pre: Option<&'a str>,
    /// The name that the architecture gives to SentencePiece-style merges.
    pub architectures_pre: Option<String>,
}

/// Every `tokenizer.*` key.
pub fn metadata(
    source: &SourceTokenizer,
    request: &Request,
    reporter: &dyn Reporter,
) -> Result<Metadata> {
    let count = token_count(source, request)?;
    let usual = request.architectures_pre.as_deref();
    let usual = usual.and_then(|name| identify::by_architecture(source, name));
    let identity = match (request.forced_pre, &usual) {
        (Some(name), _) => &identify::force(source, name)?,
        (None, Some(usual)) => usual,
        (None, None) => source.identity()?,
    };
    if let Some(note) = identity.note() {
        reporter.note(&note);
    }
    if let Some(warning) = source.nul_warning() {
        reporter.warn(&warning);
    }
    let mut metadata = vocabulary_keys(source, identity.kind, &identity.name, count);
    special::write_roles(source, count, &mut metadata, reporter)?;
    source.templates.write(&mut metadata);
    Ok(metadata)
}

/// llama.cpp's `chkhsh`, from a repository's tokenizer files alone.
pub fn fingerprint(repository: &dyn Repository) -> Result<String> {
    SourceTokenizer::open_for_encoding(repository)?.fingerprint()
}

/// A runtime needs one token for each row of the embedding.
fn token_count(source: &SourceTokenizer, request: &Request) -> Result<usize> {
    let declared = source.declared_size();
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
