//! Runs the model on a text, and quantizes by what each matrix is given there.
//!
//! `docs/calibration.md` explains the method.

mod allocation;
mod budget;
mod candidates;
mod codebook_band;
#[cfg(test)]
mod codebook_tests;
mod encoder;
mod feedback;
mod gptq;
mod prior;
mod quantized;
mod quantizer;
mod reference;
mod sampled_errors;
mod scalar;
mod sensitivity;
mod statistics;
#[cfg(test)]
mod tests;
mod typical_errors;

use std::num::NonZeroUsize;

pub use budget::{Budget, nearest_preset};
pub use candidates::{Candidates, tensor_bytes};

use crate::chunks::Chunks;
use crate::error::{Result, abridged};
use crate::graph::{self, Cost, MatrixName, Network, Pass, StoredWeights};
use crate::matrix::Matrix;
use crate::model::{Model, Role};
use crate::pipeline::Writer;
use crate::quant;
use crate::report::Reporter;
use crate::source::Storage;
use quantizer::Quantizer;

/// A model that is ready to run on its calibration text.
pub struct Calibration<'a> {
    network: Network,
    weights: StoredWeights<'a>,
    chunks: Chunks,
    threads: NonZeroUsize,
    reporter: &'a dyn Reporter,
}

impl<'a> Calibration<'a> {
    pub fn new(
        model: &Model,
        storage: &'a dyn Storage,
        chunks: Chunks,
        threads: NonZeroUsize,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let (network, weights) = graph::load(model, storage, chunks.len)?;
        Ok(Self {
            network,
            weights,
            chunks,
            threads,
            reporter,
        })
    }

    /// Tells the time and memory that `run` will take, with those of choosing types before it.
    pub fn forecast(&self, chooses_types: bool) {
        let mut cost = self.cost(self.chunks.tokens.len());
        if chooses_types {
            let choosing = sensitivity::cost(self);
            cost.products += choosing.products;
            cost.bytes = cost.bytes.max(choosing.bytes);
        }
        let (tokens, forecast) = (self.chunks.tokens.len(), cost.forecast(self.threads));
        (self.reporter).note(&format!("calibrating on {tokens} tokens takes {forecast}"));
    }

    /// Takes the text through one layer after another. Each matrix is quantized when its inputs
    /// arrive, and its blocks go to `writer`.
    pub fn run(&self, model: &Model, writer: &Writer) -> Result<()> {
        self.warn_of_unreached(model, writer);
        let quantizer = Quantizer::new(model, self.pass(), writer);
        let observe = |inputs: &Matrix, users: &[MatrixName], threads| {
            quantizer.quantize(inputs, users, threads)
        };
        let pass = self.pass().observed_by(&observe);

        let mut states = pass.embed(&self.chunks.tokens, self.chunks.len)?;
        (self.reporter).start_steps("calibrating", self.network.layer_count as u64);
        for layer in 0..self.network.layer_count {
            pass.layer(layer, &mut states)?;
            self.reporter.advance(1);
        }
        pass.finish(&states.hidden)?;
        self.reporter.finish();

        let without_feedback = quantizer.into_without_feedback();
        if !without_feedback.is_empty() {
            self.reporter.note(&format!(
                "the inputs of {} were too few or all zero, so each weight there is rounded on its own",
                abridged(without_feedback)
            ));
        }
        Ok(())
    }

    /// The codebook types are very poor without importance, and some tensors get none.
    fn warn_of_unreached(&self, model: &Model, writer: &Writer) {
        let tensors = model.tensors.iter().enumerate();
        let unreached = tensors.filter(|&(index, tensor)| {
            let is_codebook = |ty| tensor.is_calibrated_as(ty) && quant::has_codebook(ty);
            !self.network.runs_layer_of(&tensor.name)
                && !Role::of(&tensor.name).is_embedding_or_head()
                && writer.types(index).into_iter().any(is_codebook)
        });
        let names = Vec::from_iter(unreached.map(|(_, tensor)| &tensor.name));
        if !names.is_empty() {
            self.reporter.warn(&format!(
                "the calibration text does not reach {}, and IQ1, IQ2 and IQ3 lose much without \
                 it; give these tensors a larger type with --tensor-type",
                abridged(names)
            ));
        }
    }

    fn pass(&self) -> Pass<'_> {
        Pass::new(&self.network, &self.weights, self.threads)
    }

    /// Of one pass over `tokens` that makes the Hessians, factors them and quantizes every matrix.
    fn cost(&self, tokens: usize) -> Cost {
        let mut cost = self.network.cost(tokens, tokens, 0);
        let mut widest = 0f64;
        for size in self.network.matrix_sizes() {
            let half_square = size.columns * size.columns / 2.0;
            cost.products += size.count * size.rows * half_square;
            if !size.shares_inputs {
                cost.products +=
                    (size.used * tokens as f64 + size.count * size.columns / 3.0) * half_square;
            }
            widest = widest.max(size.columns);
        }
        cost.bytes += 4.0 * widest * widest;
        cost
    }
}
