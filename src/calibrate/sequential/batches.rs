//! Divides the calibration text into the batches that go through a layer one after another.

use crate::chunks::Chunks;
use crate::tokenizer::TokenId;

/// At most, unless a chunk is longer.
const BATCH_TOKENS: usize = 4096;
/// One chunk in so many tries the corrections that the others are fitted to.
const TRIAL_PERIOD: usize = 16;
/// With fewer chunks, a correction would fit nothing but their noise.
const LEAST_CORRECTED_CHUNKS: usize = 4;

pub struct Batches {
    pub tokens: Vec<Vec<TokenId>>,
    pub chunk_len: usize,
    /// The batches from this one on hold the trial chunks.
    pub first_trial: usize,
}

impl Batches {
    pub fn of(chunks: &Chunks) -> Self {
        let count = chunks.count();
        let period = TRIAL_PERIOD.min(count).max(LEAST_CORRECTED_CHUNKS);
        let batches = |are_trials: bool| {
            let all = chunks.by_text(0).into_iter().zip(1..);
            let chosen = all.filter(|(_, number)| (number % period == 0) == are_trials);
            let chosen = Vec::from_iter(chosen.map(|(chunk, _)| chunk));
            let per_batch = (BATCH_TOKENS / chunks.len).max(1);
            Vec::from_iter(chosen.chunks(per_batch).map(<[_]>::concat))
        };
        let fitted = batches(false);
        Self {
            first_trial: fitted.len(),
            tokens: [fitted, batches(true)].concat(),
            chunk_len: chunks.len,
        }
    }

    /// Whether there are tokens to try a correction on.
    pub fn have_trials(&self) -> bool {
        self.first_trial < self.tokens.len()
    }

    /// The tokens of the largest.
    pub fn longest(&self) -> usize {
        self.tokens[0].len()
    }
}
