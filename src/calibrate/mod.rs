//! Runs the model on a text, and quantizes by what each matrix is given there.
//!
//! `docs/calibration.md` explains the method.

mod allocation;
mod budget;
mod feedback;
mod menu;
mod quantized;
mod reference;
mod sensitivity;
mod settling;
mod statistic;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::Mutex;

pub use budget::Budget;
pub use menu::Menu;

use crate::chunks::{Chunks, Text};
use crate::error::{Result, abridged};
use crate::graph::{Cost, Decoder, MatrixName, Pass, StoredWeights};
use crate::matrix::Matrix;
use crate::pipeline::GuidedWriter;
use crate::plan::Model;
use crate::quant::ScaledRows;
use crate::report::Reporter;
use crate::source::Storage;
use statistic::Statistic;

pub const USUAL_CHUNKS: NonZeroUsize = NonZeroUsize::new(32).expect("it is not zero");

/// Prose, dialogue, code and mathematics, in many languages.
pub fn builtin_text() -> Text {
    Text::new("the built-in text", include_str!("text.txt"))
}

/// A model that is ready to run on its calibration text.
pub struct Calibration<'a> {
    decoder: Decoder,
    weights: StoredWeights<'a>,
    /// Each tensor's index in the model.
    indices: HashMap<String, usize>,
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
        let (decoder, weights) = model.load(storage, chunks.len)?;
        Ok(Self {
            decoder,
            weights,
            indices: (model.tensors.iter().map(|t| t.name.clone()))
                .zip(0..)
                .collect(),
            chunks,
            threads,
            reporter,
        })
    }

    /// Tells the time and memory that `write` will take, with those of `Menu::choose` before it.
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

    /// Writes every matrix that the text goes through.
    pub fn write(&self, writer: &GuidedWriter) -> Result<()> {
        let starved = Mutex::new(BTreeSet::new());
        let observe = |inputs: &Matrix, users: &[MatrixName]| {
            let index = |name: &MatrixName| self.indices[&name.tensor];
            let types = Vec::from_iter(users.iter().flat_map(|name| writer.new_types(index(name))));
            if types.is_empty() {
                return Ok(());
            }
            let statistic = Statistic::of(inputs, &types, self.threads);
            if !statistic.has_feedback() && types.iter().any(|&ty| ScaledRows::supports(ty)) {
                starved
                    .lock()
                    .expect("no holder panics")
                    .extend(users.iter().map(MatrixName::to_string));
            }
            (users.iter()).try_for_each(|name| {
                writer.write(index(name), name.expert.unwrap_or(0), &statistic)
            })
        };
        let pass = Pass {
            observer: Some(&observe),
            ..self.pass()
        };
        (self.reporter).start_steps("calibrating", self.decoder.layer_count as u64);
        let outcome = pass.run(&self.chunks.tokens, self.chunks.len, &|| {
            self.reporter.advance(1)
        });
        self.reporter.finish();
        outcome?;

        let starved = starved.into_inner().expect("no holder panics");
        if !starved.is_empty() {
            self.reporter.note(&format!(
                "the inputs of {} were too few or all zero, so each weight there is rounded on its own",
                abridged(starved)
            ));
        }
        Ok(())
    }

    fn pass(&self) -> Pass<'_> {
        Pass {
            decoder: &self.decoder,
            weights: &self.weights,
            threads: self.threads,
            observer: None,
        }
    }

    /// Of one pass over `tokens` that gathers moments, factors them and settles every matrix.
    fn cost(&self, tokens: usize) -> Cost {
        let mut cost = self.decoder.cost(&self.weights, tokens, tokens, 0);
        let mut widest = 0f64;
        for size in self.decoder.matrix_sizes(&self.weights) {
            let half_square = size.columns * size.columns / 2.0;
            cost.products += size.count * size.rows * half_square;
            // The others share their inputs with one of these.
            if ["attn_q", "attn_output", "ffn_up", "ffn_down"]
                .iter()
                .any(|stem| size.name.contains(stem))
            {
                cost.products +=
                    (size.used * tokens as f64 + size.count * size.columns / 3.0) * half_square;
            }
            widest = widest.max(size.columns);
        }
        cost.bytes += 4.0 * widest * widest;
        cost
    }
}
