//! Encodes one matrix of the model, guided by the statistics of its inputs.

use std::ops::Range;

use super::correction::Correction;
use super::statistics::InputStatistics;
use crate::error::{Error, Result};
use crate::graph::{MatrixName, Pass};
use crate::matrix::Matrix;
use crate::parallel;
use crate::quant::{self, TensorType};
use crate::vector::add_scaled;

/// The rows that a thread encodes together: a multiple of the widths of the search and of faer's kernel.
pub const BLOCK_ROWS: usize = 144;
const SAMPLED_ROWS: usize = 32;

#[derive(Clone, Copy)]
pub struct MatrixReader<'a> {
    pub name: &'a MatrixName,
    pub row_count: usize,
    pub row_len: usize,
    pass: Pass<'a>,
}

pub struct MatrixEncoder<'a> {
    pub matrix: MatrixReader<'a>,
    pub statistics: &'a InputStatistics,
    /// With the share of it to take.
    pub correction: Option<(&'a Correction, f32)>,
}

impl<'a> MatrixReader<'a> {
    pub fn new(pass: Pass<'a>, name: &'a MatrixName) -> Self {
        let Some(&[.., row_count, row_len]) = pass.weights.shape(&name.tensor) else {
            unreachable!("only matrices are quantized")
        };
        Self {
            name,
            row_count: row_count as usize,
            row_len: row_len as usize,
            pass,
        }
    }

    pub fn rows(&self, rows: Range<usize>) -> Result<Matrix> {
        let mut values = Matrix::zeros(rows.len(), self.row_len);
        (self.pass.weights).read(
            &self.name.tensor,
            self.position(rows.start),
            &mut values.values,
        )?;
        Ok(values)
    }

    /// At most `count` rows, evenly spread, with their indices.
    pub fn sample(&self, count: usize) -> Result<(Vec<usize>, Matrix)> {
        let (count, mut values) = (count.min(self.row_count), Matrix::default());
        let rows = Vec::from_iter((0..count).map(|row| row * self.row_count / count));
        for &row in &rows {
            values.append(&self.rows(row..row + 1)?);
        }
        Ok((rows, values))
    }

    /// Where one of its rows starts in the tensor.
    pub fn position(&self, row: usize) -> u64 {
        ((self.name.slice.index() * self.row_count + row) * self.row_len) as u64
    }
}

impl MatrixEncoder<'_> {
    /// Gives `take` the blocks of each run of rows, with the index of its first row.
    pub fn encode_as(
        &self,
        ty: TensorType,
        take: impl Fn(usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let MatrixReader {
            row_count, pass, ..
        } = self.matrix;
        let first_rows = (0..row_count).step_by(BLOCK_ROWS);
        parallel::try_consume(
            pass.threads,
            first_rows,
            || (),
            |(), first_row| {
                let mut weights =
                    (self.matrix).rows(first_row..row_count.min(first_row + BLOCK_ROWS))?;
                if let Some((correction, trust)) = self.correction.filter(|&(_, trust)| trust > 0.0)
                {
                    correction.apply(trust, ty, first_row, &mut weights);
                }
                take(first_row, &self.encode(ty, &weights.values)?)
            },
        )
    }

    /// Of each type, on a sample of rows.
    pub fn add_losses(&self, types: &[TensorType], losses: &mut [f64]) -> Result<()> {
        let (_, sample) = self.matrix.sample(SAMPLED_ROWS)?;
        let (jobs, new_errors) = (types.iter().zip(losses), || sample.clone());
        parallel::try_consume(
            self.matrix.pass.threads,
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

    fn encode(&self, ty: TensorType, values: &[f32]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; ty.bytes_for(values.len() as u64) as usize];
        self.statistics
            .encode(ty, values, &mut bytes)
            .map_err(|_| {
                let name = self.matrix.name;
                Error::invalid(
                    &self.matrix.pass.network.label,
                    format!("tensor {name} holds NaN, infinity or a value past the range of {ty}"),
                    "Download the weights again, or use the type bf16.",
                )
            })?;
        Ok(bytes)
    }
}
