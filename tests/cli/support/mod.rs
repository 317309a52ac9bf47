//! What the command-line tests share.

#![allow(dead_code)]

pub mod hub;
pub mod hub_workspace;
mod model;
mod workspace;

pub use model::TinyModel;
pub use workspace::{Run, Workspace};
