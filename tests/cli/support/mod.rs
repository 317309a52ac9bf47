//! What the command-line tests share.

pub mod hub;
pub mod hub_workspace;
mod model;
mod raw_gguf;
mod workspace;

pub use model::{TinyModel, Weights};
pub use raw_gguf::RawGguf;
pub use workspace::{Run, Workspace};
