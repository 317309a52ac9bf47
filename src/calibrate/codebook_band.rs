//! Quantizes a band in one of the codebook types.

use super::feedback::Feedback;
use super::gptq::Band;
use crate::matrix::Matrix;
use crate::quant::{self, CodecError, Metric, TensorType};
use crate::vector::add_scaled;

/// A weight is corrected by at most this share of its block's root mean square. A few inputs can be
/// thousands of times the others, and making up for their errors in full would wreck whole rows.
const REACH: f32 = 0.5;
/// A type of b bits for each weight loses about this share of its targets' squares, times 4⁻ᵇ.
const DISTORTION: f32 = 1.5;
/// Least squares shrinks the weights, and that compounds over layers. This share of it is undone.
const REGROWTH: f32 = 0.1;
/// Columns that share a codebook point, at most. The costliest is stored best, so their costs even out.
const POINT_LEN: usize = 8;

/// The targets before any column is quantized, by columns as `weights` is.
///
/// A codebook's error grows with its targets, and each error is passed on to later targets. So it
/// pays to err on the side that makes those smaller. This is that lean, to first order.
pub fn first_targets(feedback: &Feedback, ty: TensorType, weights: &Matrix) -> Matrix {
    let lost_share = DISTORTION * 0.25f32.powf(ty.bits_per_weight() as f32);
    let costs = Vec::from_iter(feedback.pivots.chunks(POINT_LEN).flat_map(|pivots| {
        let logarithm = pivots.iter().map(|pivot| pivot.ln()).sum::<f32>() / POINT_LEN as f32;
        [lost_share * logarithm.exp(); POINT_LEN]
    }));
    let mut own_slopes = weights.clone();
    own_slopes.scale_rows(&costs);
    let mut leans = own_slopes.clone();
    feedback.shares.solve_unit_transposed(&mut leans);
    add_scaled(&mut leans.values, &own_slopes.values, -1.0);
    leans.scale_rows(&Vec::from_iter(feedback.pivots.iter().map(|p| -p.recip())));
    add_scaled(
        &mut leans.values,
        &weights.values,
        1.0 + REGROWTH * lost_share,
    );
    leans
}

pub fn encode(ty: TensorType, band: &Band) -> Result<Vec<u8>, CodecError> {
    let metric = Metric::new(&band.places, &band.shares.values, band.pivots);
    let ideals = ideals(band);
    let mut bytes = vec![0; ty.bytes_for(ideals.len() as u64) as usize];
    quant::encode_correlated(ty, &metric, &ideals, &mut bytes)?;
    Ok(bytes)
}

/// The values within reach that would cost least if they could be stored, row after row.
fn ideals(band: &Band) -> Vec<f32> {
    let (len, row_count) = (band.places.len(), band.weights.row_len);
    let reach = |squares: &f32| REACH * (squares / len as f32).sqrt();
    let reaches = Vec::from_iter(band.weights.column_squares().iter().map(reach));
    let mut errors = Matrix::zeros(len, row_count);
    let mut ideals = vec![0.0; len * row_count];
    for j in (0..len).rev() {
        let mut targets = band.targets.row(j).to_vec();
        for k in j + 1..len {
            add_scaled(&mut targets, errors.row(k), band.shares.row(j)[k]);
        }
        for (row, (target, weight)) in targets.iter().zip(band.weights.row(j)).enumerate() {
            let error = (weight - target).max(-reaches[row]).min(reaches[row]);
            errors.row_mut(j)[row] = error;
            ideals[row * len + band.places[j]] = weight - error;
        }
    }
    ideals
}
