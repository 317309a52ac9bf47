//! The importance and the Hessian of a matrix's inputs.

use std::num::NonZeroUsize;

use super::feedback::Feedback;
use super::gptq;
use crate::matrix::Matrix;
use crate::quant::{self, CodecError, TensorType};

/// Each column counts as having seen this many average tokens too, so that an expert that saw few
/// gets nearly neutral weights.
const PRIOR_TOKENS: f64 = 4.0;
/// Of the median column's energy, added to each: one that is quiet here may be loud in other text.
const UNSEEN_SHARE: f64 = 0.25;
/// Few tokens leave more unseen. The share grows by up to 1, and by half that with so many for each column.
const HALF_SEEN_TOKENS: f64 = 2.0;
/// With fewer tokens, correlations are noise.
const LEAST_TOKENS: usize = 16;

pub struct InputStatistics {
    /// The mean square of each column's input, in units of their mean.
    importance: Vec<f32>,
    /// The mean square over all columns, times the tokens.
    energy: f64,
    feedback: Option<Feedback>,
}

impl InputStatistics {
    /// `hessian` is the whole symmetric sum of x xᵀ over the inputs x. Its memory is reused for its factor.
    pub fn from_hessian(hessian: Matrix, tokens: usize, threads: NonZeroUsize) -> Self {
        let diagonal = hessian.rows().enumerate().map(|(j, row)| f64::from(row[j]));
        let mut statistics = Self::from_squares(&Vec::from_iter(diagonal), tokens);
        if tokens >= LEAST_TOKENS && statistics.energy > 0.0 {
            let unit = (statistics.energy * (1.0 + PRIOR_TOKENS / tokens as f64)).sqrt();
            let importance = &statistics.importance;
            statistics.feedback = Feedback::new(hessian, tokens, importance, unit, threads);
        }
        statistics
    }

    /// The importance alone, from the sum of each column's squares.
    fn from_squares(squares: &[f64], tokens: usize) -> Self {
        let energy = squares.iter().sum::<f64>() / squares.len() as f64;
        if !energy.is_normal() {
            return Self {
                energy: 0.0,
                ..Self::neutral(squares.len())
            };
        }
        let tokens = tokens as f64;
        let steadied = |sum: f64| (sum / energy * tokens + PRIOR_TOKENS) / (tokens + PRIOR_TOKENS);
        let mut sorted = squares.to_vec();
        let (_, median, _) = sorted.select_nth_unstable_by(squares.len() / 2, f64::total_cmp);
        let scarcity = 1.0 / (1.0 + tokens / (HALF_SEEN_TOKENS * squares.len() as f64));
        let floor = (UNSEEN_SHARE + scarcity) * *median;
        Self {
            importance: Vec::from_iter(squares.iter().map(|sum| steadied(sum + floor) as f32)),
            energy,
            feedback: None,
        }
    }

    /// For a matrix that multiplies nothing, such as an embedding.
    pub fn neutral(row_len: usize) -> Self {
        Self {
            importance: vec![1.0; row_len],
            energy: 1.0,
            feedback: None,
        }
    }

    pub fn has_feedback(&self) -> bool {
        self.feedback.is_some()
    }

    /// The squared error that these errors of rows cause in the matrix's results.
    pub fn loss(&self, errors: &Matrix) -> f64 {
        let weighted = |(error, weight): (&f32, &f32)| f64::from(error * error * weight);
        let alone = || {
            errors
                .rows()
                .flat_map(|row| row.iter().zip(&self.importance))
                .map(weighted)
                .sum()
        };
        self.energy
            * self
                .feedback
                .as_ref()
                .map_or_else(alone, |feedback| feedback.loss(errors))
    }

    /// Encodes whole rows.
    pub fn encode(&self, ty: TensorType, values: &[f32], out: &mut [u8]) -> Result<(), CodecError> {
        let Some(feedback) = self.feedback.as_ref().filter(|_| quant::can_calibrate(ty)) else {
            return quant::encode(
                ty,
                values,
                self.importance.len(),
                Some(&self.importance),
                out,
            );
        };
        gptq::encode(feedback, ty, values, out)
    }
}
