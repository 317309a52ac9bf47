//! Sums of products over tokens.

use std::num::NonZeroUsize;

use super::statistics::InputStatistics;
use crate::fixed_point::{Left, Part, Right, add_product};
use crate::matrix::Matrix;

/// The second moments of a matrix's inputs Y.
pub struct Hessian {
    /// YᵀY. Only the upper triangle is kept up to date.
    pub sums: Matrix,
    pub tokens: usize,
}

impl Hessian {
    pub fn new(len: usize) -> Self {
        Self {
            sums: Matrix::zeros(len, len),
            tokens: 0,
        }
    }

    pub fn of(inputs: &Matrix, threads: NonZeroUsize) -> Self {
        let mut hessian = Self::new(inputs.row_len);
        hessian.add(inputs, None, threads);
        hessian
    }

    /// `cross` is a matrix T with a row for each of the tokens, and the sum that TᵀY is added to.
    pub fn add(
        &mut self,
        inputs: &Matrix,
        cross: Option<(&Matrix, &mut Matrix)>,
        threads: NonZeroUsize,
    ) {
        let right = Right::of_columns(inputs, threads);
        let add = |left, sums, part| {
            add_product(
                sums,
                &Left::of_columns(left, threads),
                &right,
                part,
                threads,
            );
        };
        add(inputs, &mut self.sums, Part::UpperTriangle);
        if let Some((targets, sums)) = cross {
            add(targets, sums, Part::Whole);
        }
        self.tokens += inputs.row_count();
    }

    pub fn into_statistics(mut self, threads: NonZeroUsize) -> InputStatistics {
        self.sums.mirror();
        InputStatistics::from_hessian(self.sums, self.tokens, threads)
    }
}
