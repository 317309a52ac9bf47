//! Turns a Hugging Face model into a quantized GGUF file, and checks the result.
//!
//! `docs/code.md` gives the order of the modules: each uses only those before it.

// The fuzzer's build leaves the program out, which saves most of its compile time.
#![cfg_attr(fuzzing, allow(unused))]

mod arch;
mod calibrate;
mod cli;
mod error;
#[cfg(any(fuzzing, test))]
#[path = "../fuzz/targets.rs"]
pub mod fuzzing;
mod gguf;
mod job;
mod loader;
mod matrix;
mod measure;
mod parallel;
mod pipeline;
mod plan;
mod platform;
mod quant;
mod report;
mod source;
mod text;
mod vector;
mod verify;
mod vocab;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::run_command_line;
