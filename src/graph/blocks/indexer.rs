//! Indexers: small attentions whose scores choose the keys that the main one sees.
//!
//! A choice is a matrix with a row of indices for each token, so that a batch can keep it.

use std::ops::Range;

use faer::{Accum, MatRef};

use super::routing::ranked;
use super::{Attention, KeysValues, Layer, Rope, Scope};
use crate::error::Result;
use crate::matrix::{self, Matrix};
use crate::vector::add_scaled;

/// The name under which a batch keeps a choice for the layers that have no indexer.
const CHOSEN: &str = "chosen tokens";
/// Fills a row of a choice where there were too few keys.
const NOTHING: f32 = -1.0;

#[derive(Clone, Copy)]
pub(super) struct Indexer {
    pub heads: usize,
    pub len: usize,
    pub top_k: usize,
}

impl Indexer {
    pub fn new(scope: &Scope) -> Result<Self> {
        Ok(Self {
            heads: scope.keys.required("attention.indexer.head_count")?,
            len: scope.keys.required("attention.indexer.key_length")?,
            top_k: scope.keys.required("attention.indexer.top_k")?,
        })
    }

    /// A row for each head of one token's `queries`, with its products with some keys.
    fn products(self, queries: &[f32], keys: &Matrix, rows: Range<usize>) -> Matrix {
        let queries = MatRef::from_row_major_slice(queries, self.heads, self.len);
        let keys = keys.view().subrows(rows.start, rows.len());
        let mut products = Matrix::zeros(self.heads, rows.len());
        matrix::multiply(
            products.view_mut(),
            Accum::Replace,
            queries,
            keys.transpose(),
        );
        products
    }
}

/// The indices in a row of a choice.
pub(super) fn listed(row: &[f32]) -> Vec<usize> {
    let indices = row.iter().filter(|&&index| index != NOTHING);
    indices.map(|&index| index as usize).collect()
}

fn fill_with_best(row: &mut [f32], scores: &[f32]) {
    row.fill(NOTHING);
    (row.iter_mut().zip(ranked(scores))).for_each(|(place, index)| *place = index as f32);
}

impl Layer<'_> {
    /// The choice of DeepSeek-V3.2 and GLM-5, or none while every token is chosen.
    pub(super) fn choose_tokens(
        &mut self,
        inputs: &Matrix,
        short_queries: &Matrix,
        rope: &Rope,
    ) -> Result<Option<Matrix>> {
        let indexer = Indexer::new(self)?;
        let Indexer { heads, len, top_k } = indexer;
        let mut queries = self.project("indexer.attn_q_b", short_queries, heads * len)?;
        let [mut keys, weights] =
            self.project_each([("indexer.attn_k", len), ("indexer.proj", heads)], inputs)?;
        self.layer_norm_heads("indexer.k_norm", &mut keys, len)?;
        self.rotate(rope, &mut queries, len, 0)?;
        self.rotate(rope, &mut keys, len, 0)?;
        let keys = self.with_earlier(keys);
        if self.seen_len() <= top_k {
            return Ok(None);
        }
        let chosen = self.best_keys(indexer, &queries, &weights, &keys, 1);
        self.batch.kept.insert(CHOSEN.into(), chosen.clone());
        Ok(Some(chosen))
    }

    /// The choice of the latest layer that made one.
    pub(super) fn earlier_choice(&self) -> Option<Matrix> {
        // Files may hold these even where nothing uses them.
        for unused in ["attn_q_b", "attn_k", "proj", "k_norm"] {
            self.has(&format!("indexer.{unused}"));
        }
        self.has_tensor("indexer.k_norm.bias");
        self.batch.kept.get(CHOSEN).cloned()
    }

    /// Scores each key by a weighted sum of its positive products with the heads of a token. A key
    /// stands for `run` tokens, and can be chosen from the last of them on.
    pub(super) fn best_keys(
        &self,
        indexer: Indexer,
        queries: &Matrix,
        weights: &Matrix,
        keys: &Matrix,
        run: usize,
    ) -> Matrix {
        let (batch, key_count) = (&*self.batch, self.seen_len() / run);
        let mut chosen = Matrix::zeros(queries.row_count(), key_count.clamp(1, indexer.top_k));
        chosen.change_rows(self.threads, |token, row| {
            let first = token / batch.sequence_len * key_count;
            let mut scores = vec![0.0; (batch.position(token) + 1) / run];
            if !scores.is_empty() {
                let rows = first..first + scores.len();
                let mut products = indexer.products(queries.row(token), keys, rows);
                products.values.iter_mut().for_each(|x| *x = x.max(0.0));
                for (products, &weight) in products.rows().zip(weights.row(token)) {
                    add_scaled(&mut scores, products, weight);
                }
            }
            fill_with_best(row, &scores);
        });
        chosen
    }

    /// MiniMax-M3's attention. Each head of keys sees the latest blocks of tokens, and those in
    /// which its own head of the indexer has its best products.
    pub(super) fn attend_to_blocks(
        &mut self,
        inputs: &Matrix,
        queries: &Matrix,
        own: &KeysValues,
        attention: &Attention,
    ) -> Result<Matrix> {
        let indexer = Indexer::new(self)?;
        let Indexer { heads, len, top_k } = indexer;
        if heads != attention.product.heads.keys {
            return Err(self.keys.bad("attention.indexer.head_count"));
        }
        let matrices = [("indexer.q_proj", heads * len), ("indexer.k_proj", len)];
        let [mut index_queries, mut keys] = self.project_each(matrices, inputs)?;
        for (norm, rows) in [
            ("indexer.q_norm", &mut index_queries),
            ("indexer.k_norm", &mut keys),
        ] {
            self.norm_heads(norm, rows, len)?;
            if let Some(rope) = &attention.rope {
                self.rotate(rope, rows, len, 0)?;
            }
        }
        let keys = self.with_earlier(keys);
        let block_len = self.keys.required("attention.indexer.block_size")?;
        let local = self
            .keys
            .integer("attention.indexer.local_blocks")
            .unwrap_or(0);
        let (batch, seen_len) = (&*self.batch, self.seen_len());
        let count = top_k.min(seen_len.div_ceil(block_len));
        let mut chosen = Matrix::zeros(inputs.row_count(), heads * count);
        chosen.change_rows(self.threads, |token, row| {
            let first = token / batch.sequence_len * seen_len;
            let rows = first..first + batch.position(token) + 1;
            let products = indexer.products(index_queries.row(token), &keys, rows);
            for (row, products) in row.chunks_exact_mut(count).zip(products.rows()) {
                let best = |block: &[f32]| block.iter().copied().fold(f32::MIN, f32::max);
                let mut scores = Vec::from_iter(products.chunks(block_len).map(best));
                (scores.iter_mut().rev().take(local)).for_each(|score| *score = f32::INFINITY);
                fill_with_best(row, &scores);
            }
        });

        let choice = |token: usize, head: usize| {
            let blocks = listed(&chosen.row(token)[head * count..][..count]).into_iter();
            let tokens = |block: usize| block * block_len..seen_len.min((block + 1) * block_len);
            Vec::from_iter(blocks.flat_map(tokens))
        };
        let (place, threads) = ((batch.sequence_len, batch.first_position), self.threads);
        let (product, seen) = (&attention.product, self.with_cached(own));
        Ok(product.attend_to_chosen(queries, seen, Some(&choice), place, threads))
    }

    /// The tokens of a sequence so far, with those in the cache.
    pub(super) fn seen_len(&self) -> usize {
        self.batch.first_position + self.batch.sequence_len
    }

    /// The cache's rows for sparse attention, followed by `own`, which it keeps too.
    pub(super) fn with_earlier(&mut self, own: Matrix) -> Matrix {
        let Some(cache) = &mut self.cache else {
            return own;
        };
        cache.sparse.append(&own);
        cache.sparse.clone()
    }
}
