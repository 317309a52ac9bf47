//! The importance and the Hessian of a matrix's inputs.

use std::num::NonZeroUsize;

use super::feedback::Feedback;
use super::gptq;
use crate::matrix::Matrix;
use crate::quant::{self, CodecError, ScaledRows, TensorType};

/// Each column counts as having seen this many average tokens too, so that an expert that saw few
/// gets nearly neutral weights.
const PRIOR_TOKENS: f64 = 4.0;
/// Of the median column's energy, added to each: one that is quiet here may be loud in other text.
const UNSEEN_SHARE: f64 = 0.3;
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
    /// `types` are those that will be encoded.
    pub fn of(inputs: &Matrix, types: &[TensorType], threads: NonZeroUsize) -> Self {
        let squares = inputs.column_squares::<f64>();
        let energy = squares.iter().sum::<f64>() / squares.len() as f64;
        if energy == 0.0 {
            return Self {
                energy,
                ..Self::neutral(inputs.row_len)
            };
        }
        let tokens = inputs.row_count() as f64;
        let steadied = |sum: &f64| (sum / energy * tokens + PRIOR_TOKENS) / (tokens + PRIOR_TOKENS);
        let mut sorted = squares.clone();
        let (_, median, _) = sorted.select_nth_unstable_by(squares.len() / 2, f64::total_cmp);
        let floor = UNSEEN_SHARE * *median;
        let importance = Vec::from_iter(squares.iter().map(|sum| steadied(&(sum + floor)) as f32));
        let wanted =
            inputs.row_count() >= LEAST_TOKENS && types.iter().any(|&ty| ScaledRows::supports(ty));
        let unit = ((tokens + PRIOR_TOKENS) * energy / tokens).sqrt();
        let feedback = wanted.then(|| Feedback::new(inputs, &importance, unit, threads));
        Self {
            importance,
            energy,
            feedback: feedback.flatten(),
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
        let Some(feedback) = self.feedback.as_ref().filter(|_| ScaledRows::supports(ty)) else {
            return quant::encode(
                ty,
                values,
                self.importance.len(),
                Some(&self.importance),
                out,
            );
        };
        gptq::encode(feedback, ty, values, &self.importance, out)
    }
}
