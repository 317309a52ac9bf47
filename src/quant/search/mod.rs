//! Searches for the scales with the least weighted squared error, one group in each lane.
//!
//! A pass over a tile rounds the weights with one candidate step and keeps two or three sums. These
//! give the best step for those codes, and the error at any other step, with no further pass.

pub mod affine;
mod fit;
mod nesting;
mod sample;
pub mod symmetric;

pub use nesting::Nesting;

use super::tile::Tiles;

/// The most candidates that a search may have.
const MOST_CANDIDATES: usize = 16;

/// A type's searches without an importance matrix and with one.
pub struct Searches<Search> {
    pub plain: Search,
    pub weighted: Search,
}

impl<Search> Searches<Search> {
    pub fn for_tiles(&self, tiles: Tiles) -> &Search {
        match tiles.importance {
            None => &self.plain,
            Some(_) => &self.weighted,
        }
    }
}
