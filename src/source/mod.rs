//! Files in, rows out: folders, the Hub, safetensors and GGUF.

mod checkpoint;
mod config;
mod folder;
mod gguf_model;
#[cfg(feature = "hub")]
mod hub;
mod hub_id;
pub mod importance;
mod packed;
mod reader;
mod repository;
mod safetensors;
mod shards;
mod strided;
mod tensor;

pub use checkpoint::{Checkpoint, OpenFiles};
pub use config::Config;
pub use gguf_model::GgufModel;
pub use reader::{Reader, Storage};
pub use repository::{Repository, open_repository};
pub use tensor::{Map, ShapeError, Tensor};
