//! Files from the Hugging Face Hub, kept in the cache that huggingface_hub uses.
//!
//! - `snapshot`: one commit of a model, which is all that the rest of the program sees.
//! - `revision`: chooses that commit, from the Hub or else from the cache.
//! - `download` and `stream`: bring a file into the cache, or read it without storing it.
//! - `client`, `failure` and `retry`: one request, why it failed, and when to repeat it.

mod cache;
mod client;
mod digest;
mod download;
mod excerpts;
mod failure;
mod retry;
mod revision;
mod settings;
mod snapshot;
mod stream;

pub use snapshot::Snapshot;
