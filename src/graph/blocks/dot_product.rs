//! Scaled dot-product attention: from queries, keys and values to each query's mix of values.

use std::num::NonZeroUsize;
use std::ops::Range;

use faer::Accum;

use super::relative_bias::RelativeBias;
use crate::matrix::{self, Block, Matrix};
use crate::parallel;
use crate::vector::{softmax_beside, tanh};

/// Queries that are scored together. The keys that none of them sees are left out.
const QUERY_BLOCK: usize = 128;

/// A row of each for every token, with the heads side by side.
#[derive(Clone, Default)]
pub struct KeysValues {
    pub keys: Matrix,
    pub values: Matrix,
}

#[derive(Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    /// Of keys, and as many of values. Each serves a group of neighbouring queries.
    pub keys: usize,
    pub len: usize,
}

/// The tokens around itself that a token sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Window {
    All,
    /// No further back than this many, itself included.
    Sliding(usize),
    /// No further back than the start of its chunk of this many.
    Chunked(usize),
    /// Half of this many on either side.
    Symmetric(usize),
}

/// Is given a token's row and a head of keys, and lists the keys of its sequence that it may see.
pub type Choice<'a> = &'a (dyn Fn(usize, usize) -> Vec<usize> + Sync);

pub struct DotProduct {
    pub heads: Heads,
    /// Of the products of queries and keys.
    pub scale: f32,
    pub is_causal: bool,
    pub window: Window,
    /// Scores are held within this, smoothly.
    pub softcap: Option<f32>,
    /// For each head, a score that takes its share of the attention and adds nothing.
    pub sinks: Option<Vec<f32>>,
    pub bias: Option<RelativeBias>,
}

impl KeysValues {
    pub fn append(&mut self, other: &Self) {
        self.keys.append(&other.keys);
        self.values.append(&other.values);
    }
}

impl DotProduct {
    /// Each sequence has `sequence_len` queries, and an equal share of `seen`. Its first query stands
    /// at `first_position` among its keys.
    pub fn attend(
        &self,
        queries: &Matrix,
        seen: &KeysValues,
        place: (usize, usize),
        threads: NonZeroUsize,
    ) -> Matrix {
        self.attend_to_chosen(queries, seen, None, place, threads)
    }

    /// As `attend`. If there is a choice, a query sees only the chosen keys within its window.
    pub fn attend_to_chosen(
        &self,
        queries: &Matrix,
        seen: &KeysValues,
        choice: Option<Choice>,
        (sequence_len, first_position): (usize, usize),
        threads: NonZeroUsize,
    ) -> Matrix {
        let value_len = seen.values.row_len / self.heads.keys;
        let mut mixed = Matrix::zeros(queries.row_count(), self.heads.queries * value_len);
        let blocks = matrix::blocks(mixed.view_mut(), sequence_len, value_len);
        parallel::consume(threads, blocks, |block| {
            self.attend_in_head(block, queries, seen, choice, first_position);
        });
        mixed
    }

    /// Fills one head of one sequence.
    fn attend_in_head(
        &self,
        out: Block,
        queries: &Matrix,
        seen: &KeysValues,
        choice: Option<Choice>,
        first: usize,
    ) {
        let (key_len, value_len) = (self.heads.len, out.columns.len());
        let head = out.columns.start / value_len;
        let key_head = head / (self.heads.queries / self.heads.keys);
        let key_count = seen.keys.row_count() / (queries.row_count() / out.rows.len());
        let first_key = out.rows.start / out.rows.len() * key_count;
        let visible = |query: usize| self.visible(first + query, key_count);
        let mut scores = Matrix::default();
        for Block { rows, values, .. } in matrix::blocks(out.values, QUERY_BLOCK, value_len) {
            let span = visible(rows.start).start..visible(rows.end - 1).end;
            let [keys, seen_values] =
                [(&seen.keys, key_len), (&seen.values, value_len)].map(|(all, len)| {
                    (all.view()).submatrix(first_key + span.start, key_head * len, span.len(), len)
                });
            let first_query = out.rows.start + rows.start;
            let queries =
                (queries.view()).submatrix(first_query, head * key_len, rows.len(), key_len);
            scores.row_len = span.len();
            scores.values.resize(rows.len() * span.len(), 0.0);
            matrix::multiply(scores.view_mut(), Accum::Replace, queries, keys.transpose());
            for (query, scores) in rows.zip(scores.values.chunks_exact_mut(span.len())) {
                let keys = visible(query);
                let (before, rest) = scores.split_at_mut(keys.start - span.start);
                let (scores, after) = rest.split_at_mut(keys.len());
                before.fill(0.0);
                after.fill(0.0);
                if let Some(choice) = choice {
                    let chosen = choice(out.rows.start + query, key_head).into_iter();
                    let places = chosen.filter(|key| keys.contains(key));
                    self.weigh_some(scores, head, places.map(|key| key - keys.start).collect());
                } else {
                    self.weigh(scores, head, keys.start as isize - (first + query) as isize);
                }
            }
            matrix::multiply(values, Accum::Replace, scores.view(), seen_values);
        }
    }

    /// Turns one query's products into shares. The first key lies `distance` after the query.
    fn weigh(&self, scores: &mut [f32], head: usize, distance: isize) {
        let scale = self.scale;
        match self.softcap {
            Some(cap) => (scores.iter_mut()).for_each(|x| *x = cap * tanh(*x * scale / cap)),
            None => scores.iter_mut().for_each(|x| *x *= scale),
        }
        if let Some(bias) = &self.bias {
            bias.add_to(scores, head, distance);
        }
        softmax_beside(scores, self.sinks.as_ref().map(|sinks| sinks[head]));
    }

    /// As `weigh`, where only the products at `places` have a share.
    fn weigh_some(&self, scores: &mut [f32], head: usize, places: Vec<usize>) {
        let mut shares = Vec::from_iter(places.iter().map(|&place| scores[place]));
        self.weigh(&mut shares, head, 0);
        scores.fill(0.0);
        (places.into_iter().zip(shares)).for_each(|(place, share)| scores[place] = share);
    }

    fn visible(&self, position: usize, key_count: usize) -> Range<usize> {
        let (start, end) = match self.window {
            Window::All => (0, key_count),
            Window::Sliding(len) => ((position + 1).saturating_sub(len), key_count),
            Window::Chunked(len) => (position / len * len, key_count),
            Window::Symmetric(len) => (position.saturating_sub(len / 2), position + len / 2 + 1),
        };
        start..if self.is_causal {
            position + 1
        } else {
            end.min(key_count)
        }
    }
}
