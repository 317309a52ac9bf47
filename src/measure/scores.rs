//! Perplexity, and how far a model's predictions lie from a reference's.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::slice;

use serde::Serialize;

use super::estimate::{Estimate, Mean};
use crate::error::Result;
use crate::graph::Pass;
use crate::matrix::Matrix;
use crate::parallel;
use crate::report::Reporter;
use crate::tokenizer::TokenId;
use crate::vector;

/// The positions whose logits are held at once.
pub const LOGIT_ROWS: usize = 256;

/// Those of llama-perplexity: the second half of a chunk, as far as a next token follows.
pub fn scored_positions(chunk_len: usize) -> Range<usize> {
    chunk_len / 2..chunk_len - 1
}

/// What a model makes of a batch. It holds the states before the head, since logits are far larger.
pub struct Predictions<'a> {
    pass: Pass<'a>,
    /// For each chunk: a row for each scored position, and the token that follows each.
    chunks: Vec<(Matrix, &'a [TokenId])>,
}

impl<'a> Predictions<'a> {
    /// Reports one step for each layer of each chunk.
    pub fn new(
        pass: Pass<'a>,
        batch: &'a [TokenId],
        chunk_len: usize,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let count = (batch.len() / chunk_len) as u64;
        let states = pass.run(batch, chunk_len, &|| reporter.advance(count))?;
        // A sequence's rows are those of its chunk's last tokens.
        let (positions, len) = (scored_positions(chunk_len), states.sequence_len());
        let chunks = batch.chunks(chunk_len).enumerate().map(|(chunk, tokens)| {
            let rows = (positions.clone()).map(|position| (chunk + 1) * len + position - chunk_len);
            let finished = pass.finish(&states.hidden.select(rows))?;
            Ok((finished, &tokens[positions.start + 1..=positions.end]))
        });
        Ok(Self {
            pass,
            chunks: chunks.collect::<Result<_>>()?,
        })
    }

    fn logits(&self, chunk: usize, rows: Range<usize>) -> Result<Matrix> {
        self.pass.logits(&self.chunks[chunk].0.select(rows))
    }
}

/// One model's results so far.
#[derive(Default)]
pub struct Scores {
    surprise: Mean,
    same_top: Mean,
    divergences: Vec<f32>,
}

#[derive(Serialize)]
pub struct Divergence {
    pub kl_mean: Estimate,
    pub kl_p99: Estimate,
    kl_p999: Estimate,
    pub same_top: Estimate,
}

/// What one position adds.
#[derive(Clone, Copy, Default)]
struct Score {
    surprise: f64,
    /// The divergence from the reference, and whether the likeliest token is the same.
    comparison: Option<(f64, bool)>,
}

impl Scores {
    /// The models must have one vocabulary. Reports one step for each chunk.
    pub fn add(
        &mut self,
        own: &Predictions,
        reference: Option<&Predictions>,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        Self::add_each(
            slice::from_mut(self),
            slice::from_ref(own),
            reference,
            reporter,
        )
    }

    /// As `add`, for one or more models, which share the reference's logits.
    pub fn add_each(
        scores: &mut [Self],
        models: &[Predictions],
        reference: Option<&Predictions>,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        for (chunk, (_, next_tokens)) in models[0].chunks.iter().enumerate() {
            for start in (0..next_tokens.len()).step_by(LOGIT_ROWS) {
                let rows = || start..next_tokens.len().min(start + LOGIT_ROWS);
                let wanted = reference.map(|it| it.logits(chunk, rows())).transpose()?;
                for (scores, own) in scores.iter_mut().zip(models) {
                    let (logits, threads) = (own.logits(chunk, rows())?, own.pass.threads);
                    scores.add_logits(&logits, wanted.as_ref(), &next_tokens[rows()], threads);
                }
            }
            reporter.advance(1);
        }
        Ok(())
    }

    fn add_logits(
        &mut self,
        logits: &Matrix,
        wanted: Option<&Matrix>,
        next_tokens: &[TokenId],
        threads: NonZeroUsize,
    ) {
        let mut scores = vec![Score::default(); next_tokens.len()];
        parallel::consume(threads, scores.iter_mut().enumerate(), |(row, score)| {
            let own = Distribution::new(logits.row(row));
            let wanted = wanted.map(|all| Distribution::new(all.row(row)));
            score.surprise = own.surprise_at(next_tokens[row]);
            score.comparison =
                wanted.map(|wanted| (wanted.divergence_to(&own), wanted.top == own.top));
        });
        for score in scores {
            self.surprise.add(score.surprise);
            if let Some((divergence, same_top)) = score.comparison {
                self.divergences.push(divergence as f32);
                self.same_top.add(same_top.into());
            }
        }
    }

    pub fn perplexity(&self) -> Estimate {
        self.surprise.estimate().exp()
    }

    /// `None` if there was no reference.
    pub fn into_divergence(mut self) -> Option<Divergence> {
        self.divergences.sort_by(f32::total_cmp);
        let mut mean = Mean::default();
        self.divergences
            .iter()
            .for_each(|&one| mean.add(one.into()));
        (!self.divergences.is_empty()).then(|| Divergence {
            kl_mean: mean.estimate(),
            kl_p99: Estimate::quantile(&self.divergences, 0.99),
            kl_p999: Estimate::quantile(&self.divergences, 0.999),
            same_top: self.same_top.estimate(),
        })
    }
}

/// The probabilities of the next token.
struct Distribution<'a> {
    logits: &'a [f32],
    top: usize,
    /// Each token's probability over that of the top one.
    odds: Vec<f32>,
    total_odds: f64,
}

impl<'a> Distribution<'a> {
    fn new(logits: &'a [f32]) -> Self {
        let top = vector::index_of_largest(logits);
        let largest = logits[top];
        let odds = Vec::from_iter(logits.iter().map(|logit| vector::exp(logit - largest)));
        Self {
            logits,
            top,
            total_odds: vector::sum_of(&odds, |odds| odds),
            odds,
        }
    }

    /// In nats, as is the divergence.
    fn surprise_at(&self, token: TokenId) -> f64 {
        self.total_odds.ln() + f64::from(self.logits[self.top] - self.logits[token as usize])
    }

    /// The surprise that `other` adds, on average over this distribution.
    fn divergence_to(&self, other: &Self) -> f64 {
        let (own_top, others_top) = (self.logits[self.top], other.logits[other.top]);
        let pairs = self.logits.iter().zip(other.logits);
        let gaps = pairs.map(|(own, others)| (own - own_top) - (others - others_top));
        let terms = Vec::from_iter(gaps.zip(&self.odds).map(|(gap, odds)| gap * odds));
        let mean_gap = vector::sum_of(&terms, |term| term) / self.total_odds;
        // Rounding can leave it just below zero.
        (mean_gap + (other.total_odds / self.total_odds).ln()).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_from_the_reference_and_ignores_an_offset() {
        let wanted = [0.5f32, 0.25, 0.25].map(f32::ln);
        let found = [0.1f32, 0.6, 0.3].map(|p| p.ln() + 30.0);
        let (wanted, found) = (Distribution::new(&wanted), Distribution::new(&found));
        let by_hand = 0.5 * 5f64.ln() + 0.25 * (0.25f64 / 0.6).ln() + 0.25 * (0.25f64 / 0.3).ln();
        assert!((wanted.divergence_to(&found) - by_hand).abs() < 1e-5);
        assert!((found.surprise_at(2) + 0.3f64.ln()).abs() < 1e-5);
        assert_eq!(found.divergence_to(&found), 0.0);
    }
}
