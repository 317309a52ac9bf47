//! Architectures as data: parses the files of `arch/`, and evaluates them for a model.
//!
//! `docs/architectures.md` describes the file format. Start at `recipe`, which runs the steps:
//! `choice` chooses a file, `scope` holds the settings, `keys` gives the metadata, and `mapping`
//! the tensors. `expectation` reads the same files backwards.

mod choice;
mod companions;
mod expectation;
mod guards;
mod inverse;
mod key_values;
mod keys;
mod known_keys;
mod labels;
mod library;
mod mapping;
mod names;
mod ops;
mod recipe;
mod repeats;
mod resemblance;
mod rope;
mod rope_factors;
mod schema;
mod scope;
mod size;
mod tensor_rule;
mod value;

pub use expectation::Expectation;
pub use guards::{Guards, Thoroughness};
pub use inverse::Inverse;
pub use known_keys::{Need, assumed_value, known, need_of};
pub use library::Library;
pub use recipe::Recipe;

pub const TOKEN_EMBEDDING: &str = "token_embd.weight";
pub const OUTPUT: &str = "output.weight";
