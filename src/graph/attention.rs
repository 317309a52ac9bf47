//! Causal attention, with grouped keys and an optional window.

use faer::Accum;

use super::Pass;
use super::decoder::Heads;
use super::names::{MatrixName, layer_weight};
use crate::error::Result;
use crate::matrix::{self, Block, Matrix};
use crate::parallel;
use crate::vector::softmax;

/// Queries that are scored together. The keys that none of them sees are left out.
const QUERY_BLOCK: usize = 128;

/// One layer's keys and values for the tokens of a sequence so far.
#[derive(Clone, Default)]
pub struct Past {
    keys: Matrix,
    values: Matrix,
}

impl Past {
    pub(super) fn len(&self) -> usize {
        self.keys.row_count()
    }
}

impl Pass<'_> {
    pub(super) fn attention(
        &self,
        layer: usize,
        inputs: &Matrix,
        sequence_len: usize,
        past: Option<&mut Past>,
    ) -> Result<Matrix> {
        let name = |stem| layer_weight(layer, stem);
        let heads = self.decoder.heads;
        let earlier = past.as_deref().map_or(0, Past::len);
        let [mut queries, mut keys, values] = self.queries_keys_values(layer, inputs)?;
        for (states, norm) in [(&mut queries, "attn_q_norm"), (&mut keys, "attn_k_norm")] {
            self.normalize_if_present(&name(norm), states, heads.len)?;
            if let Some(rope) = self.decoder.rope(layer) {
                states.change_rows(self.threads, |token, row| {
                    rope.turn(row, heads.len, earlier + token % sequence_len);
                });
            }
        }
        let own = Past { keys, values };
        let seen = past.map_or(&own, |past| {
            past.keys.append(&own.keys);
            past.values.append(&own.values);
            past
        });

        let mut mixed = Matrix::zeros(queries.row_count(), queries.row_len);
        let window = self.decoder.window(layer).unwrap_or(usize::MAX);
        let blocks = matrix::blocks(mixed.view_mut(), sequence_len, heads.len);
        parallel::consume(self.threads, blocks, |block| {
            attend(block, &queries, seen, earlier, heads, window);
        });
        drop((queries, own));
        let output = [MatrixName::whole(name("attn_output"))];
        self.announce(&mixed, &output)?;
        self.project(&output[0], &mixed, self.decoder.width)
    }

    fn queries_keys_values(&self, layer: usize, inputs: &Matrix) -> Result<[Matrix; 3]> {
        let name = |stem| MatrixName::whole(layer_weight(layer, stem));
        let heads = self.decoder.heads;
        let (query_len, key_len) = (heads.queries * heads.len, heads.keys * heads.len);
        let fused = [name("attn_qkv")];
        if self.has(&fused[0].tensor) {
            self.announce(inputs, &fused)?;
            let ends = [0, query_len, query_len + key_len, query_len + 2 * key_len];
            let all = self.project(&fused[0], inputs, ends[3])?;
            return Ok([0, 1, 2].map(|part| all.columns(ends[part]..ends[part + 1])));
        }
        let names = ["attn_q", "attn_k", "attn_v"].map(name);
        self.announce(inputs, &names)?;
        Ok([
            self.project(&names[0], inputs, query_len)?,
            self.project(&names[1], inputs, key_len)?,
            self.project(&names[2], inputs, key_len)?,
        ])
    }
}

/// Fills one head of one sequence. `seen` has `earlier` tokens more than `queries`.
fn attend(
    block: Block,
    queries: &Matrix,
    seen: &Past,
    earlier: usize,
    heads: Heads,
    window: usize,
) {
    let (first_token, column) = (block.rows.start, block.columns.start);
    let key_column = column / heads.len / (heads.queries / heads.keys) * heads.len;
    for Block {
        rows, values: out, ..
    } in matrix::blocks(block.values, QUERY_BLOCK, heads.len)
    {
        let visible =
            |token: usize| (earlier + token + 1).saturating_sub(window)..earlier + token + 1;
        let span = visible(rows.start).start..visible(rows.end - 1).end;
        let [keys, values] = [&seen.keys, &seen.values].map(|all| {
            (all.view()).submatrix(first_token + span.start, key_column, span.len(), heads.len)
        });
        let queries =
            (queries.view()).submatrix(first_token + rows.start, column, rows.len(), heads.len);
        let mut scores = Matrix::zeros(rows.len(), span.len());
        matrix::multiply(scores.view_mut(), Accum::Replace, queries, keys.transpose());
        for (token, scores) in rows.zip(scores.values.chunks_exact_mut(span.len())) {
            let (before, rest) = scores.split_at_mut(visible(token).start - span.start);
            let (scores, after) = rest.split_at_mut(visible(token).len());
            before.fill(0.0);
            after.fill(0.0);
            scores.iter_mut().for_each(|score| *score *= heads.scale);
            softmax(scores);
        }
        matrix::multiply(out, Accum::Replace, scores.view(), values);
    }
}
