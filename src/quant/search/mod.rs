//! Searches for the scales with the least weighted squared error, one group in each lane.
//!
//! A pass over a tile rounds the weights with one candidate step and keeps two or three sums. These
//! give the best step for those codes, and the error at any other step, with no further pass.

pub mod affine;
mod fit;
mod sample;
mod super_block;
pub mod symmetric;

pub use super_block::SuperBlock;

/// The most candidates that a search may have.
const MOST_CANDIDATES: usize = 16;
