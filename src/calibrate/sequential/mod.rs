//! The loop over layers. The text goes through the exact model and through each output's quantized
//! one, whose next layer is fitted to what its earlier layers really give.

pub mod batches;
pub mod blocks;
pub mod checkpoint;
pub mod fingerprint;
mod fitting;
mod quantizer;
mod stage;
pub mod store;
mod targets;

use std::sync::Mutex;

use crate::error::Result;
use crate::graph::{EMBEDDING, Pass, States};
use batches::Batches;
use blocks::{Blocks, PartlyQuantized};
use checkpoint::{Checkpoint, StatesWriter, Stream};
use quantizer::Quantizer;
use stage::{Stage, Tape, Visit, Waiting};
use store::{Room, Store};
use targets::{TargetRecorder, Targets};

pub struct Sequential<'a> {
    /// Of the exact model.
    pub pass: Pass<'a>,
    pub batches: &'a Batches,
    pub room: &'a Room<'a>,
    pub checkpoint: &'a Checkpoint,
}

impl Sequential<'_> {
    /// Takes the checkpoint's next step. Gives the matrices that could not have error feedback.
    pub fn step(&self, outputs: &mut [Blocks]) -> Result<Vec<String>> {
        let mut without_feedback = Vec::new();
        if self.checkpoint.progress.steps == 0 {
            self.embed(self.pass, None)?;
            for blocks in outputs {
                let weights = self.weights_of(blocks);
                self.embed(self.pass.with_weights(&weights), Some(blocks.output))?;
            }
            return Ok(without_feedback);
        }
        let targets = self.run_exact(outputs)?;
        for blocks in outputs {
            without_feedback.extend(self.run_quantized(blocks, &targets)?);
            blocks.flush()?;
        }
        Ok(without_feedback)
    }

    fn embed(&self, pass: Pass, stream: Stream) -> Result<()> {
        let mut next = self.checkpoint.write_states(stream)?;
        for tokens in &self.batches.tokens {
            next.push(&pass.embed(tokens, self.batches.chunk_len)?)?;
        }
        next.finish()
    }

    fn run_exact(&self, outputs: &[Blocks]) -> Result<Targets<'_>> {
        // Correcting a tied head would change the embedding too.
        let is_wanted = |tensor: &str| {
            let is_calibrated = outputs.iter().any(|it| it.wanted_type(tensor).is_some());
            is_calibrated && tensor != EMBEDDING && self.batches.have_trials()
        };
        let recorder = TargetRecorder::new(Store::new(self.room)?, self.pass, &is_wanted);
        let mut read = self.checkpoint.read_states(None)?;
        let mut next = self.checkpoint.write_states(None)?;
        for _ in &self.batches.tokens {
            recorder.record(|pass| self.advance(pass, read()?, &mut next))?;
        }
        next.finish()?;
        Ok(recorder.finish())
    }

    /// Stage after stage, until the batches get through the layer.
    fn run_quantized(&self, blocks: &mut Blocks, targets: &Targets) -> Result<Vec<String>> {
        let (stream, threads) = (Some(blocks.output), self.pass.threads);
        let tape_store = Store::new(self.room)?;
        let tapes = Vec::from_iter(self.batches.tokens.iter().map(|_| Tape::default()));
        let mut next = self.checkpoint.write_states(stream)?;
        let mut without_feedback = Vec::new();
        loop {
            let stage = Stage {
                store: Store::new(self.room)?,
                targets,
                waiting: Mutex::default(),
            };
            let (weights, mut read) = (
                self.weights_of(blocks),
                self.checkpoint.read_states(stream)?,
            );
            let is_waiting = |tensor: &str| blocks.wanted_type(tensor).is_some();
            for tape in &tapes {
                let (pass, visit) = (
                    self.pass.with_weights(&weights),
                    Visit::new(&stage, tape, &tape_store, threads),
                );
                visit.run(pass, &is_waiting, |pass| {
                    self.advance(pass, read()?, &mut next)
                })?;
            }
            let waiting = std::mem::take(&mut *stage.waiting.lock().expect("no holder panics"));
            let stack: Vec<Waiting> = waiting.into_values().collect();
            let Some(Waiting { users, .. }) = stack.first() else {
                return next.finish().map(|()| without_feedback);
            };
            let quantizer = Quantizer {
                pass: self.pass,
                stage: &stage,
                blocks,
                first_trial_batch: self.batches.first_trial,
            };
            without_feedback.extend(quantizer.quantize(&stack)?);
            let names = users.iter().map(|name| name.tensor.clone());
            let names = Vec::from_iter(names.filter(|name| is_waiting(name)));
            blocks.finished.extend(names);
        }
    }

    /// Takes one batch through the step that is under way. No step follows the head's.
    fn advance(&self, pass: Pass, mut states: States, next: &mut StatesWriter) -> Result<()> {
        let layer = self.checkpoint.progress.steps - 1;
        if layer == pass.network.layer_count {
            return pass.finish(&states.hidden).map(drop);
        }
        pass.layer(layer, &mut states)?;
        next.push(&states)
    }

    fn weights_of<'b>(&'b self, blocks: &'b Blocks) -> PartlyQuantized<'b> {
        let network = self.pass.network;
        let is_tied = network.head == EMBEDDING && network.generates();
        PartlyQuantized {
            blocks,
            source: self.pass.weights,
            embedding: blocks.wanted_type(EMBEDDING).filter(|_| !is_tied),
        }
    }
}
