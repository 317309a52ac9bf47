//! What the command-line tests share.

#![allow(dead_code)]

mod model;
mod workspace;

pub use model::{TinyModel, Weights};
pub use workspace::{Run, Workspace};
