//! Steps that treat each value on its own.

use super::{Activation, Scope};
use crate::error::Result;
use crate::graph::refusals::not_finite;
use crate::matrix::Matrix;
use crate::quant;
use crate::vector::tanh;

impl Scope<'_> {
    /// Adds a branch to the residual stream, or to another branch.
    pub fn add(&self, sum: &mut Matrix, term: Matrix) -> Result<()> {
        sum.add(&term, self.threads);
        self.require_finite(sum)?;
        (self.pass.interceptor).map_or(Ok(()), |interceptor| interceptor.addition(&term, sum))
    }

    pub fn scale(&self, values: &mut Matrix, factor: f32) {
        values.change_rows(self.threads, |_, row| {
            row.iter_mut().for_each(|x| *x *= factor)
        });
    }

    /// Multiplies each column by its entry in a vector of weights.
    pub fn scale_columns(&self, name: &str, values: &mut Matrix) -> Result<()> {
        let factors = self.values(name, &[values.row_len])?;
        values.change_rows(self.threads, |_, row| {
            (row.iter_mut().zip(&factors)).for_each(|(x, factor)| *x *= factor);
        });
        Ok(())
    }

    /// Holds each value within ±`cap`, smoothly.
    pub fn softcap(&self, values: &mut Matrix, cap: f32) {
        values.change_rows(self.threads, |_, row| {
            row.iter_mut().for_each(|x| *x = cap * tanh(*x / cap));
        });
    }

    pub fn activate(&self, values: &mut Matrix, activation: Activation) {
        values.change_rows(self.threads, |_, row| activation.apply(row));
    }

    /// `values`, each times the activation of its gate.
    pub fn gated(&self, values: &Matrix, mut gates: Matrix, activation: Activation) -> Matrix {
        gates.change_rows(self.threads, |token, gates| {
            activation.gate(gates, values.row(token));
        });
        gates
    }

    pub fn require_finite(&self, values: &Matrix) -> Result<()> {
        if quant::all_finite(&values.values) {
            return Ok(());
        }
        let place = match self.prefix {
            "" => "the embedding or the head".into(),
            _ => format!("layer {}", self.index),
        };
        Err(not_finite(&self.pass.network.label, &place))
    }
}
