//! Files in, rows out: folders, the Hub, safetensors, pickles and GGUF.

mod adapter;
mod bands;
mod checkpoint;
mod config;
mod entry;
mod folder;
mod gguf_model;
#[cfg(feature = "hub")]
mod hub;
mod hub_id;
pub mod importance;
mod lookups;
mod packed;
mod pickle;
mod reader;
mod repository;
mod safetensors;
mod samples;
mod shards;
mod streamed;
mod strided;
mod tensor;
mod trace;

pub use adapter::{BaseModel, Changes, with_adapter};
pub use checkpoint::{Checkpoint, OpenFiles};
pub use config::Config;
#[cfg(any(fuzzing, test))]
pub use folder::Folder;
pub use gguf_model::GgufModel;
pub use reader::{Reader, Storage};
pub use repository::{Repository, open_repository};
pub use samples::{SAMPLED_ROWS, sampled_rows};
pub use streamed::Streamed;
pub use tensor::{Map, ShapeError, Tensor};
