//! Architectures as data: parses the files of `arch/`, and evaluates them for a model.
//!
//! `docs/architectures.md` describes the file format.

mod expectation;
mod guards;
mod keys;
mod library;
mod names;
mod ops;
mod recipe;
mod rope;
mod schema;
mod scope;
mod size;
mod tensors;

pub use expectation::Expectation;
pub use guards::{Guards, Thoroughness};
pub use keys::{Need, assumed_value, need_of};
pub use library::Library;
pub use recipe::Recipe;

pub const TOKEN_EMBEDDING: &str = "token_embd.weight";
pub const OUTPUT: &str = "output.weight";
