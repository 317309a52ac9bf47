//! Chooses each tensor's type, for the least divergence within a size.
//!
//! `docs/target-size.md` explains the method.

pub mod allocation;
pub mod budget;
pub mod candidates;
mod prior;
mod quantized;
mod reference;
mod sampled_errors;
pub mod sensitivity;
mod typical_errors;
