//! Tokenizer files in, `tokenizer.*` keys out.

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::report::Reporter;
use crate::source::Repository;
use crate::text::JsonObject;

/// What the rest of the model asks of its vocabulary.
pub struct Request<'a> {
    /// `config.json`, with `text_config` merged over it.
    pub config: &'a JsonObject,
    /// The rows of the token embedding, if there are tensors.
    pub embedding_rows: Option<u64>,
    /// The pre-tokenizer name that the user gave.
    pub forced_pre: Option<&'a str>,
}

/// A model's tokenizer, as its own files define it.
pub struct SourceTokenizer {
    label: String,
}

impl SourceTokenizer {
    pub fn open(repository: &dyn Repository) -> Result<Self> {
        let label = repository.label().to_owned();
        Ok(Self { label })
    }
}

/// Every `tokenizer.*` key.
pub fn metadata(
    source: &SourceTokenizer,
    _request: &Request,
    _reporter: &dyn Reporter,
) -> Result<Metadata> {
    let cause = "this build cannot write vocabularies";
    Err(Error::invalid(&source.label, cause, "Use a later build."))
}
