//! Products with a matrix of weights. All of them pass through here, where the observer listens.

use std::num::NonZeroUsize;
use std::ops::Range;

use faer::Accum;

use super::Scope;
use crate::error::Result;
use crate::fixed_point::{self, Left, Part, Right};
use crate::graph::names::MatrixName;
use crate::graph::pass::Product;
use crate::graph::refusals::not_finite;
use crate::matrix::{self, Matrix};
use crate::vector::add_scaled;
use crate::{parallel, quant};

/// A thread decodes this many rows of weights, and multiplies this many tokens by them.
const STRIP_ROWS: usize = 512;
const BLOCK_TOKENS: usize = 11 * fixed_point::BLOCK_ROWS;
/// With so few tokens decoding costs the most, and strips are kept within the cache.
const FEW_TOKENS: usize = 16;
const CACHED_STRIP_LEN: usize = 1 << 16;

impl Scope<'_> {
    /// Each input times the matrix, plus its bias. The matrix must have `len` rows.
    pub fn project(&self, stem: &str, inputs: &Matrix, len: usize) -> Result<Matrix> {
        let [outputs] = self.project_each([(stem, len)], inputs)?;
        Ok(outputs)
    }

    /// As `project`, for matrices that share their inputs, which calibration then measures once.
    pub fn project_each<const N: usize>(
        &self,
        matrices: [(&str, usize); N],
        inputs: &Matrix,
    ) -> Result<[Matrix; N]> {
        self.observe(inputs, &matrices.map(|(stem, _)| stem))?;
        let mut outputs = [(); N].map(|()| Matrix::default());
        for (outputs, (stem, len)) in outputs.iter_mut().zip(matrices) {
            *outputs = self.multiply(stem, inputs, len)?;
        }
        Ok(outputs)
    }

    /// Shows `inputs` to the observer. Each of the matrices must then `multiply` them.
    pub fn observe(&self, inputs: &Matrix, stems: &[&str]) -> Result<()> {
        let Some(observe) = self.pass.observer else {
            return Ok(());
        };
        for stem in stems {
            let shape = [self.slice.1, self.row_count(stem)?, inputs.row_len];
            self.require_shape(&format!("{stem}.weight"), &shape)?;
        }
        let users = Vec::from_iter(stems.iter().map(|stem| self.matrix_name(stem)));
        if !quant::all_finite(&inputs.values) {
            let place = format!("the inputs of {}", users[0]);
            return Err(not_finite(&self.pass.network.label, &place));
        }
        observe(inputs, &users, self.threads)
    }

    /// As `project`, for inputs that have been observed.
    pub fn multiply(&self, stem: &str, inputs: &Matrix, len: usize) -> Result<Matrix> {
        let weight = format!("{stem}.weight");
        self.require_shape(&weight, &[self.slice.1, len, inputs.row_len])?;
        let first_row = self.slice.0.index() * len;
        let mut outputs = self.multiply_rows(&weight, inputs, first_row..first_row + len)?;
        self.add_bias(stem, &mut outputs)?;
        Ok(outputs)
    }

    pub fn add_bias(&self, stem: &str, outputs: &mut Matrix) -> Result<()> {
        if let Some(bias) = self.bias(stem, outputs.row_len)? {
            outputs.change_rows(self.threads, |_, row| add_scaled(row, &bias, 1.0));
        }
        Ok(())
    }

    /// The product with some rows of a tensor whose shape has been checked.
    pub(super) fn multiply_rows(
        &self,
        name: &str,
        inputs: &Matrix,
        rows: Range<usize>,
    ) -> Result<Matrix> {
        let Some(interceptor) = self.pass.interceptor else {
            return self.compute_product(name, inputs, rows);
        };
        let product = Product {
            tensor: self.full_name(name),
            rows: rows.clone(),
            token_count: inputs.row_count(),
        };
        interceptor.product(&product, &|| {
            let outputs = self.compute_product(name, inputs, rows.clone())?;
            if quant::all_finite(&outputs.values) {
                return Ok(outputs);
            }
            let place = format!("the results of {}", product.tensor);
            Err(not_finite(&self.pass.network.label, &place))
        })
    }

    fn compute_product(&self, name: &str, inputs: &Matrix, rows: Range<usize>) -> Result<Matrix> {
        let (len, input_len) = (rows.len(), inputs.row_len);
        let mut outputs = Matrix::zeros(inputs.row_count(), len);
        let strip_rows = match inputs.row_count() {
            ..=FEW_TOKENS => CACHED_STRIP_LEN.div_ceil(input_len),
            _ => len.div_ceil(len.div_ceil(STRIP_ROWS)).next_multiple_of(64),
        };
        let rounded = (self.pass.is_rounded).then(|| Left::of_rows(inputs, self.threads));
        let blocks = matrix::blocks(outputs.view_mut(), BLOCK_TOKENS, strip_rows);
        parallel::try_consume(self.threads, blocks, Matrix::default, |strip, block| {
            strip.row_len = input_len;
            strip.values.resize(block.columns.len() * input_len, 0.0);
            let start = (rows.start + block.columns.start) * input_len;
            self.read(name, start, &mut strip.values)?;
            if let Some(inputs) = &rounded {
                let (first, weights) = (
                    block.columns.start,
                    Right::of_rows(strip, NonZeroUsize::MIN),
                );
                fixed_point::add_block(block, inputs, &weights, first, Part::Whole);
                return Ok(());
            }
            let inputs = inputs.view().subrows(block.rows.start, block.rows.len());
            let weights = strip.view().transpose();
            matrix::multiply(block.values, Accum::Replace, inputs, weights);
            Ok(())
        })?;
        Ok(outputs)
    }

    fn matrix_name(&self, stem: &str) -> MatrixName {
        MatrixName {
            tensor: [self.prefix, stem, ".weight"].concat(),
            slice: self.slice.0,
        }
    }
}
