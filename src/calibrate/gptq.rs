//! GPTQ: rounds one column at a time, so that later columns make up for the errors of earlier ones.
//!
//! A band's scales are chosen when its turn comes, for its weights as corrected so far: their targets.

use std::ops::Range;

use faer::Accum;

use super::feedback::Feedback;
use crate::matrix::{self, Matrix, by_columns};
use crate::quant::{CodecError, ScaledRows, TensorType};
use crate::vector::add_scaled;

/// A target lies at most this many levels from its weight. A few inputs can be thousands of times
/// the others, and making up for their errors in full would wreck whole rows.
const REACH: f32 = 1.0;
/// Before there are scales, the gap between levels is judged by the largest of so many weights.
const REACH_GROUP: usize = 32;
/// So many columns are quantized one by one. Wider spans are halved, and joined by a matrix product.
const NARROW_SPAN: usize = 8;

/// Encodes whole rows.
pub fn encode(
    feedback: &Feedback,
    ty: TensorType,
    values: &[f32],
    importance: &[f32],
    out: &mut [u8],
) -> Result<(), CodecError> {
    let len = feedback.order.len();
    let level_count = (1 << (ty.block_bytes() * 8 / ty.block_len()).min(8)) as f32;
    let reach = |group: &[f32]| {
        let largest = group.iter().fold(0f32, |largest, x| largest.max(x.abs()));
        REACH * 2.0 * largest / level_count
    };
    let reaches = Vec::from_iter(values.chunks(REACH_GROUP).map(reach));
    let weights = by_columns(values, &feedback.order);
    let mut work = Gptq {
        feedback,
        ty,
        importance,
        out,
        reaches: transposed(&reaches, len / REACH_GROUP),
        targets: weights.clone(),
        errors: weights,
    };
    work.quantize_bands(0..len)
}

fn transposed(values: &[f32], row_len: usize) -> Matrix {
    by_columns(values, &Vec::from_iter(0..row_len))
}

/// Some rows of weights on their way to levels, all at once. Each matrix holds them by columns.
struct Gptq<'a> {
    feedback: &'a Feedback,
    ty: TensorType,
    importance: &'a [f32],
    out: &'a mut [u8],
    /// How far a target may lie from its weight, for each group of columns.
    reaches: Matrix,
    /// The value that each weight should take, and once it is quantized, its level.
    targets: Matrix,
    /// The weight, and once it is quantized, how far its level falls short of it.
    errors: Matrix,
}

/// The scales of one band.
struct Grids {
    first_column: usize,
    scaled: ScaledRows,
    origins: Matrix,
    steps: Matrix,
}

impl Gptq<'_> {
    /// The targets in `span` already make up for all columns after it.
    fn quantize_bands(&mut self, span: Range<usize>) -> Result<(), CodecError> {
        let band_len = self.feedback.band_len;
        if span.len() == band_len {
            let grids = self.choose_scales(span.clone())?;
            self.quantize_columns(span.clone(), &grids);
            self.pack(span, &grids);
            return Ok(());
        }
        let middle = span.start + (span.len() / 2).next_multiple_of(band_len);
        self.quantize_bands(middle..span.end)?;
        self.propagate(middle..span.end, span.start..middle);
        self.quantize_bands(span.start..middle)
    }

    fn quantize_columns(&mut self, span: Range<usize>, grids: &Grids) {
        if span.len() <= NARROW_SPAN {
            for j in span.clone().rev() {
                for k in j + 1..span.end {
                    add_scaled(
                        self.targets.row_mut(j),
                        self.errors.row(k),
                        self.feedback.shares.row(j)[k],
                    );
                }
                self.round(j, grids);
            }
            return;
        }
        let middle = span.start + (span.len() / 2).next_multiple_of(NARROW_SPAN);
        self.quantize_columns(middle..span.end, grids);
        self.propagate(middle..span.end, span.start..middle);
        self.quantize_columns(span.start..middle, grids);
    }

    fn propagate(&mut self, quantized: Range<usize>, waiting: Range<usize>) {
        let shares = self.feedback.shares.view();
        matrix::multiply(
            self.targets
                .view_mut()
                .subrows_mut(waiting.start, waiting.len()),
            Accum::Add,
            shares.submatrix(
                waiting.start,
                quantized.start,
                waiting.len(),
                quantized.len(),
            ),
            self.errors.view().subrows(quantized.start, quantized.len()),
        );
    }

    /// Column j's targets, held within reach of their weights.
    fn clamped_targets(&self, j: usize) -> impl Iterator<Item = f32> {
        let reaches = self.reaches.row(self.feedback.order[j] / REACH_GROUP);
        let columns = self
            .targets
            .row(j)
            .iter()
            .zip(self.errors.row(j))
            .zip(reaches);
        columns.map(|((target, weight), reach)| weight + (target - weight).max(-reach).min(*reach))
    }

    fn choose_scales(&self, band: Range<usize>) -> Result<Grids, CodecError> {
        let (order, len) = (&self.feedback.order, band.len());
        let first_column = order[band.start] / len * len;
        let mut values = vec![0.0; len * self.targets.row_len];
        for j in band {
            let places = values[order[j] - first_column..].iter_mut().step_by(len);
            places
                .zip(self.clamped_targets(j))
                .for_each(|(place, target)| *place = target);
        }
        let scaled = ScaledRows::new(self.ty, &values, &self.importance[first_column..][..len])?;
        Ok(Grids {
            first_column,
            origins: transposed(&scaled.origins, len / scaled.group_len),
            steps: transposed(&scaled.steps, len / scaled.group_len),
            scaled,
        })
    }

    fn round(&mut self, j: usize, grids: &Grids) {
        let group = (self.feedback.order[j] - grids.first_column) / grids.scaled.group_len;
        let grid = || grids.origins.row(group).iter().zip(grids.steps.row(group));
        let position = |(target, (origin, &step)): (f32, (&f32, &f32))| {
            if step == 0.0 {
                0.0
            } else {
                (target - origin) / step
            }
        };
        let mut levels = Vec::from_iter(self.clamped_targets(j).zip(grid()).map(position));
        grids.scaled.levels.round(&mut levels);
        for ((error, level), (origin, step)) in
            self.errors.row_mut(j).iter_mut().zip(&levels).zip(grid())
        {
            *error -= origin + step * level;
        }
        self.targets.row_mut(j).copy_from_slice(&levels);
    }

    fn pack(&mut self, band: Range<usize>, grids: &Grids) {
        let (order, len) = (&self.feedback.order, band.len());
        let mut codes = vec![0; len * self.targets.row_len];
        for j in band {
            let places = codes[order[j] - grids.first_column..]
                .iter_mut()
                .step_by(len);
            (places.zip(self.targets.row(j)))
                .for_each(|(code, &level)| *code = grids.scaled.levels.code(level));
        }
        let [start, band_bytes, row_bytes] = [grids.first_column, len, order.len()]
            .map(|count| self.ty.bytes_for(count as u64) as usize);
        let mut bytes = vec![0; band_bytes * self.targets.row_len];
        grids.scaled.pack(&codes, &mut bytes);
        for (row, blocks) in self
            .out
            .chunks_exact_mut(row_bytes)
            .zip(bytes.chunks_exact(band_bytes))
        {
            row[start..][..band_bytes].copy_from_slice(blocks);
        }
    }
}
