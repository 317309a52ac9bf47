//! The steps that use weights: products with a matrix, and norms.

use faer::Accum;

use super::Pass;
use super::names::{MatrixName, bias_of};
use super::refusals::{lacking, misfit};
use crate::error::{Error, Result};
use crate::matrix::{self, Block, Matrix};
use crate::vector::add_scaled;
use crate::{parallel, vector};

/// A thread decodes this many rows of weights, and multiplies this many tokens by them.
const STRIP_ROWS: usize = 512;
const BLOCK_TOKENS: usize = 2048;
/// With so few tokens decoding costs the most, and strips are kept within the cache.
const FEW_TOKENS: usize = 16;
const CACHED_STRIP_LEN: usize = 1 << 16;

impl Pass<'_> {
    pub(super) fn has(&self, name: &str) -> bool {
        self.weights.shape(name).is_some()
    }

    pub(super) fn bad_tensor(&self, name: &str) -> Error {
        let Some(shape) = self.weights.shape(name) else {
            return lacking(&self.decoder.label, name);
        };
        let cause = format!("the shape {shape:?} of its tensor {name} does not fit the model");
        misfit(&self.decoder.label, cause)
    }

    /// Shows `inputs` to the observer, once their matrices are known to fit them.
    pub(super) fn announce(&self, inputs: &Matrix, users: &[MatrixName]) -> Result<()> {
        for name in users {
            self.output_len(name, inputs)?;
        }
        self.observer.map_or(Ok(()), |observe| {
            self.require_finite(inputs, &format!("the inputs of {}", users[0]))?;
            observe(inputs, users)
        })
    }

    pub(super) fn output_len(&self, name: &MatrixName, inputs: &Matrix) -> Result<usize> {
        let expert_count = self
            .decoder
            .routing
            .as_ref()
            .map(|routing| routing.count as u64);
        let (rows, columns) = match (self.weights.shape(&name.tensor), name.expert) {
            (Some(&[rows, columns]), None) => (rows, columns),
            (Some(&[experts, rows, columns]), Some(_)) if Some(experts) == expert_count => {
                (rows, columns)
            }
            _ => (0, 0),
        };
        match rows > 0 && columns == inputs.row_len as u64 {
            true => Ok(rows as usize),
            false => Err(self.bad_tensor(&name.tensor)),
        }
    }

    /// Each input times the matrix, plus its bias. The result must have rows of `len`.
    pub(super) fn project(&self, name: &MatrixName, inputs: &Matrix, len: usize) -> Result<Matrix> {
        if self.output_len(name, inputs)? != len {
            return Err(self.bad_tensor(&name.tensor));
        }
        let mut outputs = Matrix::zeros(inputs.row_count(), len);
        let input_len = inputs.row_len;
        let strip_rows = match inputs.row_count() {
            ..=FEW_TOKENS => CACHED_STRIP_LEN.div_ceil(input_len),
            _ => len.div_ceil(len.div_ceil(STRIP_ROWS)).next_multiple_of(64),
        };
        let first_row = name.expert.unwrap_or(0) * len;
        let blocks = matrix::blocks(outputs.view_mut(), BLOCK_TOKENS, strip_rows);
        parallel::try_consume(self.threads, blocks, Matrix::default, |strip, block| {
            let Block {
                rows,
                columns,
                values,
            } = block;
            strip.row_len = input_len;
            strip.values.resize(columns.len() * input_len, 0.0);
            let start = (first_row + columns.start) * input_len;
            self.weights
                .read(&name.tensor, start as u64, &mut strip.values)?;
            let inputs = inputs.view().subrows(rows.start, rows.len());
            matrix::multiply(values, Accum::Replace, inputs, strip.view().transpose());
            Ok(())
        })?;
        if let Some(bias) = self.vector(&bias_of(&name.tensor), len)? {
            outputs.change_rows(self.threads, |_, row| add_scaled(row, &bias, 1.0));
        }
        Ok(outputs)
    }

    /// `None` if there is no such tensor.
    pub(super) fn vector(&self, name: &str, len: usize) -> Result<Option<Vec<f32>>> {
        match self.weights.shape(name) {
            None => Ok(None),
            Some(shape) if shape == [len as u64] => {
                let mut values = vec![0.0; len];
                self.weights.read(name, 0, &mut values)?;
                Ok(Some(values))
            }
            Some(_) => Err(self.bad_tensor(name)),
        }
    }

    pub(super) fn normalized(&self, name: &str, states: &Matrix) -> Result<Matrix> {
        if !self.has(name) {
            return Err(self.bad_tensor(name));
        }
        let mut states = states.clone();
        self.normalize_if_present(name, &mut states, self.decoder.width)?;
        Ok(states)
    }

    /// Normalizes each run of `len` values: a whole row, or a head.
    pub(super) fn normalize_if_present(
        &self,
        name: &str,
        states: &mut Matrix,
        len: usize,
    ) -> Result<()> {
        let Some(gains) = self.vector(name, len)? else {
            return Ok(());
        };
        let bias = self.vector(&bias_of(name), len)?.unwrap_or(vec![0.0; len]);
        let (centres, epsilon) = (self.decoder.family.centres, self.decoder.norm_epsilon);
        states.change_rows(self.threads, |_, row| {
            for run in row.chunks_exact_mut(len) {
                let mean = if centres {
                    vector::sum_of(run, |x| x) as f32 / len as f32
                } else {
                    0.0
                };
                let variance = vector::sum_of(run, |x| (x - mean) * (x - mean)) as f32 / len as f32;
                let scale = (variance + epsilon).sqrt().recip();
                for ((x, gain), bias) in run.iter_mut().zip(&gains).zip(&bias) {
                    *x = (*x - mean) * scale * gain + bias;
                }
            }
        });
        Ok(())
    }
}
