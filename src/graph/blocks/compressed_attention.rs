//! DeepSeek-V4's attention.
//!
//! One vector is both the key and the value of a token, for all heads. A layer sees a short window
//! of these. Most layers also see each earlier run of tokens, pooled into one such vector.

use super::dot_product::{DotProduct, Heads};
use super::indexer::{Indexer, listed};
use super::{KeysValues, Layer, Rope, Window};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::{softmax, sum_of};

/// Runs of this length overlap with the run before, and an indexer chooses among them.
const SHORT_RUN: usize = 4;
const LONG_RUN: usize = 128;

/// Pools runs of tokens into vectors of `len` values.
#[derive(Clone, Copy)]
struct Compressor {
    stem: &'static str,
    run: usize,
    len: usize,
}

impl Compressor {
    /// Of a token's values, and of their scores. With overlap, the first half is for the next run.
    fn input_len(self) -> usize {
        self.len * (1 + usize::from(self.run == SHORT_RUN))
    }
}

impl Layer<'_> {
    /// `run` is 0 in a layer that has only its window.
    pub fn compressed_attention(
        &mut self,
        inputs: &Matrix,
        rope: &Rope,
        run: usize,
    ) -> Result<Matrix> {
        if ![0, SHORT_RUN, LONG_RUN].contains(&run) {
            return Err(self.keys.bad("attention.compress_ratios"));
        }
        let heads = self.keys.required("attention.head_count")?;
        let len = self.keys.required("attention.key_length")?;
        let rank = self.keys.required("attention.q_lora_rank")?;
        let [short, own] = self.project_each([("attn_q_a", rank), ("attn_kv", len)], inputs)?;
        let short = self.norm("attn_q_a_norm", &short)?;
        let mut queries = self.project("attn_q_b", &short, heads * len)?;
        self.unweighted_norm(&mut queries, len);
        let (mut own, mut positions) = (self.norm("attn_kv_a_norm", &own)?, self.positions());
        self.rotate_ends(rope, &mut queries, len, &positions)?;
        self.rotate_ends(rope, &mut own, len, &positions)?;

        let (keys, chosen) = self.tokens_and_runs(inputs, own, &short, rope, run)?;
        let window = self.keys.required("attention.sliding_window")?;
        let (batch, seen_len) = (&*self.batch, self.seen_len());
        let choice = |token: usize, _: usize| {
            let end = batch.position(token) + 1;
            let runs = match &chosen {
                Some(chosen) => listed(chosen.row(token)),
                None => Vec::from_iter(0..end.checked_div(run).unwrap_or(0)),
            };
            let runs = runs.into_iter().map(|index| seen_len + index);
            Vec::from_iter((end.saturating_sub(window)..end).chain(runs))
        };
        let product = DotProduct {
            heads: Heads {
                queries: heads,
                keys: 1,
                len,
            },
            scale: (len as f32).sqrt().recip(),
            // The choice sees to that.
            is_causal: false,
            window: Window::All,
            softcap: None,
            sinks: Some(self.values("attn_sinks.weight", &[heads])?),
            bias: None,
        };
        let (values, place) = (keys.clone(), (batch.sequence_len, batch.first_position));
        let seen = KeysValues { keys, values };
        let mut mixed =
            product.attend_to_chosen(&queries, &seen, Some(&choice), place, self.threads);
        // The values were rotated as keys. Turning the result back leaves only their distances.
        positions
            .iter_mut()
            .for_each(|position| *position = -*position);
        self.rotate_ends(rope, &mut mixed, len, &positions)?;
        self.project_in_groups(mixed)
    }

    /// For each sequence, the vectors of its tokens and then those of its runs. Also the choice among
    /// the runs, if the layer has an indexer.
    fn tokens_and_runs(
        &mut self,
        inputs: &Matrix,
        own: Matrix,
        short_queries: &Matrix,
        rope: &Rope,
        run: usize,
    ) -> Result<(Matrix, Option<Matrix>)> {
        if run == 0 {
            return Ok((self.with_earlier(own), None));
        }
        let indexer = Indexer::new(self)?;
        let [main, index] = [
            ("attn_compressor", own.row_len),
            ("indexer_compressor", indexer.len),
        ]
        .map(|(stem, len)| Compressor { stem, run, len });
        let mut parts = vec![own, self.values_and_scores(main, inputs)?];
        if run == SHORT_RUN {
            parts.push(self.values_and_scores(index, inputs)?);
        }
        let all = self.with_earlier(Matrix::side_by_side(&Vec::from_iter(&parts)));
        let runs = self.pool(main, &all, main.len, rope)?;
        let chosen = if run == SHORT_RUN {
            let keys = self.pool(index, &all, main.len + 2 * main.input_len(), rope)?;
            let len = indexer.heads * indexer.len;
            let mut queries = self.project("indexer.attn_q_b", short_queries, len)?;
            self.rotate_ends(rope, &mut queries, indexer.len, &self.positions())?;
            let weights = self.project("indexer.proj", inputs, indexer.heads)?;
            Some(self.best_keys(indexer, &queries, &weights, &keys, run))
        } else {
            None
        };

        let (tokens, seen_len) = (all.columns(0..main.len), self.seen_len());
        let (mut both, run_count) = (Matrix::zeros(0, main.len), seen_len / run);
        for sequence in 0..tokens.row_count() / seen_len {
            both.append(&tokens.select((sequence * seen_len..).take(seen_len)));
            both.append(&runs.select((sequence * run_count..).take(run_count)));
        }
        Ok((both, chosen))
    }

    fn values_and_scores(&self, compressor: Compressor, inputs: &Matrix) -> Result<Matrix> {
        let (stem, len) = (compressor.stem, compressor.input_len());
        let [values, scores] = ["kv", "gate"].map(|part| format!("{stem}_{part}"));
        let both = self.project_each([(&*values, len), (&*scores, len)], inputs)?;
        Ok(Matrix::side_by_side(&both.each_ref()))
    }

    /// A vector for each whole run. A token's values and scores start at column `offset` of `all`.
    fn pool(
        &self,
        compressor: Compressor,
        all: &Matrix,
        offset: usize,
        rope: &Rope,
    ) -> Result<Matrix> {
        let (Compressor { stem, run, len }, input_len) = (compressor, compressor.input_len());
        let place_scores = self.values(&format!("{stem}_ape.weight"), &[run, input_len])?;
        let (seen_len, run_count) = (self.seen_len(), self.seen_len() / run);
        let mut pooled = Matrix::zeros(all.row_count() / seen_len * run_count, len);
        pooled.change_rows(self.threads, |row, pooled| {
            let (first, start) = (row / run_count * seen_len, row % run_count * run);
            let earlier = if input_len > len { start.min(run) } else { 0 };
            let tokens = start - earlier..start + run;
            for (channel, pooled) in pooled.iter_mut().enumerate() {
                let column = |token| channel + if token < start { 0 } else { input_len - len };
                let at = |token: usize, part: usize| {
                    all.row(first + token)[offset + part * input_len + column(token)]
                };
                let score =
                    |token| at(token, 1) + place_scores[token % run * input_len + column(token)];
                let mut shares = Vec::from_iter(tokens.clone().map(score));
                softmax(&mut shares);
                (shares.iter_mut().zip(tokens.clone())).for_each(|(x, token)| *x *= at(token, 0));
                *pooled = sum_of(&shares, |x| x) as f32;
            }
        });
        self.norm_heads(&format!("{stem}_norm"), &mut pooled, len)?;
        let starts = Vec::from_iter((0..run_count).map(|index| (index * run) as f32));
        self.rotate_ends(rope, &mut pooled, len, &starts)?;
        Ok(pooled)
    }

    /// Turns the last values of each head.
    fn rotate_ends(
        &self,
        rope: &Rope,
        heads: &mut Matrix,
        len: usize,
        positions: &[f32],
    ) -> Result<()> {
        let offset = len.saturating_sub(rope.len.unwrap_or(len));
        self.rotate_at(rope, heads, len, offset, positions)
    }

    /// Each group of heads has its own rows of `attn_output_a`.
    fn project_in_groups(&self, mut mixed: Matrix) -> Result<Matrix> {
        const WEIGHT: &str = "attn_output_a.weight";
        let groups = self.divisor("attention.output_group_count", mixed.row_len)?;
        let rank = self.keys.required("attention.output_lora_rank")?;
        mixed.row_len /= groups;
        self.require_shape(WEIGHT, &[groups * rank, mixed.row_len])?;
        // The file has one matrix, so calibration measures the inputs of all groups together.
        self.observe(&mixed, &["attn_output_a"])?;
        let of_group = |group: usize| {
            let inputs = mixed.select((group..mixed.row_count()).step_by(groups));
            self.multiply_rows(WEIGHT, &inputs, group * rank..(group + 1) * rank)
        };
        let parts = (0..groups).map(of_group).collect::<Result<Vec<_>>>()?;
        let joined = Matrix::side_by_side(&Vec::from_iter(&parts));
        self.project("attn_output_b", &joined, self.width)
    }
}
