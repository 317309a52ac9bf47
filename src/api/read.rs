//! Opening a GGUF file, and using its tokenizer.

use std::fmt;
use std::path::Path;

use super::error::Error;
use crate::gguf::{TensorInfo, Value};
use crate::job::FileTokenizer;
use crate::source::GgufModel;
use crate::tokenizer::EncodeOptions;

/// The keys and the table of tensors of a GGUF model, from any tool.
pub struct Gguf(GgufModel);

impl Gguf {
    /// Reads and validates the header, and no weights. Any part of a split model opens all of it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        GgufModel::open(path.as_ref()).map(Self).map_err(Error)
    }

    /// The names of the keys, in the file's order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.metadata().iter().map(|(key, _)| key)
    }

    /// A key's value, if it is a string.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.metadata().text(key)
    }

    /// A key's value, if it is an integer of any width that is not negative.
    pub fn integer(&self, key: &str) -> Option<u64> {
        self.0.metadata().integer(key)
    }

    /// A key's value, if it is an `f32` or an `f64`.
    pub fn float(&self, key: &str) -> Option<f64> {
        match *self.0.metadata().get(key)? {
            Value::F32(number) => Some(number.into()),
            Value::F64(number) => Some(number),
            _ => None,
        }
    }

    /// The tensors, in the file's order.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'_>> {
        self.0.tensor_infos().map(Tensor)
    }

    /// The tokenizer that llama.cpp makes of the file's keys.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        let loaded = FileTokenizer::load(self.0.metadata(), self.path().display());
        loaded.map(Tokenizer).map_err(Error)
    }

    fn path(&self) -> &Path {
        &self.0.parts()[0].path
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Gguf").field(&self.path()).finish()
    }
}

/// One row of the table of tensors.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a>(&'a TensorInfo);

impl<'a> Tensor<'a> {
    /// For example `blk.0.attn_q.weight`.
    pub fn name(&self) -> &'a str {
        &self.0.name
    }

    /// For example `Q4_K` or `F32`.
    pub fn type_name(&self) -> &'a str {
        self.0.ty.name()
    }

    /// In GGUF's order: the length of a row comes first.
    pub fn shape(&self) -> Vec<u64> {
        self.0.shape.iter().rev().copied().collect()
    }
}

/// Turns text into the ids that llama.cpp gives, and back. Threads may share it.
pub struct Tokenizer(FileTokenizer);

impl Tokenizer {
    /// As a prompt: with the BOS and EOS that the file asks for, and the text of a control token
    /// read as that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with(text, true)
    }

    /// As plain text: nothing is added, and no text becomes a control token.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with(text, false)
    }

    /// The text, control tokens included. It is bytes, since a token can end within a character.
    pub fn decode(&self, ids: &[u32]) -> Result<Vec<u8>, Error> {
        self.0.require_known(ids, self.0.label()).map_err(Error)?;
        self.0.decode(ids, true).map_err(Error)
    }

    fn encode_with(&self, text: &str, special: bool) -> Result<Vec<u32>, Error> {
        let options = EncodeOptions {
            add_special: special,
            parse_special: special,
        };
        self.0.encode(text, options).map_err(Error)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Tokenizer").field(&self.0.label()).finish()
    }
}
