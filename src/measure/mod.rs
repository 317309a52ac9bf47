//! What is learnt from running a model on a text: how well it predicts, and what its matrices see.

mod estimate;
mod importance;
mod scores;
mod similarity;

pub use estimate::Estimate;
pub use importance::Importance;
pub use scores::{Divergence, LOGIT_ROWS, Predictions, Scores, scored_positions};
pub use similarity::Similarity;

use crate::chunks::Chunks;
use crate::tokenizer::TokenId;

/// Chunks that are run together: enough that decoding the weights is a small part of the work.
const BATCH_CHUNKS: usize = 8;
/// Long chunks make up a batch sooner.
const BATCH_TOKENS: usize = 4096;

/// In tokens.
pub fn batch_len(chunks: &Chunks) -> usize {
    let count = (BATCH_TOKENS / chunks.len).clamp(1, BATCH_CHUNKS);
    count.min(chunks.count()) * chunks.len
}

pub fn batches(chunks: &Chunks) -> impl Iterator<Item = &[TokenId]> {
    chunks.tokens.chunks(batch_len(chunks))
}
