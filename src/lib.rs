//! Turns a Hugging Face model into a quantized GGUF file, and checks the result.
//!
//! `docs/code.md` gives the order of the modules: each uses only those before it.

mod arch;
mod cli;
mod error;
mod gguf;
mod job;
mod loader;
mod matrix;
mod parallel;
mod pipeline;
mod plan;
mod platform;
mod quant;
mod report;
mod source;
mod text;
mod verify;
mod vocab;

#[doc(hidden)]
pub use cli::run_command_line;
