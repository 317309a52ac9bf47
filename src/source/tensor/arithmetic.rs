//! The operations that change a tensor's values, rather than their order.
//!
//! Functions are computed in f64, whose rounding hides the differences between maths libraries.

use super::{Computed, Node, Reader, ShapeError, Stored, Tensor};
use crate::error::Result;

/// The mean needs every value at once.
const MAX_SUB_MEAN_LEN: u64 = 1 << 20;
/// The slowest of the sinusoids turns by one radian in this many positions.
const LONGEST_TIMESCALE: f64 = 10_000.0;

#[derive(Clone, Copy, Debug)]
pub enum Map {
    Add(f32),
    Mul(f32),
    Pow(f64),
    /// The lower bound is not above the upper one.
    Clamp(f32, f32),
    NegExp,
    Softplus,
}

impl Map {
    pub(super) fn apply(self, values: &mut [f32]) {
        match self {
            Self::Add(amount) => values.iter_mut().for_each(|value| *value += amount),
            Self::Mul(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::Pow(exponent) => in_f64(values, |x| x.powf(exponent)),
            Self::Clamp(low, high) => values.iter_mut().for_each(|v| *v = v.clamp(low, high)),
            Self::NegExp => in_f64(values, |x| -x.exp()),
            Self::Softplus => in_f64(values, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        }
    }
}

fn in_f64(values: &mut [f32], function: impl Fn(f64) -> f64) {
    for value in values {
        *value = function(f64::from(*value)) as f32;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Pairwise {
    Add,
    Mul,
}

impl Pairwise {
    pub(super) fn apply(self, values: &mut [f32], others: &[f32]) {
        let pairs = values.iter_mut().zip(others);
        match self {
            Self::Add => pairs.for_each(|(value, other)| *value += other),
            Self::Mul => pairs.for_each(|(value, other)| *value *= other),
        }
    }
}

impl Tensor {
    pub fn map(&self, map: Map) -> Self {
        Self::new(self.shape.clone(), Node::Map(self.clone(), map))
    }

    pub fn pairwise(&self, operation: Pairwise, other: &Self) -> Result<Self, ShapeError> {
        if self.shape != other.shape {
            let (a, b) = (&self.shape, &other.shape);
            return Err(format!("the shapes {a:?} and {b:?} differ"));
        }
        let node = Node::Pairwise([self.clone(), other.clone()], operation);
        Ok(Self::new(self.shape.clone(), node))
    }

    pub fn sub_mean(&self) -> Result<Self, ShapeError> {
        if self.len() > MAX_SUB_MEAN_LEN {
            return Err(format!("sub_mean takes at most {MAX_SUB_MEAN_LEN} values"));
        }
        Ok(Self::new(self.shape.clone(), Node::SubMean(self.clone())))
    }

    /// A row for each of its values, which are positions: first the sines, then the cosines.
    pub fn sinusoids(&self, width: u64) -> Result<Self, ShapeError> {
        if width < 4 || !width.is_multiple_of(2) {
            return Err(format!("it needs an even width from 4 on, not {width}"));
        }
        let positions = self.clone();
        Self::computed(Sinusoids { positions, width }, vec![self.len(), width])
    }
}

#[derive(Debug)]
struct Sinusoids {
    positions: Tensor,
    width: u64,
}

impl Computed for Sinusoids {
    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let (half, mut position) = (self.width / 2, [0.0]);
        for (at, value) in (start..).zip(out) {
            let column = at % self.width;
            if at == start || column == 0 {
                reader.read(&self.positions, at / self.width, &mut position)?;
            }
            let timescale = LONGEST_TIMESCALE.powf((column % half) as f64 / (half - 1) as f64);
            let (sine, cosine) = (f64::from(position[0]) / timescale).sin_cos();
            *value = if column < half { sine } else { cosine } as f32;
        }
        Ok(())
    }

    fn origin(&self) -> Option<&Stored> {
        self.positions.origin()
    }
}
