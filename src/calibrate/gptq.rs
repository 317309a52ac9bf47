//! GPTQ: quantizes one band of columns at a time, so that later bands make up for the errors of earlier ones.

use std::ops::Range;

use faer::Accum;

use super::feedback::Feedback;
use super::{codebook_band, scalar_band};
use crate::matrix::{self, Matrix, by_columns};
use crate::quant::{self, CodecError, ScaledRows, TensorType};

/// One band of some rows. Its columns are numbered in the feedback's order, so the last is first in line.
///
/// If column k is stored as `q[k]`, a row costs the sum over j of `pivots[j] * (t[j] - q[j])²`, where
/// `t[j]` is `targets[j]` plus the sum over k > j of `shares[j][k] * (weights[k] - q[k])`.
pub struct Band<'a> {
    /// Where each column lies in the band as it is stored.
    pub places: Vec<usize>,
    /// The importance of each place.
    pub importance: &'a [f32],
    pub shares: Matrix,
    pub pivots: &'a [f32],
    /// Row j has column j of every row of weights.
    pub weights: Matrix,
    /// The weights, corrected for the errors of earlier bands.
    pub targets: Matrix,
}

/// Gives the band's blocks, row after row.
type BandEncoder = fn(TensorType, &Band) -> Result<Vec<u8>, CodecError>;

fn band_encoder(ty: TensorType) -> Option<BandEncoder> {
    if quant::has_codebook(ty) {
        return Some(codebook_band::encode);
    }
    ScaledRows::supports(ty).then_some(scalar_band::encode)
}

pub fn supports(ty: TensorType) -> bool {
    band_encoder(ty).is_some()
}

/// Encodes whole rows.
pub fn encode(
    feedback: &Feedback,
    ty: TensorType,
    values: &[f32],
    importance: &[f32],
    out: &mut [u8],
) -> Result<(), CodecError> {
    if !quant::all_finite(values) {
        return Err(CodecError::NotFinite);
    }
    let weights = by_columns(values, &feedback.order);
    let targets = if quant::has_codebook(ty) {
        codebook_band::first_targets(feedback, ty, &weights)
    } else {
        weights.clone()
    };
    let mut work = Gptq {
        feedback,
        ty,
        encode_band: band_encoder(ty).ok_or(CodecError::Unsupported)?,
        importance,
        out,
        targets,
        errors: weights,
    };
    work.quantize_bands(0..feedback.order.len())
}

/// Some rows of weights on their way to blocks, all at once. Each matrix holds them by columns.
struct Gptq<'a> {
    feedback: &'a Feedback,
    ty: TensorType,
    encode_band: BandEncoder,
    importance: &'a [f32],
    out: &'a mut [u8],
    /// The value that each weight should take.
    targets: Matrix,
    /// The weight, and once it is quantized, how far what is stored falls short of it.
    errors: Matrix,
}

impl Gptq<'_> {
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
        let (feedback, len) = (self.feedback, span.len());
        let first = feedback.order[span.start] / len * len;
        let shares = span.clone().map(|j| &feedback.shares.row(j)[span.clone()]);
        let band = Band {
            places: Vec::from_iter(span.clone().map(|j| feedback.order[j] - first)),
            importance: &self.importance[first..][..len],
            shares: Matrix {
                row_len: len,
                values: Vec::from_iter(shares).concat(),
            },
            pivots: &feedback.pivots[span.clone()],
            weights: self.errors.select(span.clone()),
            targets: self.targets.select(span.clone()),
        };
        let bytes = (self.encode_band)(self.ty, &band)?;

        let mut stored = vec![0.0; band.weights.values.len()];
        quant::decode(self.ty, &bytes, &mut stored)?;
        for (j, stored) in span.zip(by_columns(&stored, &band.places).rows()) {
            (self.errors.row_mut(j).iter_mut().zip(stored)).for_each(|(error, q)| *error -= q);
        }
        let [start, band_bytes, row_bytes] = [first, len, feedback.order.len()]
            .map(|count| self.ty.bytes_for(count as u64) as usize);
        let rows = self.out.chunks_exact_mut(row_bytes);
        for (row, blocks) in rows.zip(bytes.chunks_exact(band_bytes)) {
            row[start..][..band_bytes].copy_from_slice(blocks);
        }
        Ok(())
    }
}
