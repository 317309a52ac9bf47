//! Architectures as data: parses the files of `arch/`, and evaluates them for a model.
//!
//! `docs/architectures.md` describes the file format. `library` holds the files, and joins each
//! with its parent and its `fragments`. `converter` runs the steps for one model: `choice` chooses a
//! file, `scope` holds the settings, `keys` gives the metadata, and `mapping` the tensors.
//! `projector` does the same for the vision and audio towers of a multimodal model.
//! `mtp` maps the layers for multi-token prediction, and `target` tells a draft of its target model.
//! `expectation` and `inverse` apply the same rules backwards, starting from a GGUF file.

mod choice;
mod companions;
mod converter;
mod defaults;
mod deferred;
mod expectation;
mod fragments;
mod guards;
mod inheritance;
mod inverse;
mod key_values;
mod keys;
mod known_keys;
mod labels;
mod library;
mod mapping;
mod mtp;
mod names;
mod ops;
mod parse;
mod prefixes;
mod projector;
mod repeats;
mod resemblance;
mod rope;
mod rope_factors;
mod schema;
mod scope;
mod size;
mod source_roles;
mod spectrogram;
mod target;
mod tensor_rule;
mod value;
mod weight_keys;

pub use converter::{Converter, Request};
pub use expectation::Expectation;
pub use guards::{Guards, Thoroughness};
pub use inverse::Inverse;
pub use known_keys::{Need, assumed_value, known, need_of};
pub use library::{Family, Library};
pub use mtp::MtpLayers;
pub use projector::{ProjectorFile, projector_types};
pub use schema::MtpForm;
pub use target::Target;

pub use crate::gguf::{OUTPUT, TOKEN_EMBEDDING};
