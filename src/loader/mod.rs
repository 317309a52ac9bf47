//! Opens a GGUF file as a runtime does. It sees nothing but the file, which makes it a check.

pub mod chunks;
pub mod forward;
pub mod tokenizer;
