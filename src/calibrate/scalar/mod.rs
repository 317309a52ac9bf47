//! Error feedback for the types in which each weight has a code of its own.
//!
//! The first pass is GPTQ, in which a group knows only the errors before it in line. The second
//! searches each group again, knowing the errors of all the others.

use std::ops::Range;

use faer::Accum;

use super::feedback::Feedback;
use super::gptq::{self, Band};
use crate::matrix::{self, Matrix, by_columns};
use crate::quant::coupled::{Blocks, Coupling, ROWS_ABREAST};
use crate::quant::{CodecError, TensorType};
use crate::vector::add_scaled;

/// Encodes whole rows.
pub fn encode(
    feedback: &Feedback,
    ty: TensorType,
    values: &[f32],
    out: &mut [u8],
) -> Result<(), CodecError> {
    let mut padded = values.to_vec();
    padded.resize(
        values
            .len()
            .next_multiple_of(ROWS_ABREAST * feedback.order.len()),
        0.0,
    );
    let weights = by_columns(&padded, &feedback.order);
    let mut misses = Matrix {
        row_len: weights.row_len,
        values: padded,
    };
    let mut bands = Vec::new();
    gptq::sweep(feedback, weights.clone(), weights, &mut |band| {
        let (blocks, band_misses) = quantize(ty, band)?;
        let start = band.span.start * misses.row_len;
        misses.values[start..][..band_misses.values.len()].copy_from_slice(&band_misses.values);
        let errors = blocks.errors().clone();
        bands.push((band.span.clone(), blocks));
        Ok(errors)
    })?;

    // With the Hessian Sᵀ P S and the errors E, the misses are S E, and the slopes Sᵀ P S E.
    let mut scratch = misses.clone();
    for (span, mut blocks) in bands {
        let shares = (feedback.shares.view()).submatrix(0, span.start, span.end, span.len());
        scratch.values.truncate(span.end * misses.row_len);
        scratch
            .values
            .copy_from_slice(&misses.values[..span.end * misses.row_len]);
        scratch.scale_rows(&feedback.pivots);
        let mut slopes = Matrix::zeros(span.len(), misses.row_len);
        matrix::multiply(
            slopes.view_mut(),
            Accum::Replace,
            shares.transpose(),
            scratch.view(),
        );

        let before = blocks.errors().clone();
        improve(
            &mut blocks,
            &feedback.band_hessians[span.start / span.len()],
            slopes,
        );
        matrix::multiply(
            misses.view_mut().subrows_mut(0, span.start),
            Accum::Add,
            shares.subrows(0, span.start),
            difference(blocks.errors().clone(), &before).view(),
        );
        feedback.store(span.clone(), ty, &blocks.pack(&feedback.places(span)), out);
    }
    Ok(())
}

fn difference(mut left: Matrix, right: &Matrix) -> Matrix {
    add_scaled(&mut left.values, &right.values, -1.0);
    left
}

/// The groups of a band, from the first in line to the last.
fn groups(band_len: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let groups = (0..band_len / len).rev();
    groups.map(move |group| (group, group * len..(group + 1) * len))
}

/// The band's blocks, and how far each target lies from what is stored.
fn quantize(ty: TensorType, band: &Band) -> Result<(Blocks, Matrix), CodecError> {
    let mut shifts = difference(band.targets.clone(), &band.weights);
    let mut blocks = Blocks::new(ty, band.weights.clone(), &shifts, band.pivots)?;
    for (group, span) in groups(band.span.len(), blocks.group_len()) {
        let coupling = Coupling {
            shares: band.shares.select(span.clone()).columns(span.clone()),
            pivots: band.pivots[span.clone()].to_vec(),
        };
        blocks.search(group, &coupling, &shifts.select(span.clone()));
        matrix::multiply(
            shifts.view_mut().subrows_mut(0, span.end),
            Accum::Add,
            (band.shares.view()).submatrix(0, span.start, span.end, span.len()),
            blocks.errors().view().subrows(span.start, span.len()),
        );
    }
    Ok((blocks, shifts))
}

/// Searches each group again while all other columns stay as they are. `hessian` is the band's own
/// part of the Hessian, and `slopes` the band's part of the whole Hessian times the errors.
fn improve(blocks: &mut Blocks, hessian: &Matrix, mut slopes: Matrix) {
    blocks.refit(hessian, &mut slopes);
    for (group, span) in groups(hessian.row_len, blocks.group_len()) {
        let coupling = factor(hessian.select(span.clone()).columns(span.clone()));
        let before = blocks.errors().select(span.clone());
        let shifts = shifts_for(&coupling, slopes.select(span.clone()), &before);
        blocks.search(group, &coupling, &shifts);
        matrix::multiply(
            slopes.view_mut().subrows_mut(0, span.start),
            Accum::Add,
            (hessian.view()).submatrix(0, span.start, span.start, span.len()),
            difference(blocks.errors().select(span), &before).view(),
        );
    }
}

/// Writes a small Hessian as Sᵀ P S, with the shares S and the pivots P.
fn factor(mut shares: Matrix) -> Coupling {
    let (len, mut pivots) = (shares.row_len, Vec::new());
    for j in 0..len {
        let (row, waiting) = shares.values[j * len..].split_at_mut(len);
        let pivot = row[j];
        row[..j].fill(0.0);
        row.iter_mut().for_each(|share| *share /= pivot);
        for (other, share) in waiting.chunks_exact_mut(len).zip(&row[j + 1..]) {
            add_scaled(other, row, -share * pivot);
        }
        pivots.push(pivot);
    }
    Coupling { shares, pivots }
}

/// The shifts under which a group's cost has these slopes at these errors.
fn shifts_for(coupling: &Coupling, slopes: Matrix, errors: &Matrix) -> Matrix {
    let (shares, mut misses, mut own) = (coupling.shares.view(), slopes, errors.clone());
    coupling.shares.solve_unit_transposed(&mut misses);
    misses.scale_rows(&Vec::from_iter(coupling.pivots.iter().map(|p| p.recip())));
    matrix::multiply(own.view_mut(), Accum::Replace, shares, errors.view());
    difference(misses, &own)
}

#[cfg(test)]
mod tests;
