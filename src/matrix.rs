//! Dense matrices of f32, by rows. faer does the arithmetic.
//!
//! Work is cut into blocks of fixed size, so that no result depends on the number of threads.

use std::num::NonZeroUsize;
use std::ops::{AddAssign, Mul, Range};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::{factor, solve};
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par};

use crate::vector::add_scaled;
use crate::{dispatch, parallel, platform};

/// Values that a thread takes at a time in a pass over rows.
const JOB_LEN: usize = 1 << 16;

#[derive(Clone, Default, PartialEq)]
pub struct Matrix {
    pub row_len: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn zeros(row_count: usize, row_len: usize) -> Self {
        let values = platform::large_zeros(row_count * row_len);
        Self { row_len, values }
    }

    /// Values between -0.5 and 0.5.
    #[cfg(test)]
    pub fn noise(random: &mut fastrand::Rng, row_count: usize, row_len: usize) -> Self {
        let mut matrix = Self::zeros(row_count, row_len);
        matrix.values.fill_with(|| random.f32() - 0.5);
        matrix
    }

    pub fn row_count(&self) -> usize {
        self.values.len().checked_div(self.row_len).unwrap_or(0)
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.row_len..][..self.row_len]
    }

    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.row_len..][..self.row_len]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.row_len)
    }

    /// A copy of some rows.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = Vec::from_iter(rows.into_iter().map(|index| self.row(index)));
        Self {
            row_len: self.row_len,
            values: rows.concat(),
        }
    }

    /// A copy of some columns.
    pub fn columns(&self, range: Range<usize>) -> Self {
        self.head_columns(self.row_len, range)
    }

    /// Cuts each row into parts of these lengths.
    pub fn split<const N: usize>(self, lens: [usize; N]) -> [Self; N] {
        let mut end = 0;
        lens.map(|len| {
            end += len;
            self.columns(end - len..end)
        })
    }

    /// A copy of the same columns of each head, where a row is a run of heads.
    pub fn head_columns(&self, head_len: usize, range: Range<usize>) -> Self {
        let heads = self.values.chunks_exact(head_len);
        Self {
            row_len: self.row_len / head_len * range.len(),
            values: Vec::from_iter(heads.map(|head| &head[range.clone()])).concat(),
        }
    }

    /// Joins matrices that have as many rows as each other.
    pub fn side_by_side(parts: &[&Self]) -> Self {
        let rows = 0..parts.first().map_or(0, |part| part.row_count());
        let pieces = rows.flat_map(|row| parts.iter().map(move |part| part.row(row)));
        Self {
            row_len: parts.iter().map(|part| part.row_len).sum(),
            values: Vec::from_iter(pieces).concat(),
        }
    }

    /// This and the next two give no row if there is none.
    pub fn first_row(&self) -> Self {
        self.select((0..self.row_count()).next())
    }

    pub fn last_row(&self) -> Self {
        self.select((0..self.row_count()).next_back())
    }

    pub fn mean_row(&self) -> Self {
        let mut mean = Self::zeros(self.row_count().min(1), self.row_len);
        let share = (self.row_count() as f32).recip();
        (self.rows()).for_each(|row| add_scaled(&mut mean.values, row, share));
        mean
    }

    /// Multiplies each row by its own factor.
    pub fn scale_rows(&mut self, factors: &[f32]) {
        for (row, factor) in self.values.chunks_exact_mut(self.row_len).zip(factors) {
            row.iter_mut().for_each(|x| *x *= factor);
        }
    }

    /// The sum of each column's squares, in the precision of `T`.
    pub fn column_squares<T: Copy + From<f32> + Mul<Output = T> + AddAssign>(&self) -> Vec<T> {
        let mut sums = vec![T::from(0.0); self.row_len];
        for row in self.rows() {
            for (sum, &x) in sums.iter_mut().zip(row) {
                *sum += T::from(x) * T::from(x);
            }
        }
        sums
    }

    pub fn append(&mut self, other: &Self) {
        self.row_len = other.row_len;
        self.values.extend(&other.values);
    }

    pub fn view(&self) -> MatRef<'_, f32> {
        MatRef::from_row_major_slice(&self.values, self.row_count(), self.row_len)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, f32> {
        let row_count = self.row_count();
        MatMut::from_row_major_slice_mut(&mut self.values, row_count, self.row_len)
    }

    /// Calls `change` with the index and the values of each row.
    pub fn change_rows(
        &mut self,
        threads: NonZeroUsize,
        change: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        let (row_len, step) = (self.row_len, JOB_LEN.div_ceil(self.row_len));
        let jobs = self.values.chunks_mut(step * row_len).enumerate();
        parallel::consume(threads, jobs, |(job, rows)| {
            for (index, row) in (job * step..).zip(rows.chunks_exact_mut(row_len)) {
                change(index, row);
            }
        });
    }

    /// Makes a square matrix symmetric, by copying its upper triangle over the lower.
    pub fn mirror(&mut self) {
        const SIDE: usize = 32;
        let len = self.row_len;
        for top in (0..len).step_by(SIDE) {
            for left in (top..len).step_by(SIDE) {
                for row in top..len.min(top + SIDE) {
                    for column in left.max(row)..len.min(left + SIDE) {
                        self.values[column * len + row] = self.values[row * len + column];
                    }
                }
            }
        }
    }

    /// Replaces the upper triangle of a symmetric matrix A by the U of A = UᵀU. Tells whether it could.
    pub fn factor_cholesky(&mut self, threads: NonZeroUsize) -> bool {
        let parallelism = Par::rayon(threads.min(parallel::core_count()).get());
        let scratch =
            factor::cholesky_in_place_scratch::<f32>(self.row_len, parallelism, Default::default());
        let outcome = factor::cholesky_in_place(
            self.view_mut().transpose_mut(),
            Default::default(),
            parallelism,
            MemStack::new(&mut MemBuffer::new(scratch)),
            Default::default(),
        );
        dispatch::clear_upper_halves();
        outcome.is_ok()
    }

    /// Multiplies `rows` by A⁻¹, if `factor_cholesky` has made this matrix from A.
    pub fn solve_cholesky(&self, rows: &mut Self, threads: NonZeroUsize) {
        const BLOCK_ROWS: usize = 256;
        let blocks = blocks(rows.view_mut(), BLOCK_ROWS, self.row_len);
        parallel::consume(threads, blocks, |block| {
            let (factor, sides) = (self.view().transpose(), block.values.transpose_mut());
            solve::solve_in_place(factor, sides, Par::Seq, MemStack::new(&mut []));
            dispatch::clear_upper_halves();
        });
    }

    /// Replaces `sides` by the X of (I + U)ᵀX = `sides`, where U is what lies above this diagonal.
    pub fn solve_unit_transposed(&self, sides: &mut Self) {
        solve_unit_lower_triangular_in_place(self.view().transpose(), sides.view_mut(), Par::Seq);
        dispatch::clear_upper_halves();
    }

    pub fn add(&mut self, other: &Self, threads: NonZeroUsize) {
        self.change_rows(threads, |index, row| add_scaled(row, other.row(index), 1.0));
    }
}

/// Sets `out` to the product, or adds the product to it, on this thread.
pub fn multiply(out: MatMut<f32>, accumulation: Accum, left: MatRef<f32>, right: MatRef<f32>) {
    faer::linalg::matmul::matmul(out, accumulation, left, right, 1.0, Par::Seq);
    dispatch::clear_upper_halves();
}

/// The dot product of each row of `left` with each row of `right`.
pub fn times_transposed(left: &Matrix, right: &Matrix, threads: NonZeroUsize) -> Matrix {
    const BLOCK_ROWS: usize = 512;
    let mut out = Matrix::zeros(left.row_count(), right.row_count());
    let blocks = blocks(out.view_mut(), BLOCK_ROWS, right.row_count());
    parallel::consume(threads, blocks, |block| {
        let left = left.view().subrows(block.rows.start, block.rows.len());
        multiply(block.values, Accum::Replace, left, right.view().transpose());
    });
    out
}

/// A part of a matrix that one thread fills.
pub struct Block<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub values: MatMut<'a, f32>,
}

/// Cuts a matrix into blocks of at most `height` by `width`.
pub fn blocks(mut rest: MatMut<'_, f32>, height: usize, width: usize) -> Vec<Block<'_>> {
    let spans = |len: usize, step| (0..len).step_by(step).map(move |at| at..len.min(at + step));
    let (mut blocks, row_len) = (Vec::new(), rest.ncols());
    for rows in spans(rest.nrows(), height) {
        let mut band;
        (band, rest) = rest.split_at_row_mut(rows.len());
        for columns in spans(row_len, width) {
            let values;
            (values, band) = band.split_at_col_mut(columns.len());
            blocks.push(Block {
                rows: rows.clone(),
                columns,
                values,
            });
        }
    }
    blocks
}

/// Row j of the result is column `order[j]` of `values`.
pub fn by_columns(values: &[f32], order: &[usize]) -> Matrix {
    // So many rows are read side by side, to fill whole lines of the cache.
    const BAND: usize = 16;
    let len = order.len();
    let mut columns = Matrix::zeros(len, values.len() / len);
    for (band, rows) in values.chunks(BAND * len).enumerate() {
        for (j, &column) in order.iter().enumerate() {
            let places = columns.row_mut(j)[band * BAND..].iter_mut();
            (places.zip(rows[column..].iter().step_by(len)))
                .for_each(|(place, value)| *place = *value);
        }
    }
    columns
}
