//! Resizes one axis by linear interpolation, as PyTorch does without `align_corners`.

use super::{Computed, Reader, ShapeError, Stored, Tensor, by_rows};
use crate::error::Result;

#[derive(Debug)]
struct Interpolation {
    source: Tensor,
    source_len: u64,
    len: u64,
    /// The values from one position on the axis to the next.
    stride: u64,
}

impl Tensor {
    pub fn interpolate(&self, axis: usize, len: u64) -> Result<Self, ShapeError> {
        let source_len = self.axis_len(axis)?;
        if len == source_len {
            return Ok(self.clone());
        }
        let mut shape = self.shape.clone();
        shape[axis] = len;
        let values = Interpolation {
            source: self.clone(),
            source_len,
            len,
            stride: shape[axis + 1..].iter().product(),
        };
        Self::computed(values, shape)
    }
}

impl Computed for Interpolation {
    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let mut above = Vec::new();
        by_rows(self.stride, start, out, |row, column, out| {
            let (outer, position) = (row / self.len, row % self.len);
            let centre = (position as f64 + 0.5) * self.source_len as f64 / self.len as f64;
            let place = (centre - 0.5).max(0.0);
            let start_of = |index: u64| {
                let row = outer * self.source_len + index.min(self.source_len - 1);
                row * self.stride + column as u64
            };
            above.resize(out.len(), 0.0);
            reader.read(&self.source, start_of(place as u64), out)?;
            reader.read(&self.source, start_of(place as u64 + 1), &mut above)?;
            for (value, above) in out.iter_mut().zip(&above) {
                *value += place.fract() as f32 * (above - *value);
            }
            Ok(())
        })
    }

    fn origin(&self) -> Option<&Stored> {
        self.source.origin()
    }
}
