//! A model with one tensor quantized, and what that tensor's other types would lose.

use super::statistic::Statistic;
use crate::error::{Error, Result};
use crate::graph::{MatrixName, Pass, Weights};
use crate::matrix::Matrix;
use crate::parallel;
use crate::pipeline::{GUIDED_ROWS, RowEncoder};
use crate::quant::{self, TensorType};
use crate::vector::add_scaled;

const SAMPLED_ROWS: usize = 32;

/// A tensor whose type is open.
pub struct Subject {
    pub types: Vec<TensorType>,
    /// One of `types`, by its index.
    pub probed: usize,
}

/// A tensor in its probed type. As `Weights`, it is the model with only that tensor changed.
pub struct Quantized<'a> {
    pub name: String,
    subject: &'a Subject,
    bytes: Vec<u8>,
    /// For each of the subject's types.
    losses: Vec<f64>,
    others: &'a dyn Weights,
}

/// One matrix of the model, and what its inputs tell.
struct Original<'a> {
    pass: Pass<'a>,
    name: &'a MatrixName,
    statistic: &'a Statistic,
    row_count: usize,
    row_len: usize,
}

impl<'a> Quantized<'a> {
    /// It has no matrix yet.
    pub fn new(name: &str, subject: &'a Subject, others: &'a dyn Weights) -> Self {
        Self {
            name: name.into(),
            subject,
            bytes: Vec::new(),
            losses: vec![0.0; subject.types.len()],
            others,
        }
    }

    /// Experts come in their order.
    pub fn add_matrix(
        &mut self,
        pass: Pass,
        name: &MatrixName,
        statistic: &Statistic,
    ) -> Result<()> {
        let Some(&[.., row_count, row_len]) = pass.weights.shape(&name.tensor) else {
            unreachable!("the pass has checked its shape")
        };
        let original = Original {
            pass,
            name,
            statistic,
            row_count: row_count as usize,
            row_len: row_len as usize,
        };
        original.append_as(self.ty(), &mut self.bytes)?;
        original.add_losses(&self.subject.types, &mut self.losses)
    }

    /// Each type's loss over that of the probed one.
    pub fn ratios(&self) -> Vec<f64> {
        let probed = self.losses[self.subject.probed];
        let ratio = |loss: &f64| if probed > 0.0 { loss / probed } else { 0.0 };
        self.losses.iter().map(ratio).collect()
    }

    fn ty(&self) -> TensorType {
        self.subject.types[self.subject.probed]
    }
}

impl Weights for Quantized<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        self.others.shape(name)
    }

    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()> {
        if name != self.name {
            return self.others.read(name, start, out);
        }
        let [start, len] =
            [start, out.len() as u64].map(|count| self.ty().bytes_for(count) as usize);
        quant::decode(self.ty(), &self.bytes[start..][..len], out)
            .expect("what is encoded can be decoded");
        Ok(())
    }
}

impl Original<'_> {
    fn append_as(&self, ty: TensorType, bytes: &mut Vec<u8>) -> Result<()> {
        let (done, row_bytes) = (bytes.len(), ty.bytes_for(self.row_len as u64) as usize);
        bytes.resize(done + self.row_count * row_bytes, 0);
        let jobs = bytes[done..]
            .chunks_mut(GUIDED_ROWS * row_bytes)
            .enumerate();
        parallel::try_consume(self.pass.threads, jobs, Vec::new, |values, (job, out)| {
            values.resize(out.len() / row_bytes * self.row_len, 0.0);
            self.read(job * GUIDED_ROWS, values)?;
            self.encode(ty, values, out)
        })
    }

    /// Of each type, on a sample of rows.
    fn add_losses(&self, types: &[TensorType], losses: &mut [f64]) -> Result<()> {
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
                let mut bytes = vec![0; ty.bytes_for(sample.values.len() as u64) as usize];
                self.encode(ty, &sample.values, &mut bytes)?;
                quant::decode(ty, &bytes, &mut errors.values)
                    .expect("what is encoded can be decoded");
                add_scaled(&mut errors.values, &sample.values, -1.0);
                *loss += self.statistic.loss(errors);
                Ok(())
            },
        )
    }

    fn read(&self, first_row: usize, out: &mut [f32]) -> Result<()> {
        let start = (self.name.expert.unwrap_or(0) * self.row_count + first_row) * self.row_len;
        self.pass.weights.read(&self.name.tensor, start as u64, out)
    }

    fn encode(&self, ty: TensorType, values: &[f32], out: &mut [u8]) -> Result<()> {
        self.statistic.encode(ty, values, out).map_err(|_| {
            let name = self.name;
            Error::invalid(
                &self.pass.decoder.label,
                format!("tensor {name} holds NaN, infinity or a value past the range of {ty}"),
                "Download the weights again, or use the type bf16.",
            )
        })
    }
}
