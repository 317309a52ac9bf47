//! Operations in which each value depends on a mean over many others. Each mean is found once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{BATCH_LEN, Node, Reader, ShapeError, Tensor, by_rows};
use crate::error::Result;

/// BitNet's least scale.
const LEAST_SCALE: f32 = 1e-5;
/// As in PyTorch's `normalize`, so that zeros stay zeros.
const LEAST_LENGTH: f32 = 1e-12;

/// The source is a sequence of slabs, each of `rows` by `columns` values, with a mean for each
/// column of each slab.
#[derive(Debug)]
pub struct ByMeans {
    pub source: Tensor,
    operation: Operation,
    rows: u64,
    columns: u64,
    means: Mutex<HashMap<u64, Arc<[f32]>>>,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Center,
    Normalize,
    Ternary,
}

impl Tensor {
    /// Subtracts the mean along one axis.
    pub fn center(&self, axis: usize) -> Result<Self, ShapeError> {
        self.along(axis, Operation::Center)
    }

    /// Gives each line along one axis a length of one.
    pub fn normalize(&self, axis: usize) -> Result<Self, ShapeError> {
        self.along(axis, Operation::Normalize)
    }

    fn along(&self, axis: usize, operation: Operation) -> Result<Self, ShapeError> {
        let rows = self.axis_len(axis)?;
        Ok(self.by_means(operation, rows, self.shape[axis + 1..].iter().product()))
    }

    /// Rounds each value to -1, 0 or 1 times the mean of all their magnitudes, as BitNet does.
    pub fn ternary(&self) -> Self {
        self.by_means(Operation::Ternary, self.len(), 1)
    }

    fn by_means(&self, operation: Operation, rows: u64, columns: u64) -> Self {
        let node = ByMeans {
            source: self.clone(),
            operation,
            rows,
            columns,
            means: Mutex::default(),
        };
        Self::new(self.shape.clone(), Node::ByMeans(node))
    }
}

impl ByMeans {
    pub fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        reader.read(&self.source, start, out)?;
        by_rows(self.rows * self.columns, start, out, |slab, at, values| {
            let means = self.means_of(slab, reader)?;
            let means = means.iter().cycle().skip(at % means.len());
            for (value, &mean) in values.iter_mut().zip(means) {
                *value = match self.operation {
                    Operation::Center => *value - mean,
                    Operation::Normalize => {
                        *value / (mean * self.rows as f32).sqrt().max(LEAST_LENGTH)
                    }
                    Operation::Ternary => {
                        let scale = mean.max(LEAST_SCALE);
                        (*value * scale.recip()).round_ties_even().clamp(-1.0, 1.0) * scale
                    }
                };
            }
            Ok(())
        })
    }

    /// Other threads wait, since they need the same means.
    fn means_of(&self, slab: u64, reader: &mut Reader) -> Result<Arc<[f32]>> {
        let mut known = self.means.lock().expect("no holder panics");
        if let Some(means) = known.get(&slab) {
            return Ok(means.clone());
        }
        let (len, mut batch) = (self.rows * self.columns, Vec::new());
        let mut sums = vec![0.0; self.columns as usize];
        for at in (0..len).step_by(BATCH_LEN as usize) {
            batch.resize(BATCH_LEN.min(len - at) as usize, 0.0);
            reader.read(&self.source, slab * len + at, &mut batch)?;
            let columns = (0..sums.len()).cycle().skip((at % self.columns) as usize);
            for (&value, column) in batch.iter().zip(columns) {
                sums[column] += f64::from(match self.operation {
                    Operation::Center => value,
                    Operation::Normalize => value * value,
                    Operation::Ternary => value.abs(),
                });
            }
        }
        let means = sums.iter().map(|sum| (sum / self.rows as f64) as f32);
        Ok(known.entry(slab).or_insert(means.collect()).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::OpenFiles;

    fn from(tensor: &Tensor, start: u64) -> Vec<f32> {
        let (mut out, files) = (
            vec![0.0; (tensor.len() - start) as usize],
            OpenFiles::default(),
        );
        Reader::new(&files).read(tensor, start, &mut out).unwrap();
        out
    }

    #[test]
    fn each_axis_is_centred_from_any_position() {
        let values = Tensor::from_values(vec![1.0, 2.0, 3.0, 6.0, 0.0, 10.0, 4.0, 20.0]);
        let centred = |axis| values.reshape(vec![2, 2, 2]).unwrap().center(axis);
        assert_eq!(from(&centred(0).unwrap(), 5), [4.0, 0.5, 7.0]);
        assert_eq!(from(&centred(1).unwrap(), 3), [2.0, -2.0, -5.0, 2.0, 5.0]);
        assert_eq!(from(&centred(2).unwrap(), 5), [5.0, -8.0, 8.0]);
        assert!(centred(3).is_err());
    }

    #[test]
    fn a_mean_spans_batches_that_end_within_a_row() {
        let rows = BATCH_LEN / 3 + 5;
        let values = Tensor::from_values([1.0, 5.0, 9.0].repeat(rows as usize));
        let centred = values.reshape(vec![rows, 3]).unwrap().center(0).unwrap();
        assert!(from(&centred, 1).iter().all(|&value| value == 0.0));
    }

    #[test]
    fn rows_or_columns_get_a_length_of_one_unless_they_are_zeros() {
        let values = Tensor::from_values(vec![3.0, -4.0, 0.0, 0.0]);
        let scaled = |axis| values.reshape(vec![2, 2]).unwrap().normalize(axis).unwrap();
        assert_eq!(from(&scaled(1), 0), [0.6, -0.8, 0.0, 0.0]);
        assert_eq!(from(&scaled(0), 1), [-1.0, 0.0, 0.0]);
    }

    #[test]
    fn ternary_values_share_the_scale_of_the_whole_tensor() {
        let ternary = Tensor::from_values(vec![-5.0, 1.0, -1.5, 0.5]).ternary();
        assert_eq!(from(&ternary, 0), [-2.0, 0.0, -2.0, 0.0]);
        assert_eq!(from(&ternary, 2), [-2.0, 0.0]);
    }
}
