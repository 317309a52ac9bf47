//! Where the forward pass gets its weights. It holds none: each is read when it is used.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::source::{Reader, Storage, Tensor};

pub trait Weights: Sync {
    /// Outermost axis first.
    fn shape(&self, name: &str) -> Option<&[u64]>;

    /// Fills `out` with whole rows, from the flat position `start` on.
    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()>;
}

/// The tensors of a GGUF file, or of a source model under their GGUF names.
pub struct StoredWeights<'a> {
    pub(super) tensors: BTreeMap<String, Tensor>,
    storage: &'a dyn Storage,
}

impl<'a> StoredWeights<'a> {
    pub fn new(tensors: impl Iterator<Item = (String, Tensor)>, storage: &'a dyn Storage) -> Self {
        let tensors = tensors.collect();
        Self { tensors, storage }
    }
}

impl Weights for StoredWeights<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        self.tensors.get(name).map(Tensor::shape)
    }

    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()> {
        // Small enough that the stored bytes are still in the cache when they are decoded.
        const PIECE_LEN: u64 = 1 << 16;
        let (tensor, mut reader) = (&self.tensors[name], Reader::new(self.storage));
        let step = PIECE_LEN.next_multiple_of(tensor.row_len()) as usize;
        let mut pieces = (start..).step_by(step).zip(out.chunks_mut(step));
        pieces.try_for_each(|(start, piece)| reader.read(tensor, start, piece))
    }
}
