//! What the command-line tests share.

pub mod hub;
pub mod hub_workspace;
mod model;
mod workspace;

pub use model::TinyModel;
pub use workspace::{Run, Workspace};
