//! A GGUF file's tokenizer, with errors that name the file.

use std::fmt::Display;

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::tokenizer::{self, EncodeOptions, TokenId, Tokenizer, Vocabulary};

pub struct FileTokenizer {
    tokenizer: Box<dyn Tokenizer>,
    label: String,
}

impl FileTokenizer {
    pub fn load(metadata: &Metadata, label: impl Display) -> Result<Self> {
        let label = label.to_string();
        let tokenizer = tokenizer::load(metadata).map_err(|error| error.about(&label))?;
        Ok(Self { tokenizer, label })
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn vocabulary(&self) -> &Vocabulary {
        self.tokenizer.vocabulary()
    }

    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<TokenId>> {
        let ids = self.tokenizer.encode(text, options);
        ids.map_err(|error| error.about(&self.label))
    }

    /// Without the tokens that open and close a text.
    pub fn encode_bare(&self, text: &str, parse_special: bool) -> Result<Vec<TokenId>> {
        let options = EncodeOptions {
            add_special: false,
            parse_special,
        };
        self.encode(text, options)
    }

    /// The tokens that the file asks for before a text, and after it.
    pub fn frame(&self) -> Result<(Option<TokenId>, Option<TokenId>)> {
        let frame = self.vocabulary().prompt_frame();
        frame.map_err(|error| error.about(&self.label))
    }

    pub fn decode(&self, ids: &[TokenId], with_special: bool) -> Result<Vec<u8>> {
        let text = self.tokenizer.decode(ids, with_special);
        text.map_err(|error| error.about(&self.label))
    }

    /// An id out of range is the fault of its `origin`, not of the model.
    pub fn require_known(&self, ids: &[TokenId], origin: &str) -> Result<()> {
        let count = self.vocabulary().len();
        match ids.iter().find(|&&id| id as usize >= count) {
            Some(id) => Err(Error::invalid(
                origin,
                format!("there is no token {id}: the model has {count}, counted from 0"),
                "Check that the ids come from this model.",
            )),
            None => Ok(()),
        }
    }
}
