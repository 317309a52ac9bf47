//! GPTQ: quantizes one band of columns at a time, so that later bands make up for the errors of earlier ones.

use std::ops::Range;

use faer::Accum;

use super::feedback::Feedback;
use super::{codebook_band, scalar};
use crate::matrix::{self, Matrix, by_columns};
use crate::quant::{self, CodecError, TensorType};
use crate::vector::add_scaled;

/// One band of some rows. Its columns are numbered in the feedback's order, so the last is first in line.
///
/// If column k is stored as `q[k]`, a row costs the sum over j of `pivots[j] * (t[j] - q[j])²`, where
/// `t[j]` is `targets[j]` plus the sum over k > j of `shares[j][k] * (weights[k] - q[k])`.
pub struct Band<'a> {
    /// Where it lies in the feedback's order.
    pub span: Range<usize>,
    /// Where each column lies in the band as it is stored.
    pub places: Vec<usize>,
    pub shares: Matrix,
    pub pivots: &'a [f32],
    /// Row j has column j of every row of weights.
    pub weights: Matrix,
    /// The weights, corrected for the errors of earlier bands.
    pub targets: Matrix,
}

/// Encodes whole rows.
pub fn encode(
    feedback: &Feedback,
    ty: TensorType,
    values: &[f32],
    out: &mut [u8],
) -> Result<(), CodecError> {
    if !quant::all_finite(values) {
        return Err(CodecError::NotFinite);
    }
    if !quant::has_codebook(ty) {
        return scalar::encode(feedback, ty, values, out);
    }
    let weights = by_columns(values, &feedback.order);
    let targets = codebook_band::first_targets(feedback, ty, &weights);
    sweep(feedback, weights, targets, &mut |band| {
        let blocks = codebook_band::encode(ty, band)?;
        feedback.store(band.span.clone(), ty, &blocks, out);
        let (mut errors, mut stored) = (band.weights.clone(), band.weights.values.clone());
        quant::decode(ty, &blocks, &mut stored)?;
        add_scaled(
            &mut errors.values,
            &by_columns(&stored, &band.places).values,
            -1.0,
        );
        Ok(errors)
    })
}

/// Quantizes a band, and gives how far what is stored falls short of each weight, by columns.
type QuantizeBand<'a> = dyn FnMut(&Band) -> Result<Matrix, CodecError> + 'a;

/// Hands each band to `quantize`, from the first in line to the last. The matrices are by columns,
/// in the feedback's order.
pub fn sweep(
    feedback: &Feedback,
    weights: Matrix,
    targets: Matrix,
    quantize: &mut QuantizeBand,
) -> Result<(), CodecError> {
    let mut work = Gptq {
        feedback,
        quantize,
        targets,
        errors: weights,
    };
    work.quantize_bands(0..feedback.order.len())
}

/// Some rows of weights on their way to blocks, all at once. Each matrix holds them by columns.
struct Gptq<'a, 'b> {
    feedback: &'a Feedback,
    quantize: &'a mut QuantizeBand<'b>,
    /// The value that each weight should take.
    targets: Matrix,
    /// The weight, and once it is quantized, how far what is stored falls short of it.
    errors: Matrix,
}

impl Gptq<'_, '_> {
    /// The targets in `span` already make up for all columns after it.
    fn quantize_bands(&mut self, span: Range<usize>) -> Result<(), CodecError> {
        let band_len = self.feedback.band_len;
        if span.len() == band_len {
            return self.quantize_band(span);
        }
        let middle = span.start + (span.len() / 2).next_multiple_of(band_len);
        self.quantize_bands(middle..span.end)?;
        self.propagate(middle..span.end, span.start..middle);
        self.quantize_bands(span.start..middle)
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

    fn quantize_band(&mut self, span: Range<usize>) -> Result<(), CodecError> {
        let shares = span
            .clone()
            .map(|j| &self.feedback.shares.row(j)[span.clone()]);
        let errors = (self.quantize)(&Band {
            span: span.clone(),
            places: self.feedback.places(span.clone()),
            shares: Matrix {
                row_len: span.len(),
                values: Vec::from_iter(shares).concat(),
            },
            pivots: &self.feedback.pivots[span.clone()],
            weights: self.errors.select(span.clone()),
            targets: self.targets.select(span.clone()),
        })?;
        let place = &mut self.errors.values[span.start * errors.row_len..];
        place[..errors.values.len()].copy_from_slice(&errors.values);
        Ok(())
    }
}
