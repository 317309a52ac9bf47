//! Tokenizers built from GGUF metadata alone, which predict what llama.cpp does with the file.
//!
//! [`load`] gives a file's [`Tokenizer`]. To try many pre-tokenizer names, call
//! [`Vocabulary::load`] once, then [`Vocabulary::with_pre_tokenizer`] and
//! [`Vocabulary::into_tokenizer`] for each of [`PreTokenizer::all`]: the tokens and merges are
//! shared, and each regex is compiled once. [`PreTokenizer::split`] needs no vocabulary.

mod byte_bpe;
mod charsmap;
mod decode;
mod kinds;
mod markers;
mod merge;
mod plamo;
mod pre_tokenizers;
mod quoting;
mod roles;
mod rwkv;
mod sentencepiece;
mod sentencepiece_bpe;
mod settings;
mod split;
mod stored;
mod table;
#[cfg(test)]
mod tests;
mod unicode;
mod unigram;
mod vocabulary;
mod whitespace_bpe;
mod wordpiece;

use std::fmt::Display;

pub use kinds::{Kind, TokenType};
pub use pre_tokenizers::{Flag, PreTokenizer, Support};
pub use quoting::{encode_quoted, quote, unquote};
pub use vocabulary::Vocabulary;

use crate::error::Error;
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer::PREPEND_SCHEME;
use markers::Fragment;

pub type TokenId = u32;

/// Stands for a space in every kind of vocabulary but byte-level BPE.
const SPACE_MARK: &str = "\u{2581}";

/// Why there are no ids. Each variant holds a lower-case clause.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TokenizerError {
    /// llama.cpp refuses the file, or fails on this input.
    #[error("{0}")]
    Refused(String),
    /// llama.cpp does something that we do not predict. A check reports "not checked".
    #[error("{0}")]
    NotModelled(String),
}

impl TokenizerError {
    pub fn about(self, file: impl Display) -> Error {
        let remedy = match self {
            Self::Refused(_) => "Convert the model again from its source.",
            Self::NotModelled(_) => "Use llama.cpp's own `llama-tokenize`.",
        };
        Error::invalid(file, self, remedy)
    }
}

type Result<T, E = TokenizerError> = std::result::Result<T, E>;

fn refused<T>(cause: impl Into<String>) -> Result<T> {
    Err(TokenizerError::Refused(cause.into()))
}

/// The two switches of `llama_tokenize`.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodeOptions {
    /// Put BOS and EOS around the text, where the file asks for them.
    pub add_special: bool,
    /// Read the text of a control token as that token. User-defined tokens are always read so.
    pub parse_special: bool,
}

pub trait Tokenizer: Send + Sync {
    fn vocabulary(&self) -> &Vocabulary;

    /// Appends the ids of a stretch of text between special tokens.
    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()>;

    fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<TokenId>> {
        let vocabulary = self.vocabulary();
        let (opening, closing) = match options.add_special {
            true => vocabulary.prompt_frame()?,
            false => (None, None),
        };
        let mut ids = Vec::from_iter(opening);
        for fragment in markers::partition(vocabulary, text, options.parse_special) {
            match fragment {
                Fragment::Marker(id) => ids.push(id),
                Fragment::Plain(text) => self.encode_plain(text, &mut ids)?,
            }
        }
        ids.extend(closing);
        Ok(ids)
    }

    /// As `llama_detokenize`. The result is bytes, because ids may end inside a character.
    fn decode(&self, ids: &[TokenId], show_special: bool) -> Result<Vec<u8>> {
        decode::text(self.vocabulary(), ids, show_special)
    }

    /// Whether the token is cut out of the text whole, before the rest is encoded.
    fn is_special(&self, id: TokenId) -> bool {
        let token_type = self.vocabulary().token_type(id);
        token_type.is_some_and(TokenType::is_special)
    }
}

pub fn load(metadata: &Metadata) -> Result<Box<dyn Tokenizer>> {
    Vocabulary::load(metadata)?.into_tokenizer()
}

impl Vocabulary {
    pub fn into_tokenizer(self) -> Result<Box<dyn Tokenizer>> {
        if let Some(rule) = self.pre_tokenizer() {
            rule.require_modelled()?;
        }
        if let Some(scheme) = &self.settings().prepend_scheme {
            return Err(TokenizerError::NotModelled(format!(
                "{PREPEND_SCHEME} = {scheme:?} is not modelled: versions of llama.cpp differ on it"
            )));
        }
        Ok(match self.kind() {
            Kind::ByteBpe => Box::new(byte_bpe::ByteBpe(self)),
            Kind::SentencePieceBpe => Box::new(sentencepiece_bpe::SentencePieceBpe(self)),
            Kind::SentencePiece => Box::new(sentencepiece::SentencePiece(self)),
            Kind::WordPiece => Box::new(wordpiece::WordPiece::new(self)),
            Kind::Unigram => Box::new(unigram::Unigram::new(self)),
            Kind::WhitespaceBpe => Box::new(whitespace_bpe::WhitespaceBpe(self)),
            Kind::Rwkv => Box::new(rwkv::Rwkv::new(self)),
            Kind::Plamo => Box::new(plamo::Plamo::new(self)?),
        })
    }
}
