//! Files in, rows out: folders, the Hub, safetensors and GGUF.

mod folder;
mod repository;

pub use repository::{Repository, open_repository};
