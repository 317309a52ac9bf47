//! Files in, rows out: folders, the Hub, safetensors and GGUF.

mod folder;
#[cfg(feature = "hub")]
mod hub;
mod hub_id;
mod repository;

pub use repository::{Repository, open_repository};
