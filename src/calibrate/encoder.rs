//! Encodes one matrix of the model, guided by the statistics of its inputs.

use super::statistics::InputStatistics;
use crate::error::{Error, Result};
use crate::graph::{MatrixName, Pass};
use crate::matrix::Matrix;
use crate::parallel;
use crate::quant::{self, TensorType};
use crate::vector::add_scaled;

/// The rows that a thread encodes together.
const BLOCK_ROWS: usize = 128;
const SAMPLED_ROWS: usize = 32;

pub struct MatrixEncoder<'a> {
    pub row_count: usize,
    pub row_len: usize,
    pass: Pass<'a>,
    name: &'a MatrixName,
    statistics: &'a InputStatistics,
}

impl<'a> MatrixEncoder<'a> {
    pub fn new(pass: Pass<'a>, name: &'a MatrixName, statistics: &'a InputStatistics) -> Self {
        let Some(&[.., row_count, row_len]) = pass.weights.shape(&name.tensor) else {
            unreachable!("only matrices are quantized")
        };
        Self {
            row_count: row_count as usize,
            row_len: row_len as usize,
            pass,
            name,
            statistics,
        }
    }

    /// Gives `take` each run of rows in each of `types`, with the index of its first row.
    pub fn encode_as(
        &self,
        types: &[TensorType],
        take: impl Fn(TensorType, usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let first_rows = (0..self.row_count).step_by(BLOCK_ROWS);
        parallel::try_consume(
            self.pass.threads,
            first_rows,
            Vec::new,
            |values, first_row| {
                values.resize(
                    BLOCK_ROWS.min(self.row_count - first_row) * self.row_len,
                    0.0,
                );
                self.read(first_row, values)?;
                (types.iter()).try_for_each(|&ty| take(ty, first_row, &self.encode(ty, values)?))
            },
        )
    }

    /// Of each type, on a sample of rows.
    pub fn add_losses(&self, types: &[TensorType], losses: &mut [f64]) -> Result<()> {
        let count = SAMPLED_ROWS.min(self.row_count);
        let mut sample = Matrix::zeros(count, self.row_len);
        for row in 0..count {
            self.read(row * self.row_count / count, sample.row_mut(row))?;
        }
        let (jobs, new_errors) = (types.iter().zip(losses), || sample.clone());
        parallel::try_consume(
            self.pass.threads,
            jobs,
            new_errors,
            |errors, (&ty, loss)| {
                quant::decode(ty, &self.encode(ty, &sample.values)?, &mut errors.values)
                    .expect("what is encoded can be decoded");
                add_scaled(&mut errors.values, &sample.values, -1.0);
                *loss += self.statistics.loss(errors);
                Ok(())
            },
        )
    }

    /// Where one of its rows starts in the tensor.
    pub fn position(&self, row: usize) -> u64 {
        ((self.name.slice.index() * self.row_count + row) * self.row_len) as u64
    }

    fn read(&self, first_row: usize, out: &mut [f32]) -> Result<()> {
        (self.pass.weights).read(&self.name.tensor, self.position(first_row), out)
    }

    fn encode(&self, ty: TensorType, values: &[f32]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; ty.bytes_for(values.len() as u64) as usize];
        self.statistics
            .encode(ty, values, &mut bytes)
            .map_err(|_| {
                let name = self.name;
                Error::invalid(
                    &self.pass.network.label,
                    format!("tensor {name} holds NaN, infinity or a value past the range of {ty}"),
                    "Download the weights again, or use the type bf16.",
                )
            })?;
        Ok(bytes)
    }
}
