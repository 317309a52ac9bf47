//! The rows that the check of a new file compares, and room to keep them as they pass.

use std::collections::BTreeMap;
use std::sync::OnceLock;

pub const SAMPLED_ROWS: u64 = 8;

/// The first of so many rows, the last, and a few between.
pub fn sampled_rows(rows: u64) -> impl Iterator<Item = u64> {
    let count = SAMPLED_ROWS.min(rows);
    (0..count).map(move |sample| sample * (rows - 1) / (count - 1).max(1))
}

/// Pieces of several sequences, by the sequence's number and the piece's start.
#[derive(Default)]
pub struct Samples<T>(BTreeMap<(usize, u64), Sample<T>>);

struct Sample<T> {
    len: usize,
    items: OnceLock<Box<[T]>>,
}

impl<T: Copy> Samples<T> {
    pub fn want(&mut self, of: usize, start: u64, len: u64) {
        let (len, items) = (len as usize, OnceLock::new());
        self.0.insert((of, start), Sample { len, items });
    }

    /// Keeps each wanted piece that lies wholly in `items`.
    pub fn offer(&self, of: usize, start: u64, items: &[T]) {
        for (&(_, at), sample) in self.0.range((of, start)..(of, start + items.len() as u64)) {
            if let Some(piece) = items[(at - start) as usize..].get(..sample.len) {
                sample.items.get_or_init(|| piece.into());
            }
        }
    }

    /// Whether one kept piece could fill `out`.
    pub fn recall(&self, of: usize, start: u64, out: &mut [T]) -> bool {
        let nearest = self.0.range((of, 0)..=(of, start)).next_back();
        let kept = nearest.and_then(|(&(_, at), sample)| {
            let rest = sample.items.get()?.get((start - at) as usize..)?;
            rest.get(..out.len())
        });
        kept.map(|kept| out.copy_from_slice(kept)).is_some()
    }
}
