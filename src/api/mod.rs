//! What other programs may use. Every type is opaque, so that the rest of the crate stays free.

mod error;
mod read;
mod write;

pub use error::{Error, ErrorKind};
pub use read::{Gguf, Tensor, Tokenizer};
pub use write::{Options, Report, convert, quantize};
