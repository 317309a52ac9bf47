//! Runs a recurrence along each sequence, with its heads side by side on the threads.

use std::ops::Range;

use super::{Layer, Scope};
use crate::error::Result;
use crate::matrix::{self, Matrix};
use crate::parallel;

/// Far past any real model. No tensor has the size of a whole state, so none limits it.
const MAX_STATE_LEN: usize = 4096;

impl Scope<'_> {
    /// The values that a recurrence remembers for each of its outputs.
    pub(super) fn state_len(&self) -> Result<usize> {
        let len = (self.keys.count("ssm.state_size")).or(self.keys.count("kda.head_dim"));
        (len.filter(|&len| len <= MAX_STATE_LEN)).ok_or_else(|| self.keys.bad("ssm.state_size"))
    }

    /// A count that must divide `whole`.
    pub(super) fn divisor(&self, key: &str, whole: usize) -> Result<usize> {
        let count = self.keys.count(key);
        (count.filter(|&count| whole.is_multiple_of(count))).ok_or_else(|| self.keys.bad(key))
    }
}

impl Layer<'_> {
    /// Makes `len` outputs for each token, in heads of `head_len`. `step` is given a token's index, a
    /// head's columns and its state, which starts as zeros, and fills the head's outputs.
    pub(super) fn scan(
        &mut self,
        len: usize,
        head_len: usize,
        step: impl Fn(usize, Range<usize>, &mut [f32], &mut [f32]) + Sync,
    ) -> Result<Matrix> {
        let (threads, state_len) = (self.threads, self.state_len()?);
        let mut outputs = Matrix::zeros(self.batch.tokens.len(), len);
        let blocks = matrix::blocks(outputs.view_mut(), self.batch.sequence_len, head_len);
        let mut cached = (self.cache.as_mut().filter(|_| !blocks.is_empty())).map(|cache| {
            cache.recurrent.resize(len * state_len, 0.0);
            cache.recurrent.chunks_mut(head_len * state_len)
        });
        let jobs =
            (blocks.into_iter()).map(|block| (block, cached.as_mut().and_then(Iterator::next)));
        parallel::consume(threads, jobs, |(mut block, cached)| {
            let mut fresh = vec![0.0; block.columns.len() * state_len];
            let (state, mut out) = (cached.unwrap_or(&mut fresh), vec![0.0; block.columns.len()]);
            for (row, token) in block.rows.enumerate() {
                step(token, block.columns.clone(), state, &mut out);
                let places = block.values.as_mut().row_mut(row).iter_mut();
                places.zip(&out).for_each(|(place, value)| *place = *value);
            }
        });
        Ok(outputs)
    }
}
