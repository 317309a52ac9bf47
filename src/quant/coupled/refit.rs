//! Fits each block's f16s by least squares, once its levels are chosen.

use std::ops::Range;

use faer::Accum;

use super::{Blocks, RowScales};
use crate::matrix::{self, Matrix};
use crate::quant::float::{F16_MAX, from_f16, to_f16};
use crate::vector::add_scaled;

impl Blocks {
    /// `hessian` is the band's own part of the Hessian. `slopes`, the whole Hessian times the
    /// errors, is kept true.
    pub fn refit(&mut self, hessian: &Matrix, slopes: &mut Matrix) {
        let len = self.format.ty.block_len();
        for start in (0..hessian.row_len).step_by(len) {
            self.refit_block(start..start + len, hessian, slopes);
        }
    }

    fn refit_block(&mut self, span: Range<usize>, hessian: &Matrix, slopes: &mut Matrix) {
        let (len, row_count) = (self.group_len(), slopes.row_len);
        let groups = self.scales[span.start / len..span.end / len].iter_mut();
        let groups = Vec::from_iter(groups.flatten());

        // What is stored is the sum of two parts, and each grows with its own f16.
        let origins = Matrix {
            row_len: row_count,
            values: Vec::from_iter(groups.iter().map(|scales| scales.origins.repeat(len))).concat(),
        };
        let mut heights = self.weights.select(span.clone());
        add_scaled(
            &mut heights.values,
            &self.errors.select(span.clone()).values,
            -1.0,
        );
        add_scaled(&mut heights.values, &origins.values, -1.0);
        let parts = [heights, origins];
        let pulls = parts.each_ref().map(|part| {
            let mut pull = Matrix::zeros(hessian.row_len, row_count);
            let hessian = hessian.view().subcols(span.start, span.len());
            matrix::multiply(pull.view_mut(), Accum::Replace, hessian, part.view());
            pull
        });
        let dots = |part: &Matrix, other: &Matrix| column_dots(part, &other.select(span.clone()));
        let curvatures = [(0, 0), (0, 1), (1, 1)].map(|(a, b)| dots(&parts[a], &pulls[b]));
        let gains = parts.each_ref().map(|part| dots(part, slopes));

        let halves = match self.format.multiples {
            Some(_) => &mut self.units,
            None => &mut groups[0].clone(),
        };
        let mut growths = RowScales::zeros(row_count);
        for row in 0..row_count {
            let fit = Fit {
                curvatures: curvatures.each_ref().map(|sums| sums[row]),
                gains: gains.each_ref().map(|sums| sums[row]),
                most_growth: self.format.level_count().recip(),
            };
            [growths.steps[row], growths.origins[row]] =
                fit.improve(&mut halves.steps[row], &mut halves.origins[row]);
        }
        for scales in groups {
            for row in 0..row_count {
                scales.steps[row] *= 1.0 + growths.steps[row];
                scales.origins[row] *= 1.0 + growths.origins[row];
            }
        }
        let errors = &mut self.errors.values[span.start * row_count..];
        for (index, growths) in [growths.steps, growths.origins].iter().enumerate() {
            subtract_scaled_columns(errors, &parts[index], growths);
            subtract_scaled_columns(&mut slopes.values, &pulls[index], growths);
        }
    }
}

/// If a row's two f16s grow by the shares g, its cost grows by gᵀ C g - 2 g · `gains`.
struct Fit {
    /// The upper triangle of C.
    curvatures: [f32; 3],
    gains: [f32; 2],
    most_growth: f32,
}

impl Fit {
    /// Changes them if that costs less, and gives the shares by which they grew.
    fn improve(&self, step: &mut f32, origin: &mut f32) -> [f32; 2] {
        let ([steps, both, origins], [step_gain, origin_gain]) = (self.curvatures, self.gains);
        let grown = |old: f32, growth: f32| {
            let growth = growth.clamp(-self.most_growth, self.most_growth);
            let stored = from_f16(to_f16((old * (1.0 + growth)).clamp(-F16_MAX, F16_MAX)));
            if growth.is_nan() || old == 0.0 {
                return (old, 0.0);
            }
            (stored, stored / old - 1.0)
        };
        let tie = if origins > 0.0 { both / origins } else { 0.0 };
        let (new_step, a) = grown(
            *step,
            (step_gain - tie * origin_gain) / (steps - tie * both),
        );
        let (new_origin, b) = grown(*origin, (origin_gain - a * both) / origins);
        if a * a * steps + 2.0 * a * b * both + b * b * origins
            < 2.0 * (a * step_gain + b * origin_gain)
        {
            (*step, *origin) = (new_step, new_origin);
            return [a, b];
        }
        [0.0; 2]
    }
}

fn column_dots(left: &Matrix, right: &Matrix) -> Vec<f32> {
    let mut sums = vec![0.0; left.row_len];
    for (left, right) in left.rows().zip(right.rows()) {
        (sums.iter_mut().zip(left).zip(right)).for_each(|((sum, a), b)| *sum += a * b);
    }
    sums
}

fn subtract_scaled_columns(from: &mut [f32], terms: &Matrix, factors: &[f32]) {
    for (row, terms) in from.chunks_mut(terms.row_len).zip(terms.rows()) {
        (row.iter_mut().zip(terms).zip(factors))
            .for_each(|((x, term), factor)| *x -= term * factor);
    }
}
